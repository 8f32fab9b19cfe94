"""The program of the worker processes that step an actor's slow environments.

It starts as a fork server, which imports the environment's module once and builds no environment.
Each worker is a fork of it.
"""

import contextlib
import ctypes
import faulthandler
import os
import pickle
import signal
import socket
import sys
import time

from apex_zmq.envs.building import definitions
from apex_zmq.envs.building.make import import_code
from apex_zmq.envs.stepping.channel import BROKEN, Channel, from_plain, to_plain
from apex_zmq.envs.stepping.steppers import SeparateStepper
from apex_zmq.errors import ConfigError, MalformedError
from apex_zmq.seeds import seed_global_generators
from apex_zmq.system import fork_server

_PR_SET_PDEATHSIG = 1


def main() -> None:
    defined, task, make_stepper = pickle.loads(sys.stdin.buffer.read())
    definitions.load(defined)
    import_code(task.settings)
    (count, seed), (descriptor,) = fork_server.serve(int(sys.argv[1]), kills_children=True)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # die with the server, even if hung
    faulthandler.enable(all_threads=False)
    seed_global_generators(seed)
    channel = Channel(socket.socket(fileno=descriptor))
    with contextlib.closing(make_stepper(task, count)) as stepper, contextlib.suppress(*BROKEN):
        while True:
            _answer(channel, stepper)
    os._exit(0)


def _answer(channel: Channel, stepper: SeparateStepper) -> None:
    """Does the resets and steps that the actor's next message asks for, and sends the results."""
    orders, discarded, seeds, new_task = channel.receive()
    for env in discarded:
        stepper.discard(env)
    if new_task:
        stepper.change(new_task)
    if seeds:
        stepper.start(seeds)
    try:
        played = stepper.play([(slot, from_plain(action)) for slot, action in orders])
        rows = [
            (to_plain(observation), float(reward), flags, slot, [*map(float, info)])
            for observation, reward, flags, slot, info in played
        ]
        news = stepper.faults, stepper.other_returns, stepper.executed
        channel.send((rows, *news, time.process_time()))
    except (MalformedError, ConfigError) as error:
        channel.send(error)
    stepper.faults.clear()
    stepper.other_returns.clear()
    stepper.executed.clear()


if __name__ == "__main__":
    main()
