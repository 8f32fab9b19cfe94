"""Child processes that cannot outlive their parent."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

# Leads the children's process group. Each line of its standard input lists their further groups,
# and it closes when the parent has died, by whatever signal. The pause lets a learner save.
_WARDEN = """
trap '' TERM HUP INT
while read line; do groups=$line; done
kill -TERM 0 $groups
sleep 5
rm -rf -- "$1"
kill -KILL $groups 0
"""


class Process(Protocol):
    pid: int

    def poll(self) -> int | None: ...

    def send_signal(self, number: int, /) -> None: ...


class Family:
    """Children, and their own children, are in process groups that a terminal's Ctrl-C misses."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="apex-zmq-"))  # goes with the family
        self._children: list[subprocess.Popen[bytes]] = []
        self._groups: set[int] = set()
        self._warden = subprocess.Popen(
            ["/bin/sh", "-c", _WARDEN, "apex-zmq-warden", self.scratch],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for group in [*self._groups]:
            self.end_group(group)
        os.killpg(self._warden.pid, signal.SIGKILL)
        self._warden.communicate()
        for child in self._children:
            child.wait()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def add_group(self, group: int) -> None:
        """Of a child that leads its own, so that what it starts can be ended with it."""
        self._groups.add(group)
        self._tell_warden()

    def end_group(self, group: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        self._groups.discard(group)
        self._tell_warden()

    def _tell_warden(self) -> None:
        assert self._warden.stdin
        with contextlib.suppress(BrokenPipeError):
            self._warden.stdin.write(
                " ".join(f"-{group}" for group in self._groups).encode() + b"\n"
            )

    def start(
        self,
        command: Sequence[str],
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: int = subprocess.DEVNULL,
    ) -> Process:
        """Without `log`, the child writes where the parent does."""
        with log.open("ab") if log else contextlib.nullcontext() as output:
            child = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=output,
                stderr=output,
                env=env,
                process_group=self._warden.pid,
            )
        self._children = [*(other for other in self._children if other.poll() is None), child]
        return child

    def start_command(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        log: Path | None = None,
        stdin: int = subprocess.DEVNULL,
    ) -> Process:
        """`apex-zmq`, importing what this process would. Secrets belong in `variables`."""
        env = {name: value for name, value in os.environ.items() if name not in _OWN_VARIABLES}
        env |= {**variables, "PYTHONUNBUFFERED": "1"}
        env["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        return self.start([sys.executable, "-P", "-m", "apex_zmq", *arguments], log, env, stdin)


# These steer a role that a user starts by hand.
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
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and any(child.poll() is None for child in children):
        time.sleep(0.02)
