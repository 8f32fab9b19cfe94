"""Kills what a process has started, such as a simulator, when that process ends in any way.

A process group misses a descendant that starts its own session, and the process tree loses it when
its parent dies. So descendants are tagged instead. The tag is a random soft value of RLIMIT_LOCKS,
a limit that Linux ignores. It survives fork, exec, setsid and an emptied environment, and
/proc/PID/limits shows it.
"""

import atexit
import os
import resource
import secrets
import socket
import subprocess
from contextlib import suppress

from apex_zmq.system.locks import keep_from_forks

_RLIMIT_LOCKS = 10
_NO_TAG = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)

# Waits in the background for its standard input to close. It then searches until it finds nothing
# new, since a tagged process may fork before it is killed.
_REAPER = """
trap '' TERM HUP INT
exec 3<&0
{
    read line <&3
    while found=$(grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits); [ "$found" != "$last" ]; do
        last=$found
        for path in $found; do path=${path%/limits}; kill -KILL "${path#/proc/}"; done
    done
} &
"""


def end_with_this_process() -> None:
    """Has all later descendants killed when this process ends. Call it before a user's code runs.

    A descendant that calls this too gets a new tag, and takes charge of its own descendants.
    """
    if resource.getrlimit(_RLIMIT_LOCKS)[1] != resource.RLIM_INFINITY:
        return  # no tag fits under an administrator's hard limit
    tag = 10**17 + secrets.randbelow(10**17)
    exempt(os.getpid())  # or the reaper would carry an ancestor's tag
    ours, theirs = socket.socketpair()
    with theirs:
        subprocess.run(
            ["/bin/sh", "-c", _REAPER, "apex-zmq-reaper", str(tag)],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            start_new_session=True,
            check=False,
        )
    keep_from_forks(ours.fileno())
    resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.RLIM_INFINITY))
    atexit.register(_wait_for_reaper, ours)


def exempt(pid: int) -> None:
    """Removes the tag from a process that something else will end, before it starts any child."""
    with suppress(OSError, ValueError):
        resource.prlimit(pid, _RLIMIT_LOCKS, _NO_TAG)


def _wait_for_reaper(channel: socket.socket) -> None:
    """Has the descendants killed now, so that at an orderly exit they end before this process."""
    exempt(os.getpid())
    with suppress(OSError):
        channel.shutdown(socket.SHUT_WR)
        channel.settimeout(1.0)
        channel.recv(1)
