"""The store of a run on one machine: its own redis-server where one is installed."""

import logging
import shutil
import time

from apex_zmq.errors import RunError
from apex_zmq.launch.child import Child
from apex_zmq.launch.family import Family
from apex_zmq.run_dir import RunDirectory

log = logging.getLogger(__name__)


def start_store(family: Family, run_dir: RunDirectory) -> tuple[str, Child | None]:
    """Returns its URL, and its server."""
    server = shutil.which("redis-server")
    if server is None:
        log.info("no redis-server is on the PATH: using the embedded store")
        return run_dir.store.as_uri(), None
    # A socket in a folder of our own: no port to clash over, and none that other users can reach.
    socket, output = family.scratch / "redis.sock", run_dir.logs / "redis.log"
    command = [server, "--port", "0", "--unixsocket", str(socket), "--save", ""]
    command += ["--dir", str(family.scratch)]
    redis = Child("redis", lambda _: family.start(command, output), None)
    deadline = time.monotonic() + 10
    while not socket.exists():
        if redis.process.poll() is not None or time.monotonic() > deadline:
            raise RunError(f"{server} did not start; see {output}")
        time.sleep(0.01)
    log.info("started a private redis-server")
    return "unix" + socket.as_uri().removeprefix("file"), redis
