"""Replaces files atomically, so that a reader or a crash never finds one half written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(
    path: Path, *, durable: bool = True, keep_as: Path | None = None
) -> Iterator[BinaryIO]:
    """Yields a draft file, which replaces `path` if the body raises no error.

    With `durable`, the data reaches the disk first, so a power cut is safe. With `keep_as`, the old
    file moves to that path, and for a moment no file is at `path`.
    """
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if keep_as and path.exists():
            keep_as.unlink(missing_ok=True)  # beforehand, since freeing a large file is slow
            path.replace(keep_as)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as file:
        file.write(data)


def remove_drafts(folder: Path) -> None:
    """Removes the temporary files of a killed writer. Only the folder's one writer may call it."""
    for draft in folder.glob("." + "[0-9a-f]" * 32 + ".tmp"):
        draft.unlink()
