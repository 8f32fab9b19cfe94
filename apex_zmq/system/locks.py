"""Locks between processes. No fork inherits one, and a folder's lock holds across NFS clients."""

import errno
import fcntl
import functools
import logging
import os
import time
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_LOCK_FILE = "apex-zmq.lock"
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

_kept_from_forks: set[int] = set()


def keep_from_forks(descriptor: int) -> int:
    """Has every fork of this process hold /dev/null in place of this descriptor, and returns it.

    Close the descriptor with `close_descriptor`.
    """
    _kept_from_forks.add(descriptor)
    return descriptor


def close_descriptor(descriptor: int) -> None:
    _kept_from_forks.discard(descriptor)
    os.close(descriptor)


def _drop_descriptors() -> None:
    # The descriptors stay open, so that their owners cannot touch another file by mistake.
    if _kept_from_forks:
        with open(os.devnull, "r+b") as nothing:
            while _kept_from_forks:
                os.dup2(nothing.fileno(), _kept_from_forks.pop(), inheritable=False)


os.register_at_fork(after_in_child=_drop_descriptors)


class Lock:
    """An exclusive lock on a file, which is created if it is missing."""

    def __init__(self, path: Path, patience_seconds: float = 0.0) -> None:
        """Takes the lock, or raises BlockingIOError after waiting `patience_seconds` for it."""
        self._descriptor = keep_from_forks(os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
        deadline = time.monotonic() + patience_seconds
        try:
            while not _try_lock(self._descriptor, fcntl.LOCK_EX, path):
                if time.monotonic() >= deadline:
                    raise BlockingIOError(errno.EAGAIN, "another process has locked it", str(path))
                time.sleep(0.002)
        except BaseException:
            close_descriptor(self._descriptor)
            raise

    def is_on(self, path: Path) -> bool:
        """Returns whether `path` still names the locked file. In a forked child it never does."""
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._descriptor), path.stat())
        return False

    def close(self) -> None:
        # A fork made by C code shares the descriptor, so closing alone would not release it.
        with suppress(OSError):
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        close_descriptor(self._descriptor)


class LockFile:
    """A lock whose file is removed on release. A file that a crash left behind is taken over."""

    def __init__(self, path: Path, patience_seconds: float = 0.0) -> None:
        self._path = path
        self._lock = Lock(path, patience_seconds)
        while not self._lock.is_on(path):  # its last holder removed it after we had opened it
            self._lock.close()
            self._lock = Lock(path, patience_seconds)

    def close(self) -> None:
        if self._lock.is_on(self._path):
            with suppress(OSError):
                self._path.unlink()
        self._lock.close()


class FolderLock(LockFile):
    """Makes its holder the only writer of a folder.

    It locks a file in the folder, since NFS shows other hosts only the locks on regular files.
    """

    def __init__(self, folder: Path, patience_seconds: float = 0.0) -> None:
        super().__init__(folder / _LOCK_FILE, patience_seconds)

    @staticmethod
    def is_held(folder: Path) -> bool:
        return is_locked(folder / _LOCK_FILE)


def is_locked(path: Path) -> bool:
    """Returns whether a file is locked. It writes nothing, so a read-only file system will do."""
    try:
        descriptor = keep_from_forks(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH, path)
    finally:
        close_descriptor(descriptor)


def _try_lock(descriptor: int, mode: int, path: Path) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        _warn_once(path, error.strerror)
    return True


@functools.cache
def _warn_once(path: Path, reason: str) -> None:
    log.warning("cannot lock %s (%s), so a writer on another host goes unnoticed", path, reason)
