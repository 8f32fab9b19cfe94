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
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait

import numpy as np

from apex_zmq.envs import definitions
from apex_zmq.envs.groups import Fault, Group, Task
from apex_zmq.errors import describe_exit
from apex_zmq.experience.rows import Step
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
    pipe: Connection | None = None
    seeds: dict[int, int] = field(default_factory=dict)  # of starts that it has not been sent
    task: Task | None = None  # the latest that it was sent
    is_busy: bool = False
    is_abandoned: bool = False  # the rows that it is working on are not wanted
    silent_seconds: float = 0.0


class WorkerGroup(Group):
    def __init__(self, task: Task, count: int, per_process: int, *, synchronous: bool) -> None:
        """A `synchronous` group waits for every worker at each step, so that a seed repeats."""
        super().__init__(task, count)
        self._synchronous = synchronous
        self._per_process = per_process
        firsts = range(0, count, per_process)
        self._workers = [_Worker(first, min(per_process, count - first)) for first in firsts]
        self._by_descriptor: dict[int, _Worker] = {}
        self._poll = select.epoll()
        self._starting: set[int] = set()  # workers that have seeds to be sent
        self._look_for_hangs = Every(0.5)
        self._no_rows = task.no_rows()
        self._server = _ForkServer(task)

    def start(self, seeds: dict[int, int]) -> None:
        for env, seed in seeds.items():
            number, own = divmod(env, self._per_process)
            self._workers[number].seeds[own] = seed
            self._starting.add(number)

    def abandon(self) -> None:
        for worker in self._workers:
            worker.seeds, worker.is_abandoned = {}, worker.is_busy
        self._starting.clear()

    def change(self, task: Task) -> bool:
        self.task = task
        return True

    def step(self, envs: np.ndarray, actions: np.ndarray) -> Step:
        """Returns the rows that are ready within a moment, which may be none."""
        slots, start = self._per_process * self.task.seats, 0
        actions = actions.astype(self.task.spaces.action.stored.dtype, copy=False)
        for number, group in itertools.groupby(envs.tolist(), lambda slot: slot // slots):
            own = [slot % slots for slot in group]
            self._send(number, own, actions[start : start + len(own)].tobytes())
            start += len(own)
        steps: dict[int, list[bytes]] = {}
        while True:
            for number in [n for n in self._starting if not self._workers[n].is_busy]:
                if self._workers[number].first not in steps:
                    self._send(number, [], b"")
            self._receive(steps)
            if not (self._synchronous and any(worker.is_busy for worker in self._workers)):
                return self._joined([steps[first] for first in sorted(steps)])

    def close(self) -> None:
        pipes = [worker.pipe for worker in self._workers if worker.pipe]
        for pipe in pipes:
            with contextlib.suppress(OSError):
                pipe.send(None)
        deadline = time.monotonic() + _CLOSE_SECONDS
        for pipe in pipes:
            with pipe, contextlib.suppress(EOFError, OSError):
                while wait([pipe], max(0, deadline - time.monotonic())):
                    pipe.recv_bytes()
        self._workers = []
        self._poll.close()
        self._server.close()

    def _joined(self, answers: list[list[bytes]]) -> Step:
        """Arrays travel as bytes, since pickling one costs more than a cheap environment's step."""
        if not answers:
            return self._no_rows
        columns = [bytearray().join(parts) for parts in zip(*answers, strict=True)]
        rows = len(Step(*columns).flags)  # type: ignore[arg-type]
        pairs = zip(columns, self._no_rows, strict=True)
        return Step(*(np.frombuffer(x, y.dtype).reshape(rows, *y.shape[1:]) for x, y in pairs))

    def _send(self, number: int, envs: list[int], actions: bytes) -> None:
        worker = self._workers[number]
        with contextlib.suppress(ConnectionError):  # the missing answer will say why
            if worker.pipe is None:
                worker.pid, worker.pipe = self._server.fork()
                worker.task = None
                self._by_descriptor[worker.pipe.fileno()] = worker
                self._poll.register(worker.pipe, select.EPOLLIN)
                first_slot = worker.first * self.task.seats
                worker.pipe.send((first_slot, worker.count, next(iter(worker.seeds.values()))))
            task = None if worker.task is self.task else self.task
            worker.pipe.send_bytes(pickle.dumps((worker.seeds, envs, actions, task)))
            worker.task = self.task
        worker.seeds, worker.is_busy, worker.silent_seconds = {}, True, 0.0
        self._starting.discard(number)

    def _receive(self, steps: dict[int, list[bytes]]) -> None:
        watchdog.beat()
        for descriptor, _ in self._poll.poll(_WAIT_SECONDS):
            worker = self._by_descriptor[descriptor]
            assert worker.pipe is not None
            try:
                answer = worker.pipe.recv()
            except (EOFError, OSError):
                steps.pop(worker.first, None)
                self._bury(worker, f"crashed: its process {self._server.end(worker.pid)}")
                continue
            if isinstance(answer, Exception):
                raise answer
            columns, faults, cpu_seconds = answer
            self.cpu_seconds += cpu_seconds
            if not worker.is_abandoned:
                steps[worker.first] = columns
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
        assert worker.pipe is not None
        self._poll.unregister(worker.pipe)
        del self._by_descriptor[worker.pipe.fileno()]
        worker.pipe.close()
        worker.pipe, worker.seeds, worker.is_busy, worker.is_abandoned = None, {}, False, False
        self._starting.discard(worker.first // self._per_process)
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

    def fork(self) -> tuple[int, Connection]:
        ours, theirs = Pipe()
        with theirs:
            return self._ask(b"fork", [theirs.fileno()]), ours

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
