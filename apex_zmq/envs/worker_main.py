"""The processes that step an actor's slow environments, and the fork server that starts them.

The fork server is a new interpreter, so a worker inherits no lock, thread pool or CUDA state from
the actor. It imports the environment's module once, and never builds an environment itself.
"""

import contextlib
import ctypes
import faulthandler
import gc
import os
import pickle
import signal
import socket
import sys
import time
from multiprocessing.connection import Connection

import numpy as np

from apex_zmq.envs import definitions
from apex_zmq.envs.game_group import GameGroup
from apex_zmq.envs.groups import PlainGroup, Task
from apex_zmq.envs.make import import_code
from apex_zmq.errors import ConfigError, MalformedError
from apex_zmq.seeds import seed_global_generators

_PR_SET_PDEATHSIG = 1


def serve_forks(control: socket.socket, setup: bytes) -> None:
    """Each request is `fork`, with the worker's socket, or the pid of a worker to end."""
    defined, task = pickle.loads(setup)
    definitions.load(defined)
    import_code(task.settings)
    gc.freeze()  # or each worker's collector would copy every page
    workers: set[int] = set()
    with contextlib.suppress(ConnectionError):
        while (packet := socket.recv_fds(control, 64, 1))[0]:
            request, descriptors, *_ = packet
            if descriptors and not (answer := os.fork()):
                control.close()
                _become_worker(task, Connection(descriptors[0]))
            elif descriptors:
                os.setpgid(answer, answer)
                os.close(descriptors[0])
                workers.add(answer)
            else:
                workers.remove(int(request))
                answer = _end(int(request))
            control.send(str(answer).encode())
    for pid in workers:
        _end(pid)


def _end(pid: int) -> int:
    """Kills a worker and whatever it started, and returns its exit status."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _become_worker(task: Task, pipe: Connection) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # even if it hangs
    faulthandler.enable(all_threads=False)
    first_slot, count, seed = pipe.recv()
    stored, dtypes = task.spaces.action.stored, [column.dtype for column in task.no_rows()]
    seed_global_generators(seed)
    with (
        contextlib.closing((GameGroup if task.lineups else PlainGroup)(task, count)) as group,
        contextlib.suppress(EOFError, OSError),
    ):
        while order := pipe.recv():
            seeds, envs, actions, changed = order
            if changed:
                group.change(changed)
            group.start(seeds)
            began = time.process_time()
            actions = np.frombuffer(bytearray(actions), stored.dtype).reshape(-1, *stored.shape)
            try:
                step = group.step(np.array(envs, np.int64), actions)
                pairs = zip(step._replace(envs=step.envs + first_slot), dtypes, strict=True)
                columns = [np.asarray(column, dtype).tobytes() for column, dtype in pairs]
                pipe.send_bytes(pickle.dumps((columns, group.faults, time.process_time() - began)))
            except (MalformedError, ConfigError) as error:
                pipe.send(error)
            group.faults.clear()
    os._exit(0)


if __name__ == "__main__":
    serve_forks(socket.socket(fileno=int(sys.argv[1])), sys.stdin.buffer.read())
