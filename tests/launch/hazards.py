"""Environments and torsos that bring about a fault of the machine, in the role that runs them.

They talk to the test through files in the working directory.
"""

import os
import resource
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn

from tests.toys import Script


def role():
    return Path("/proc/self/comm").read_text().strip().removeprefix("apex-")


def wait_while_held():
    """Makes the file `waiting`, and waits for the test to remove the file `hold`."""
    deadline = time.monotonic() + 200
    while Path("hold").exists() and time.monotonic() < deadline:
        Path("waiting").touch()
        time.sleep(0.02)


class SlowStart(Script):
    def __init__(self):
        super().__init__()
        wait_while_held()


class Stuck(Script):
    """Hangs once the run has begun."""

    def step(self, action):
        if Path("run/config.yaml").exists():
            wait_while_held()
        return super().step(action)


class NoEvaluator(Script):
    """The evaluator's process dies as it builds one."""

    def __init__(self):
        super().__init__()
        if role() == "evaluator":
            print("the licence is taken", flush=True)
            os._exit(1)


class Launcher(Script):
    """Starts a simulator in its own session and never ends it. One of them segfaults in the run."""

    def __init__(self):
        super().__init__()
        simulator = subprocess.Popen(["/bin/sleep", "300"], start_new_session=True, env={})
        self.pid = simulator.pid
        with open("simulators", "a") as file:
            file.write(f"{self.pid}\n")

    def step(self, action):
        if Path("run/config.yaml").exists():
            with suppress(FileExistsError):
                os.symlink(str(self.pid), "crashed")
                signal.raise_signal(signal.SIGSEGV)
        return super().step(action)


class Wide(Script):
    """A step is 4 kB, so steps that pile up soon show."""

    observation_space = Box(0, 1, (1024,))

    def show(self):
        return self.np_random.random(1024, np.float32)


class Torso(nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 8)


class FullDisk(Torso):
    """From its first update on, the learner cannot add a byte to any file."""

    def forward(self, x):
        if role() == "learner" and Path("run/metrics.jsonl").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        return super().forward(x)


class SlowDisk(Torso):
    """Each last checkpoint but the first takes for as long as the test holds it."""

    def __init__(self, space):
        super().__init__(space)
        os.replace = self.replace

    @staticmethod
    def replace(source, target):
        if Path(target).name == "previous.safetensors":
            wait_while_held()
        os.rename(source, target)


class ThreadCounter(Torso):
    """Notes the size of torch's pool, as each role's main thread has it while it works."""

    def forward(self, x):
        if threading.current_thread() is threading.main_thread():
            Path(f"draft-{os.getpid()}").write_text(str(torch.get_num_threads()))
            os.replace(f"draft-{os.getpid()}", f"threads-{role()}")
        return super().forward(x)
