"""Reads JSON Lines files that may be large, still growing, or damaged by a crash."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

_TAIL_BYTES = 1 << 22


def cut_torn_line(path: Path) -> None:
    """Removes a half-written last line, which is whatever follows the file's last newline."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        end = size = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(0, end - _TAIL_BYTES))
            end = start + file.read(end - start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            os.truncate(path, end)


def read_last(path: Path) -> dict[str, Any] | None:
    """Returns the last line that is whole and valid."""
    return next(_parse(reversed(_last_lines(path))), None)


def read_spread(path: Path, count: int) -> list[dict[str, Any]]:
    """Returns about `count` lines, spread from the first to the last. It seeks past the others."""
    if not path.exists():
        return []
    lines = []
    step = path.stat().st_size // count
    with path.open("rb") as file:
        while (line := file.readline()).endswith(b"\n"):
            lines.append(line[:-1])
            if step > 2 * len(line):
                file.seek(step - 2 * len(line), os.SEEK_CUR)
                file.readline()
    if (last := _last_lines(path)[-1:]) != lines[-1:]:
        lines += last
    return [*_parse(lines)]


def _last_lines(path: Path) -> list[bytes]:
    """Returns the last few lines that have their line end."""
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return file.read().rsplit(b"\n", 10)[:-1]


def _parse(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with suppress(ValueError):  # a power cut can leave anything in the last lines
            yield dict(json.loads(line))
