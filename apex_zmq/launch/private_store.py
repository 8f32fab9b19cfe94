"""Starts a private redis-server for a run on one machine, or uses files if none is installed."""

import logging
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from apex_zmq.errors import RunError
from apex_zmq.processes.process_group import Files, Process, ProcessGroup
from apex_zmq.processes.supervised_process import SupervisedProcess
from apex_zmq.storage.run_dir import RunDirectory

log = logging.getLogger(__name__)

# It listens on loopback, since a Unix socket needs a file: the temp folder may be cleaned, and the
# run directory may have a long path or a file system without sockets. The password keeps other
# users out, and reaches the server on its standard input, where they cannot see it.
_CONFIG = """
bind 127.0.0.1
port {port}
requirepass {password}
save ""
dir /
dbfilename apex-zmq-never-written.rdb
"""


@contextmanager
def private_store(
    process_group: ProcessGroup, run_dir: RunDirectory
) -> Iterator[tuple[str, SupervisedProcess | None]]:
    """Yields the URL and process of a new redis-server, or without one a folder's URL and None."""
    server = shutil.which("redis-server")
    if server is None:
        log.info("no redis-server is on the PATH: using the embedded store")
        yield run_dir.store.as_uri(), None
        return
    with socket.socket() as reservation:
        # While this is bound, the kernel hands the port to nobody else, also between two servers.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port, password = reservation.getsockname()[1], secrets.token_hex(24)
        config = process_group.memory_file(_CONFIG.format(port=port, password=password).encode())
        output = run_dir.logs / "redis.log"

        def start(_: Files) -> Process:
            os.lseek(config, 0, os.SEEK_SET)
            return process_group.start([server, "-"], output, stdin=config)

        redis = SupervisedProcess("redis", start, process_group)
        deadline = time.monotonic() + 10
        while not _listens(port):
            if redis.process.poll() is not None or time.monotonic() > deadline:
                raise RunError(f"{server} did not start; see {output}")
            time.sleep(0.01)
        log.info("started a private redis-server")
        yield f"redis://:{password}@127.0.0.1:{port}", redis


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
