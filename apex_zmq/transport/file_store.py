"""A stand-in for Redis on a machine that has none. It keeps each key's value in a file."""

import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from apex_zmq.system.files import write_atomically
from apex_zmq.system.locks import Lock
from apex_zmq.transport.store import StoreError

_EXPIRY = struct.Struct("<d")  # each file starts with the time at which it expires


class FileStore:
    def __init__(self, folder: Path, run: str) -> None:
        self.name = f"the embedded store in {folder}"
        self._folder = folder / f"run-{quote(run, safe='')}"

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        with _calling():
            self._folder.mkdir(parents=True, exist_ok=True)
            data = _EXPIRY.pack(time.time() + ttl_seconds) + value
            write_atomically(self._path(key), data, durable=False)

    def put_all(self, values: Mapping[str, bytes], ttl_seconds: float) -> None:
        for key, value in values.items():
            self.put(key, value, ttl_seconds)

    def get(self, key: str) -> bytes | None:
        with _calling():
            return _read(self._path(key))

    def delete(self, key: str) -> None:
        with _calling():
            self._path(key).unlink(missing_ok=True)

    def claim(self, key: str, owner: bytes, ttl_seconds: float) -> bool:
        with _calling():
            self._folder.mkdir(parents=True, exist_ok=True)
            with closing(Lock(self._path(f"{key}.lock"))):
                if self.get(key) not in (None, owner):
                    return False
                self.put(key, owner, ttl_seconds)
                return True

    def enlist(self, roster: str, member: str, value: bytes, ttl_seconds: float) -> None:
        self.put(f"{roster}:{member}", value, ttl_seconds)

    def members(self, roster: str) -> list[bytes]:
        with _calling():
            paths = sorted(self._folder.glob(self._path(f"{roster}:").name + "*"))
            return [value for path in paths if (value := _read(path)) is not None]

    def _path(self, key: str) -> Path:
        return self._folder / quote(key, safe="")


def _read(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    return data[_EXPIRY.size :] if _EXPIRY.unpack_from(data)[0] > time.time() else None


@contextmanager
def _calling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(str(error)) from None
