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

from apex_zmq.envs import definitions
from apex_zmq.envs.channel import BROKEN, Channel, from_plain, to_plain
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
                _become_worker(task, Channel(socket.socket(fileno=descriptors[0])))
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


def _become_worker(task: Task, channel: Channel) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # even if it hangs
    faulthandler.enable(all_threads=False)
    count, seed = channel.receive()
    seed_global_generators(seed)
    with (
        contextlib.closing((GameGroup if task.lineups else PlainGroup)(task, count)) as group,
        contextlib.suppress(*BROKEN),
    ):
        # The actor decodes the actions and checks the rows, since it has whole batches of them.
        while True:
            orders, discarded, seeds, changed = channel.receive()
            for env in discarded:
                group.discard(env)
            if changed:
                group.change(changed)
            if seeds:
                group.start(seeds)
            try:
                played = group.play([(slot, from_plain(action)) for slot, action in orders])
                rows = [
                    (to_plain(observation), float(reward), flags, slot, [*map(float, info)])
                    for observation, reward, flags, slot, info in played
                ]
                channel.send((rows, group.faults, time.process_time()))
            except (MalformedError, ConfigError) as error:
                channel.send(error)
            group.faults.clear()
    os._exit(0)


if __name__ == "__main__":
    serve_forks(socket.socket(fileno=int(sys.argv[1])), sys.stdin.buffer.read())
