"""Running the real commands, and waiting for what they do."""

import contextlib
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import psutil

from apex_zmq.storage.run_dir import RunDirectory
from tests.forking import Fork

ROOT = Path(__file__).resolve().parent.parent
ENDLESS = ["--set=stop.eval_return=null", "--set=stop.env_steps=null", "--set=stop.seconds=300"]
BRISK = ["--set=learner.metrics_seconds=0.2", "--set=replay.samples_per_step=1"]


def most_lead(batches, batch_steps, chunk_steps=512):
    """Returns the steps by which one actor can be ahead of what has been trained on.

    The rate limit allows a chunk and three requests, and two more are prefetched. A release can
    overshoot by a chunk. The actor stays within two chunks of it, and fills one more.
    """
    return 5 * batches * batch_steps + 5 * chunk_steps


def wait_for(condition, seconds=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_metrics(run_dir):
    path = run_dir / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def latest(run_dir):
    """The last line of the metrics; empty before the first."""
    return RunDirectory(run_dir).latest_report() or {}


def wait_to_train(run_dir, updates=50, seconds=120):
    """Until there are more steps than now, and more updates than buffered data could feed."""
    seen = latest(run_dir)
    first = wait_for(lambda: (line := latest(run_dir)) != seen and line, seconds)

    def trained():
        line = latest(run_dir)
        return (
            line["updates"] >= first["updates"] + updates and line["env_steps"] > first["env_steps"]
        )

    wait_for(trained, seconds)


def read_summary(run_dir):
    return json.loads((run_dir / "summary.json").read_text())


def wait_for_updates(run_dir, updates=1):
    wait_for(lambda: any(line["updates"] >= updates for line in read_metrics(run_dir)))


class Command:
    def __init__(self, arguments, folder, number, env, popen):
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("APEX_")}
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = popen(arguments, cwd=folder, stdout=out, stderr=err, env=inherited | env)

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def wait_to_say(self, text):
        wait_for(lambda: text in self.stderr or self.process.poll() is not None)
        assert text in self.stderr

    def expect(self, status, seconds=240):
        assert self.process.wait(seconds) == status, self.stderr
        return self

    def json(self):
        return json.loads(self.expect(0).stdout)


class Shell:
    """Starts `bin/` commands in one folder, and in the end kills those that are left."""

    def __init__(self, folder):
        self.folder = folder
        self._commands = []

    def __call__(self, name, *arguments, env=None, fresh=False):
        """Those that would import torch are forked, unless they are to be `fresh`."""
        if name in ("train", "learner", "actor", "evaluator", "evaluate", "sweep") and not fresh:
            return self.start([name, *map(str, arguments)], env, Fork)
        return self.start([ROOT / "bin" / name, *map(str, arguments)], env)

    def start(self, arguments, env=None, popen=subprocess.Popen):
        self._commands.append(
            Command(arguments, self.folder, len(self._commands), env or {}, popen)
        )
        return self._commands[-1]

    def close(self):
        for command in self._commands:
            if command.process.poll() is None:
                for child in command.descendants():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        child.kill()
                command.kill()


class RedisServer:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._folder = folder
        self.process = None

    def start(self, *more):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", "", *map(str, more)]
        self.process = subprocess.Popen(
            ["redis-server", *options], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        wait_for(self._listens)
        return self

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
