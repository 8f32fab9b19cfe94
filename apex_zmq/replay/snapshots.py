"""Snapshots of the prioritized table: its chunks, with the priorities that they have now.

A snapshot is one LZ4 stream with block checksums. It holds records, each a length and then
msgpack: first the format's version, then one for each chunk, oldest first.
"""

import itertools
import logging
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import lz4.frame

from apex_zmq.errors import ConfigError
from apex_zmq.experience.chunks import Chunk
from apex_zmq.replay.prioritized import PrioritizedTable
from apex_zmq.system import watchdog
from apex_zmq.system.files import remove_drafts, replacing
from apex_zmq.system.locks import FolderLock
from apex_zmq.system.timers import Every
from apex_zmq.transport.codec import pack, unpack

log = logging.getLogger(__name__)

VERSION = 1

_LENGTH = struct.Struct("<Q")


class Snapshots:
    """A thread writes them chunk by chunk, so the table neither waits nor is copied."""

    def __init__(self, table: PrioritizedTable, folder: Path, seconds: float) -> None:
        """Shards that share a `folder` each lock the first numbered one in it that is free."""
        self._table = table
        self._due = Every(seconds, wait_first=True)
        self._writer: threading.Thread | None = None
        try:
            for number in itertools.count():
                self._path = folder / str(number) / "snapshot.lz4"
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(BlockingIOError):
                    self._lock: FolderLock | None = FolderLock(self._path.parent)
                    break
            remove_drafts(self._path.parent)
        except OSError as error:
            raise ConfigError(f"checkpoint.replay: cannot use {folder}: {error.strerror}") from None

    def restore(self) -> None:
        """Loads the snapshot. If it is damaged, the chunks before the damage are kept."""
        if not self._path.exists():
            log.info("no snapshot is at %s yet: the replay starts empty", self._path)
            return
        try:
            for chunk in _read(self._path):
                chunk.check(self._table.layout)
                self._table.insert(chunk)
        except ConfigError:
            raise
        except (OSError, EOFError, RuntimeError, ValueError, struct.error) as error:
            log.warning("%s is damaged, or was made with other settings: %s", self._path, error)
        log.info("restored %d steps from %s", self._table.size, self._path)

    def keep_up(self) -> None:
        """Begins a snapshot if one is due."""
        if not (self._writer and self._writer.is_alive()) and self._due():
            self._writer = threading.Thread(target=self._write, daemon=True)
            self._writer.start()

    def close(self, *, save: bool) -> None:
        with watchdog.saving():
            if self._writer:
                self._writer.join()
            if self._lock is not None:
                if save:
                    self._write()
                self._lock.close()
                self._lock = None

    def _write(self) -> None:
        if not self._table.size:
            return
        try:
            with (
                replacing(self._path) as file,
                lz4.frame.open(file, "wb", block_checksum=True) as stream,
            ):
                _write_record(stream, {"version": VERSION})
                for chunk in self._table.chunks():
                    _write_record(stream, vars(chunk))
        except OSError as error:
            log.warning("cannot write %s: %s. The one before stays", self._path, error.strerror)


def _write_record(stream: BinaryIO, record: dict[str, Any]) -> None:
    data = pack(record)
    stream.write(_LENGTH.pack(len(data)) + data)


def _read(path: Path) -> Iterator[Chunk]:
    with lz4.frame.open(path) as stream:
        lengths = iter(lambda: stream.read(_LENGTH.size), b"")
        records = (unpack(stream.read(*_LENGTH.unpack(length))) for length in lengths)
        header = next(records, None)
        if header is None:
            raise EOFError("it is empty")
        if header["version"] != VERSION:
            raise ConfigError(
                f"{path}: has format version {header['version']}, and this release reads "
                f"{VERSION}; upgrade apex-zmq"
            )
        yield from (Chunk(**record) for record in records)
