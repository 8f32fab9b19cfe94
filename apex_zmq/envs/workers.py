"""Environments that step at the same time, each in a forked process.

Gymnasium's own version builds a spare one in the parent, and loses where and how a worker failed.
"""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import signal
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq import pulse
from apex_zmq.errors import RunError, describe_exit

_PR_SET_PDEATHSIG = 1

Make = Callable[[], gym.Env[Any, Any]]


class Workers(gym.vector.SyncVectorEnv):
    """Each call is first sent to every worker. The base class then only collects the answers."""

    def __init__(self, make: Make, count: int) -> None:
        self._remotes = [_Remote(make) for _ in range(count)]
        self._ended = np.zeros(count, bool)
        try:
            super().__init__([remote.ready for remote in self._remotes], copy=False)
        except BaseException:
            self.close_extras()
            raise

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        for number, remote in enumerate(self._remotes):
            remote.begin("reset", seed=seed + number)
        self._ended[:] = False
        return super().reset(seed=seed)

    def step(self, actions: Any) -> Any:
        for remote, action, ended in zip(self._remotes, actions, self._ended, strict=True):
            remote.begin(*(["reset"] if ended else ["step", action]))
        result = super().step(actions)
        self._ended = result[2] | result[3]
        return result

    def close_extras(self, **_: Any) -> None:
        for remote in self._remotes:
            remote.begin("close")
        deadline = time.monotonic() + 1
        for remote in self._remotes:
            remote.process.join(max(0, deadline - time.monotonic()))
            remote.process.kill()
            remote.process.join()


class _Remote(gym.Env[Any, Any]):
    def __init__(self, make: Make) -> None:
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(make, theirs))
        self.process.start()
        theirs.close()

    def ready(self) -> "_Remote":
        self.observation_space, self.action_space = self._answer()
        return self

    def begin(self, method: str, *arguments: Any, **keywords: Any) -> None:
        with contextlib.suppress(OSError):  # its answer will say why
            self._pipe.send((method, arguments, keywords))

    def reset(self, **_: Any) -> Any:
        return self._answer()

    def step(self, action: Any) -> Any:
        return self._answer()

    def _answer(self) -> Any:
        try:
            failure, answer = self._pipe.recv()
        except (EOFError, OSError):
            self.process.join(1.0)
            fate = describe_exit(self.process.exitcode or 0)
            raise RunError(f"an environment's process {fate}") from None
        if failure:
            raise RunError(f"an environment failed in its process:\n{failure}")
        return answer


def _serve(make: Make, pipe: Connection) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # even if it hangs
    np.random.seed()  # or every fork would draw the same
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    faulthandler.unregister(pulse.TRACEBACK_SIGNAL)
    for number in (pulse.TRACEBACK_SIGNAL, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # it is for the parent to end it
    try:
        env, method = make(), ""
        answer = (env.observation_space, env.action_space)
        while method != "close":
            pipe.send(("", answer))
            method, arguments, keywords = pipe.recv()
            faulthandler.register(pulse.TRACEBACK_SIGNAL, 2, all_threads=False)  # only while busy
            answer = getattr(env, method)(*arguments, **keywords)
            faulthandler.unregister(pulse.TRACEBACK_SIGNAL)
    except BaseException:
        with contextlib.suppress(OSError):
            pipe.send((traceback.format_exc().rstrip(), None))
