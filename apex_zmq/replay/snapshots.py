"""Saves the prioritized replay to disk, as the actors' messages (chunks) and their priorities.

A snapshot is one LZ4 stream with block checksums. It holds records, each a length and then msgpack:
first the format's version, then one for each chunk, oldest first.
"""

import errno
import itertools
import logging
import math
import os
import shutil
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
_RESERVED_BYTES = 1 << 30  # of the disk, for checkpoints and metrics; at most a tenth of it


class Snapshots:
    """A thread writes a snapshot chunk by chunk, so the table is neither paused nor copied."""

    def __init__(self, table: PrioritizedTable, folder: Path, seconds: float | None) -> None:
        """Locks the first free numbered folder in `folder`, which several replays may share.

        A snapshot is due every `seconds`. With None there is only one, at the end; as the user has
        not asked for it, it must neither fill the disk nor keep the replay from starting.
        """
        self._table = table
        self._due = None if seconds is None else Every(seconds, wait_first=True)
        self._lock: FolderLock | None = None
        self._writer: threading.Thread | None = None
        try:
            for number in itertools.count():
                self._path = folder / str(number) / "snapshot.lz4"
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(BlockingIOError):
                    self._lock = FolderLock(self._path.parent)
                    break
            remove_drafts(self._path.parent)
        except OSError as error:
            message = f"checkpoint.replay: cannot use {folder}: {error.strerror}"
            if self._due:
                raise ConfigError(message) from None
            log.warning("%s. The replay will not be saved", message)

    def restore(self) -> None:
        """Loads the snapshot. If it is damaged, the chunks before the damage are kept."""
        if not os.path.exists(self._path):
            return
        try:
            for chunk in _read(self._path):
                chunk.check(self._table.layout)
                self._table.insert(chunk)
                watchdog.beat()
        except ConfigError:
            raise
        except (OSError, EOFError, RuntimeError, ValueError, struct.error) as error:
            log.warning("%s is damaged, or was made with other settings: %s", self._path, error)
        log.info("restored %d steps from %s", self._table.size, self._path)

    def keep_up(self) -> None:
        """Begins a snapshot if one is due."""
        if self._due and not (self._writer and self._writer.is_alive()) and self._due():
            self._writer = threading.Thread(target=self._write, daemon=True)
            self._writer.start()

    def close(self, *, save: bool) -> None:
        with watchdog.saving():
            if self._writer:
                self._writer.join()
            if self._lock is not None:
                if save and self._table.size:
                    log.info("saving the replay's %d steps to %s", self._table.size, self._path)
                    self._write()
                self._lock.close()
                self._lock = None

    def _write(self) -> None:
        if not self._table.size:
            return
        try:
            room = math.inf if self._due else _room(self._path.parent)
            with (
                replacing(self._path) as file,
                lz4.frame.open(file, "wb", block_checksum=True) as stream,
            ):
                _write_record(stream, {"version": VERSION})
                for chunk in self._table.chunks():
                    _write_record(stream, vars(chunk))
                    if file.tell() > room:
                        raise OSError(errno.ENOSPC, "it would leave the disk too little room")
        except OSError as error:
            log.warning("cannot write %s: %s. Any earlier one stays", self._path, error.strerror)


def _room(folder: Path) -> int:
    """Returns the most bytes that a snapshot may take on the disk of `folder`.

    That is at most half the free space, since the next snapshot is written before this one is
    deleted.
    """
    disk = shutil.disk_usage(folder)
    return min(disk.free // 2, disk.free - min(_RESERVED_BYTES, disk.total // 10))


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
