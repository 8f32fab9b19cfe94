"""Child processes that cannot outlive their parent."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

# Leads the children's process group, and wakes when its standard input closes: that is, when the
# parent has died, by whatever signal. The pause lets a learner save its checkpoint.
_WARDEN = """
trap '' TERM HUP INT
read line
kill -TERM 0
sleep 5
rm -rf -- "$@"
kill -KILL 0
"""


class Family:
    """Children, and their own children, share a process group that a terminal's Ctrl-C misses."""

    def __init__(self, scratch: Sequence[Path] = ()) -> None:
        """`scratch` folders are removed if the parent is killed."""
        self._children: list[subprocess.Popen[bytes]] = []
        self._warden = subprocess.Popen(
            ["/bin/sh", "-c", _WARDEN, "apex-zmq-warden", *scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.killpg(self._warden.pid, signal.SIGKILL)
        self._warden.communicate()
        for child in self._children:
            child.wait()

    def start(
        self, command: Sequence[str], log: Path | None = None, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Without `log`, the child writes where the parent does."""
        with log.open("ab") if log else contextlib.nullcontext() as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                process_group=self._warden.pid,
            )
        self._children.append(child)
        return child

    def start_role(
        self, arguments: Sequence[str], url: str, run: str, log: Path | None = None
    ) -> subprocess.Popen[bytes]:
        """The role imports what this process would. The URL stays off its command line."""
        env = {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}
        env |= {"APEX_REDIS": url, "APEX_RUN": run, "PYTHONUNBUFFERED": "1"}
        env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        return self.start([sys.executable, "-P", "-m", "apex_zmq", *arguments], log, env)


# These steer a replay that a user starts by hand.
_OWN_VARIABLES = {"APEX_BIND", "APEX_ADVERTISE", "APEX_ACTOR_PORT", "APEX_LEARNER_PORT"}


def terminate(children: Iterable[subprocess.Popen[bytes]], seconds: float) -> None:
    """Asks the children to end, and waits up to `seconds` for them."""
    children = list(children)
    for child in children:
        child.terminate()
    wait_out(children, seconds)


def wait_out(children: list[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(child.poll() is None for child in children):
        time.sleep(0.02)


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
