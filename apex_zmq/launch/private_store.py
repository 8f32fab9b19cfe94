"""The store of a run on one machine: its own redis-server where one is installed."""

import logging
import shutil
import time
from pathlib import Path

from apex_zmq.errors import RunError
from apex_zmq.launch.family import Family
from apex_zmq.run_dir import RunDirectory

log = logging.getLogger(__name__)


def start_store(family: Family, scratch: Path, run_dir: RunDirectory) -> str:
    """Returns its URL."""
    server = shutil.which("redis-server")
    if server is None:
        log.info("no redis-server is on the PATH: using the embedded store")
        return run_dir.store.as_uri()
    # A socket in a folder of our own: no port to clash over, and none that other users can reach.
    socket, output = scratch / "redis.sock", run_dir.logs / "redis.log"
    options = ["--port", "0", "--unixsocket", str(socket), "--save", "", "--dir", str(scratch)]
    redis = family.start([server, *options], output)
    deadline = time.monotonic() + 10
    while not socket.exists():
        if redis.poll() is not None or time.monotonic() > deadline:
            raise RunError(f"{server} did not start; see {output}")
        time.sleep(0.01)
    log.info("started a private redis-server")
    return "unix" + socket.as_uri().removeprefix("file")
