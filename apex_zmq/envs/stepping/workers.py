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
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from apex_zmq.envs.building import definitions
from apex_zmq.envs.stepping.channel import BROKEN, Channel, from_plain, to_plain
from apex_zmq.envs.stepping.steppers import Fault, Order, Row, SeparateStepper, Task
from apex_zmq.errors import describe_exit
from apex_zmq.system import watchdog
from apex_zmq.system.fork_server import ForkClient, Forked
from apex_zmq.system.timers import Every

MakeStepper = Callable[[Task, int], SeparateStepper]  # its second argument counts environments

_WAIT_SECONDS = 0.05
_HANG_CHECK_SECONDS = 0.5
_KILL_SECONDS = 2.0  # the further wait after a worker should have interrupted a hung call itself
_CLOSE_SECONDS = 1.0


@dataclass
class _Worker:
    first: int  # the index of its first environment
    count: int  # the number of its environments
    process: Forked | None = None
    channel: Channel | None = None
    seeds: dict[int, int] = field(default_factory=dict)  # of the episodes to start; not sent yet
    discarded: list[int] = field(default_factory=list)  # the environments to close; not sent yet
    cpu_seconds: float = 0.0
    task: Task | None = None  # the latest task that it was sent
    is_busy: bool = False
    is_abandoned: bool = False  # the rows that it is working on are not wanted
    silent_seconds: float = 0.0


class WorkerStepper(SeparateStepper):
    """Steps `count` environments in worker processes, `per_process` in each.

    If it is `synchronous`, each step waits for every worker, so the same seed gives the same run.
    """

    def __init__(
        self,
        task: Task,
        count: int,
        make_stepper: MakeStepper,
        per_process: int,
        *,
        synchronous: bool,
    ) -> None:
        super().__init__(task, count)
        self._synchronous = synchronous
        self._per_process = per_process
        firsts = range(0, count, per_process)
        self._workers = [_Worker(first, min(per_process, count - first)) for first in firsts]
        self._by_descriptor: dict[int, _Worker] = {}
        self._poll = select.epoll()
        self._untold: set[int] = set()  # the workers whose seeds or discards are not sent yet
        self._look_for_hangs = Every(_HANG_CHECK_SECONDS)
        self._server = _ForkServer(task, make_stepper)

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
        """Sends the actions to the workers, and returns the results that come in a short wait."""
        slots = self._per_process * self.task.seats
        for number, own in itertools.groupby(orders, lambda order: order[0] // slots):
            self._send(number, [(slot % slots, to_plain(action)) for slot, action in own])
        answers: dict[int, list[Row]] = {}  # each worker's rows, by its first environment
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
        with contextlib.suppress(ConnectionError):  # `_receive` will report the worker's death
            if worker.channel is None:
                seed = next(iter(worker.seeds.values()))
                worker.process, worker.channel = self._server.start_worker(worker.count, int(seed))
                worker.task, worker.cpu_seconds = None, 0.0
                self._by_descriptor[worker.channel.socket.fileno()] = worker
                self._poll.register(worker.channel.socket, select.EPOLLIN)
            task = None if worker.task is self.task else self.task
            worker.channel.send((orders, worker.discarded, worker.seeds, task))
            worker.task = self.task
        worker.seeds, worker.discarded = {}, []
        worker.is_busy, worker.silent_seconds = True, 0.0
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
                self._end(worker)
                continue
            if isinstance(answer, Exception):
                raise answer
            rows, faults, other_returns, executed, cpu_seconds = answer
            self.cpu_seconds += cpu_seconds - worker.cpu_seconds
            worker.cpu_seconds = cpu_seconds
            if not worker.is_abandoned:
                answers[worker.first] = rows
                self.faults += [fault._replace(env=fault.env + worker.first) for fault in faults]
                self.other_returns |= {worker.first + env: x for env, x in other_returns.items()}
                for slot, action in executed.items():
                    self.executed[worker.first * self.task.seats + slot] = action
            worker.is_busy = worker.is_abandoned = False
        if self._look_for_hangs():
            self._end_hung_workers()

    def _end_hung_workers(self) -> None:
        limit = self.task.hung_seconds
        for worker in (worker for worker in self._workers if worker.is_busy):
            # Checks are counted and not timed, so that a pause of the whole host is no hang.
            worker.silent_seconds += _HANG_CHECK_SECONDS
            if worker.silent_seconds > limit * (worker.count + 1) + _KILL_SECONDS:
                self._end(worker, f"hung for over {limit:g} s (restart.hung_seconds)")

    def _end(self, worker: _Worker, cause: str = "") -> None:
        """Kills a worker that has hung or crashed, and reports a fault for each environment."""
        assert worker.process
        assert worker.channel
        status = worker.process.end()
        cause = cause or f"crashed: its process {describe_exit(status)}"
        self._poll.unregister(worker.channel.socket)
        del self._by_descriptor[worker.channel.socket.fileno()]
        worker.channel.close()
        worker.channel, worker.seeds = None, {}
        worker.is_busy = worker.is_abandoned = False
        self._untold.discard(worker.first // self._per_process)
        self.faults += [Fault(worker.first + own, cause) for own in range(worker.count)]


class _ForkServer(ForkClient):
    """Starts `worker_main`, which forks the workers, and kills them all when this process ends."""

    def __init__(self, task: Task, make_stepper: MakeStepper) -> None:
        names = [*(wrapper.id for wrapper in task.settings.wrappers), *task.stepper_code]
        defined = definitions.dump(task.settings.id, names)
        self._setup = pickle.dumps((defined, task, make_stepper))
        super().__init__()

    def start_worker(self, count: int, seed: int) -> tuple[Forked, Channel]:
        ours, theirs = socket.socketpair()
        with theirs:
            if child := self.fork([count, seed], [theirs.fileno()]):
                return child, Channel(ours)
        ours.close()
        fate = describe_exit(self._process.wait())
        raise ChildProcessError(f"the process that starts the environments {fate}")

    def close(self) -> None:
        super().close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_SECONDS)
        self._process.kill()
        self._process.wait()

    def _start_server(self, descriptor: int) -> None:
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "apex_zmq.envs.stepping.worker_main", str(descriptor)],
            stdin=subprocess.PIPE,
            env={**threads, **os.environ, "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"},
            pass_fds=[descriptor],
            process_group=0,
        )
        assert self._process.stdin
        with self._process.stdin:
            self._process.stdin.write(self._setup)
