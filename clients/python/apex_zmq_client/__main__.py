"""Runs Gymnasium environments as clients, one in each process, until the run ends."""

from __future__ import annotations

import argparse
import ctypes
import importlib
import itertools
import json
import logging
import multiprocessing
import os
import signal
import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import wait
from typing import Any

from apex_zmq_client import Client, Refused, RunEnded

log = logging.getLogger("apex_zmq_client")

_ENDED, _REFUSED, _STOPPED = 3, 2, 143  # exit statuses of a process
_TRIES, _SOUND_SECONDS = 5, 30.0  # a process that lasts this long has not failed at its start
_CLOSE_SECONDS = 10.0
_PR_SET_PDEATHSIG = 1


def maker_of(name: str) -> Any:
    """Returns what builds the environment: a module's class or function, or Gymnasium's `make`."""
    module, _, attribute = name.rpartition(":")
    if module and (found := getattr(importlib.import_module(module), attribute, None)):
        return found
    import gymnasium

    if module and attribute not in gymnasium.registry:
        raise ValueError(f"{module} neither defines nor registers {attribute}")
    gymnasium.spec(attribute)
    return lambda **kwargs: gymnasium.make(attribute, disable_env_checker=True, **kwargs)


def play_episode(client: Client, env: Any, seed: int | None) -> float:
    mask = getattr(getattr(env, "unwrapped", env), "action_masks", None)

    def with_mask(info: dict[str, Any]) -> dict[str, Any]:
        return {**info, "action_mask": mask()} if mask else info

    observation, info = env.reset(seed=seed)
    action, total = client.reset(observation, with_mask(info)), 0.0
    while action is not None:
        observation, reward, terminated, truncated, info = env.step(action)
        action = client.step(observation, reward, terminated, truncated, with_mask(info))
        total += reward
    return total


def play(address: str, make: Any, options: argparse.Namespace) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_STOPPED))  # which closes the environment
    seed: int | None = int.from_bytes(os.urandom(3), "little")
    sys.modules["numpy"].random.seed(seed)  # a fork shares its parent's
    with (
        Client(address, options.key_file, options.timeout_seconds) as client,
        closing(make(**options.kwargs)) as env,
    ):
        for _ in range(options.episodes) if options.episodes else itertools.count():
            try:
                total = play_episode(client, env, seed)
                if options.episodes:
                    os.write(1, f"{total}\n".encode())
            except TimeoutError as error:
                log.warning("%s; beginning another episode", error)
            except RunEnded:
                sys.exit(_ENDED)
            except Refused as error:
                log.error("%s", error)
                sys.exit(_REFUSED)
            seed = None


def supervise(make: Any, options: argparse.Namespace) -> int:
    """Starts each process again if it fails, unless it keeps failing. Returns an exit status."""
    addresses, fork = options.address.split(","), multiprocessing.get_context("fork")
    running: dict[Any, tuple[Any, int, int, float]] = {}

    def start(number: int, failures: int) -> None:
        process = fork.Process(
            target=play, args=(addresses[number % len(addresses)], make, options)
        )
        process.start()
        running[process.sentinel] = (process, number, failures, time.monotonic())

    status = 0
    try:
        for number in range(options.processes):
            start(number, 0)
        while running:
            process, number, failures, began = running.pop(wait([*running])[0])
            process.join()
            if process.exitcode == _ENDED:
                log.info("the run has ended")
                return 0
            is_early = process.exitcode > 0 and time.monotonic() - began < _SOUND_SECONDS
            failures = failures + 1 if is_early else 0
            if failures == _TRIES or (is_early and process.exitcode == _REFUSED and failures > 1):
                status = 1
            elif process.exitcode:
                start(number, failures)
        return status
    finally:
        for process, *_ in running.values():
            process.terminate()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for process, *_ in running.values():
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser("python -m apex_zmq_client", description=__doc__)
    parser.add_argument("address", help="such as tcp://hub:5600; join several actors' with commas")
    parser.add_argument("env", help="a Gymnasium id, or my_module:MyEnv")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="default: the cores")
    parser.add_argument("--key-file", help="from `apex-zmq keygen --for-clients`")
    parser.add_argument(
        "--kwargs", type=json.loads, default={}, help="for the environment, as JSON"
    )
    parser.add_argument("--timeout-seconds", type=float, default=60.0)
    parser.add_argument(
        "--episodes", type=int, help="end after so many each, and print the returns"
    )
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s client: %(message)s")
    try:
        make = maker_of(options.env)
        Client("inproc://nowhere", options.key_file).close()  # which checks the key file
        if not all("://" in address for address in options.address.split(",")):
            raise ValueError(f"{options.address} is no address such as tcp://127.0.0.1:5600")
    except Exception as error:
        parser.error(f"{type(error).__name__}: {error}")
    with suppress(KeyboardInterrupt):
        sys.exit(supervise(make, options))


if __name__ == "__main__":
    main()
