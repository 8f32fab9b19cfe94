"""Commands as forks of a process that has imported torch, which saves each test some seconds.

They are the real commands in real processes. As a program, this is that process.
"""

import atexit
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time

from apex_zmq import cli
from apex_zmq.processes import fork_server
from apex_zmq.processes.process_group import ProcessGroup


class _Family(ProcessGroup):
    def start_command(self, arguments, variables, stdin):
        env = os.environ | {"PYTHONPATH": os.path.dirname(os.path.dirname(__file__))}
        env |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        return self.start([sys.executable, "-P", "-m", __name__], None, env, stdin)


@functools.cache
def _fork_server():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(fork_server.ForkServer(stack.enter_context(_Family())))


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, cwd, stdout, stderr, env):
        place = json.dumps([str(cwd), stdout.name, stderr.name])
        child = _fork_server().start_command(arguments, {**env, "PLACE": place})
        self.pid, self.poll, self.send_signal = child.pid, child.poll, child.send_signal
        self.kill = functools.partial(child.send_signal, signal.SIGKILL)
        self.terminate = functools.partial(child.send_signal, signal.SIGTERM)

    def wait(self, seconds=60):
        deadline = time.monotonic() + seconds
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), seconds)
            time.sleep(0.02)
        return self.poll()


if __name__ == "__main__":
    cli.import_roles()
    arguments = fork_server.serve()
    folder, *outputs = json.loads(os.environ.pop("PLACE"))
    os.chdir(folder)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    cli.commands(arguments, prog_name="apex-zmq")
