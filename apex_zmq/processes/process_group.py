"""Child processes that cannot outlive their parent."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

from apex_zmq.system import orphans
from apex_zmq.system.fork_server import kill_group
from apex_zmq.system.locks import close_descriptor, keep_from_forks

# This shell leads the children's process group. Each line of its input lists further ones to end.
# The input closes when the parent dies, by whatever signal. The pause lets a learner save.
_REAPER = """
trap '' TERM HUP INT
while read line; do groups=$line; done
kill -TERM 0 $groups
sleep 5
kill -KILL $groups 0
"""

# Descriptors that a child inherits, each under the variable that will hold its path there.
Files = dict[str, int]


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...

    def send_signal(self, number: int, /) -> None: ...


class ProcessGroup:
    """Starts children, and kills them and their descendants when this process ends.

    They are in process groups of their own, so a terminal's Ctrl-C does not reach them.
    """

    def __init__(self) -> None:
        self._files: list[int] = []
        self._children: list[subprocess.Popen[bytes]] = []
        self._groups: set[int] = set()
        read_end, write_end = os.pipe()
        self._to_reaper = keep_from_forks(write_end)  # or a fork would hide this process's death
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "apex-zmq-reaper"],
            stdin=read_end,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            process_group=0,
        )
        os.close(read_end)
        orphans.exempt(self._reaper.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for leader in [*self._groups]:
            self.end_group(leader)
        os.killpg(self._reaper.pid, signal.SIGKILL)
        for child in (self._reaper, *self._children):
            child.wait()
        for descriptor in (self._to_reaper, *self._files):
            close_descriptor(descriptor)

    def memory_file(self, data: bytes = b"") -> int:
        """Returns the descriptor of a file in memory, which holds `data` for the children."""
        if hasattr(os, "memfd_create"):
            self._files.append(os.memfd_create("apex-zmq"))
        else:  # Python was built against an old C library
            with tempfile.TemporaryFile() as nameless:
                self._files.append(os.dup(nameless.fileno()))
        with open(self._files[-1], "wb", closefd=False) as file:
            file.write(data)
        return self._files[-1]

    def add_group(self, leader: int) -> None:
        """Tracks the process group that a child leads, so that its descendants end with it."""
        self._groups.add(leader)
        self._tell_reaper()

    def end_group(self, leader: int) -> None:
        kill_group(leader)
        self._groups.discard(leader)
        self._tell_reaper()

    def _tell_reaper(self) -> None:
        line = " ".join(f"-{leader}" for leader in self._groups) + "\n"
        with contextlib.suppress(BrokenPipeError):
            os.write(self._to_reaper, line.encode())

    def start(
        self,
        command: Sequence[str],
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: int = subprocess.DEVNULL,
        descriptors: Collection[int] = (),
    ) -> Process:
        """Starts a child. Without `log`, its output goes where this process's does."""
        with log.open("ab") if log else contextlib.nullcontext() as output:
            child = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=output,
                stderr=output,
                env=env,
                pass_fds=descriptors,
                process_group=self._reaper.pid,
            )
        orphans.exempt(child.pid)  # the reaper ends it, after the learner has had time to save
        self._children = [*(other for other in self._children if other.poll() is None), child]
        return child

    def start_command(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        log: Path | None = None,
        stdin: int = subprocess.DEVNULL,
        files: Files | None = None,
    ) -> Process:
        """Starts `apex-zmq` with this process's import path.

        Pass secrets in `variables`, since every user of the host can read a command's arguments.
        """
        env = {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}
        files = files or {}
        env |= {**variables, **paths_of(files), "PYTHONUNBUFFERED": "1"}
        env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        command = [sys.executable, "-P", "-m", "apex_zmq", *arguments]
        return self.start(command, log, env, stdin, files.values())


def paths_of(files: Files) -> dict[str, str]:
    """Returns environment variables that hold a /proc path for each of these file descriptors."""
    return {variable: f"/proc/self/fd/{descriptor}" for variable, descriptor in files.items()}


# These variables steer a role that a user starts by hand, so no child inherits them.
_OWN_VARIABLES = {
    f"APEX_{name}"
    for name in ("REDIS", "RUN", "KEY_FILE", "BIND", "ADVERTISE", "ACTOR_PORT", "LEARNER_PORT")
}


def terminate(children: Iterable[Process], seconds: float) -> None:
    """Asks the children to end, and waits up to `seconds` for them."""
    children = list(children)
    for child in children:
        child.send_signal(signal.SIGTERM)
    wait_out(children, seconds)


def wait_out(children: list[Process], seconds: float) -> None:
    """Waits until the children have ended, but no longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(child.poll() is None for child in children):
        time.sleep(0.02)
