"""Caches the parameters in a file, so that only one actor on each host fetches them from Redis."""

import struct
import time
from contextlib import closing, suppress
from pathlib import Path

from apex_zmq.system.locks import Lock
from apex_zmq.transport.codec import MessageError, decode, encode
from apex_zmq.transport.records import Parameters
from apex_zmq.transport.store_client import StoreClient

VARIABLE = "APEX_SHELF"  # the environment variable in which the actors' parent names the file

_LABEL = struct.Struct("<32sqd")  # the run, the version, and when it was fetched
_PATIENCE_SECONDS = 10.0  # the longest wait for the lock, whose holder may be paused


class WeightCache:
    def __init__(self, store: StoreClient, run_id: str, path: str | None) -> None:
        self._store = store
        self._run_id = run_id
        self._path = path

    def fetch(self, held: int, newest: int, fresh_seconds: float) -> Parameters | None:
        """Returns parameters that are newer than the version `held`, if there are any.

        The file is used if it has the version `newest`, or was written within `fresh_seconds`.
        Otherwise actors that poll at different moments would each find a new version to fetch.
        """
        if self._path:
            with suppress(OSError, MessageError):  # then each actor fetches for itself
                return self._share(self._path, held, newest, fresh_seconds)
        return self._store.read(Parameters, run_id=self._run_id)

    def _share(self, path: str, held: int, newest: int, fresh_seconds: float) -> Parameters | None:
        with closing(Lock(Path(path), _PATIENCE_SECONDS)), open(path, "r+b") as file:
            run, version, fetched_at = _LABEL.unpack(file.read(_LABEL.size).ljust(_LABEL.size))
            is_fresh = version >= newest or time.monotonic() - fetched_at < fresh_seconds
            if run.rstrip(b"\0") == self._run_id.encode() and is_fresh:
                return decode(Parameters, file.read()) if version > held else None
            if parameters := self._store.read(Parameters, run_id=self._run_id):
                file.seek(0)
                file.write(bytes(_LABEL.size) + encode(parameters))  # the label comes last
                file.truncate()
                file.seek(0)
                file.write(_LABEL.pack(self._run_id.encode(), parameters.version, time.monotonic()))
            return parameters
