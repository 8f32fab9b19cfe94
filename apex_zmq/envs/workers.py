"""Environments in worker processes, which step at the same time and do not wait for each other."""

import contextlib
import itertools
import os
import pickle
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from apex_zmq.envs import definitions
from apex_zmq.envs.channel import BROKEN, Channel, from_plain, to_plain
from apex_zmq.envs.groups import Fault, Order, Row, SeparateGroup, Task
from apex_zmq.errors import describe_exit
from apex_zmq.system import watchdog
from apex_zmq.system.timers import Every

_WAIT_SECONDS = 0.05
_KILL_SECONDS = 2.0  # after a worker should have interrupted a hung call by itself
_CLOSE_SECONDS = 1.0


@dataclass
class _Worker:
    first: int  # of its environments
    count: int
    pid: int = 0  # while it lives
    channel: Channel | None = None
    seeds: dict[int, int] = field(default_factory=dict)  # of starts that it has not been sent
    discarded: list[int] = field(default_factory=list)  # of which it has not been told
    cpu_seconds: float = 0.0
    task: Task | None = None  # the latest that it was sent
    is_busy: bool = False
    is_abandoned: bool = False  # the rows that it is working on are not wanted
    silent_seconds: float = 0.0


class WorkerGroup(SeparateGroup):
    def __init__(self, task: Task, count: int, per_process: int, *, synchronous: bool) -> None:
        """A `synchronous` group waits for every worker at each step, so that a seed repeats."""
        super().__init__(task, count)
        self._synchronous = synchronous
        self._per_process = per_process
        firsts = range(0, count, per_process)
        self._workers = [_Worker(first, min(per_process, count - first)) for first in firsts]
        self._by_descriptor: dict[int, _Worker] = {}
        self._poll = select.epoll()
        self._untold: set[int] = set()  # workers that have seeds or discards to be sent
        self._look_for_hangs = Every(0.5)
        self._server = _ForkServer(task)

    def start(self, seeds: dict[int, int]) -> None:
        for env, seed in seeds.items():
            number, own = divmod(env, self._per_process)
            self._workers[number].seeds[own] = seed
            self._untold.add(number)

    def abandon(self) -> None:
        for worker in self._workers:
            worker.seeds, worker.is_abandoned = {}, worker.is_busy
        self._untold.clear()

    def change(self, task: Task) -> bool:
        self.task = task
        return True

    def play(self, orders: Iterable[Order]) -> list[Row]:
        """Returns the rows that are ready within a moment, which may be none."""
        slots = self._per_process * self.task.seats
        for number, own in itertools.groupby(orders, lambda order: order[0] // slots):
            self._send(number, [(slot % slots, to_plain(action)) for slot, action in own])
        answers: dict[int, list[Row]] = {}  # by each worker's first environment
        while True:
            for number in [n for n in self._untold if not self._workers[n].is_busy]:
                if self._workers[number].first not in answers:
                    self._send(number, [])
            self._receive(answers)
            if not (self._synchronous and any(worker.is_busy for worker in self._workers)):
                break
        seats = self.task.seats
        return [
            (from_plain(observation), reward, flags, first * seats + slot, info)
            for first in sorted(answers)
            for observation, reward, flags, slot, info in answers[first]
        ]

    def discard(self, env: int) -> None:
        number, own = divmod(env, self._per_process)
        self._workers[number].discarded.append(own)
        self._untold.add(number)

    def close(self) -> None:
        channels = [worker.channel for worker in self._workers if worker.channel]
        for channel in channels:
            with contextlib.suppress(OSError):
                channel.socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _CLOSE_SECONDS
        for channel in channels:
            with contextlib.closing(channel), contextlib.suppress(*BROKEN):
                while wait([channel.socket], max(0, deadline - time.monotonic())):
                    channel.receive()
        self._workers = []
        self._poll.close()
        self._server.close()

    def _send(self, number: int, orders: list[Order]) -> None:
        worker = self._workers[number]
        with contextlib.suppress(ConnectionError):  # the missing answer will say why
            if worker.channel is None:
                worker.pid, worker.channel = self._server.fork()
                worker.task, worker.cpu_seconds = None, 0.0
                self._by_descriptor[worker.channel.socket.fileno()] = worker
                self._poll.register(worker.channel.socket, select.EPOLLIN)
                worker.channel.send((worker.count, next(iter(worker.seeds.values()))))
            task = None if worker.task is self.task else self.task
            worker.channel.send((orders, worker.discarded, worker.seeds, task))
            worker.task = self.task
        worker.seeds, worker.discarded, worker.is_busy, worker.silent_seconds = {}, [], True, 0.0
        self._untold.discard(number)

    def _receive(self, answers: dict[int, list[Row]]) -> None:
        watchdog.beat()
        for descriptor, _ in self._poll.poll(_WAIT_SECONDS):
            worker = self._by_descriptor[descriptor]
            assert worker.channel is not None
            try:
                answer = worker.channel.receive()
            except BROKEN:
                answers.pop(worker.first, None)
                self._bury(worker, f"crashed: its process {self._server.end(worker.pid)}")
                continue
            if isinstance(answer, Exception):
                raise answer
            rows, faults, cpu_seconds = answer
            self.cpu_seconds += cpu_seconds - worker.cpu_seconds
            worker.cpu_seconds = cpu_seconds
            if not worker.is_abandoned:
                answers[worker.first] = rows
                self.faults += [fault._replace(env=fault.env + worker.first) for fault in faults]
            worker.is_busy = worker.is_abandoned = False
        if self._look_for_hangs():
            self._end_hung_workers()

    def _end_hung_workers(self) -> None:
        limit = self.task.hung_seconds
        for worker in self._workers:
            worker.silent_seconds += 0.5 * worker.is_busy  # counted, so that a pause is no hang
            if (
                worker.is_busy
                and worker.silent_seconds > limit * (worker.count + 1) + _KILL_SECONDS
            ):
                self._server.end(worker.pid)
                self._bury(worker, f"hung for over {limit:g} s (restart.hung_seconds)")

    def _bury(self, worker: _Worker, cause: str) -> None:
        assert worker.channel is not None
        self._poll.unregister(worker.channel.socket)
        del self._by_descriptor[worker.channel.socket.fileno()]
        worker.channel.close()
        worker.channel, worker.seeds, worker.is_busy, worker.is_abandoned = None, {}, False, False
        self._untold.discard(worker.first // self._per_process)
        self.faults += [Fault(worker.first + own, cause) for own in range(worker.count)]


class _ForkServer:
    """The actor's side of `worker_main`. When this process ends, that one kills every worker."""

    def __init__(self, task: Task) -> None:
        names = [task.settings.id, *(wrapper.id for wrapper in task.settings.wrappers)]
        names += [task.settings.other_agents, *(task.lineups.opponents if task.lineups else ())]
        setup = pickle.dumps((definitions.dump(task.settings.id, names), task))
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "apex_zmq.envs.worker_main", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                env={**threads, **os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        assert self._process.stdin
        with self._process.stdin:
            self._process.stdin.write(setup)

    def fork(self) -> tuple[int, Channel]:
        ours, theirs = socket.socketpair()
        with theirs:
            return self._ask(b"fork", [theirs.fileno()]), Channel(ours)

    def end(self, pid: int) -> str:
        return describe_exit(self._ask(str(pid).encode(), []))

    def close(self) -> None:
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_SECONDS)
        self._process.kill()
        self._process.wait()

    def _ask(self, request: bytes, descriptors: list[int]) -> int:
        with contextlib.suppress(ConnectionError):
            socket.send_fds(self._control, [request], descriptors)
            while not wait([self._control], _WAIT_SECONDS):  # its imports may take long
                watchdog.beat()
            if answer := self._control.recv(64):
                return int(answer)
        fate = describe_exit(self._process.wait())
        raise ChildProcessError(f"the process that starts the environments {fate}")
