"""Detects a full disk, so that a trial's settings are not blamed for the failure of its run."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from apex_zmq.storage.run_dir import RunDirectory

_REFUSALS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_PROBE_BYTES = 1 << 16


def expect_room(folder: Path) -> None:
    """Raises OSError if the folder is full. It writes a file, since only that reveals a quota."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(os.urandom(_PROBE_BYTES))
        file.flush()
        os.fsync(file.fileno())


class DiskWatch:
    """Looks for disk errors in what a run has logged since this object was made."""

    def __init__(self, run_dir: RunDirectory, output: Path) -> None:
        self._run_dir, self._output = run_dir, output
        self._sizes = {path: path.stat().st_size for path in self._logs()}

    def expect_no_refusal(self) -> None:
        """Raises OSError if the disk is full, or if the run's logs show that it refused a write.

        A checkpoint that did not fit is removed, so the disk can have room again afterwards.
        """
        expect_room(self._output.parent)
        for path in self._logs():
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(self._sizes.get(path, 0))
                said = file.read().decode(errors="replace")
                for code in _REFUSALS:
                    if os.strerror(code) in said:
                        raise OSError(code, os.strerror(code))

    def _logs(self) -> Iterator[Path]:
        return filter(Path.is_file, [self._output, *self._run_dir.logs.glob("*.log")])
