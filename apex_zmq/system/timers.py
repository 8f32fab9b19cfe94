"""Small timers for polling loops."""

import time


class Every:
    """A timer whose call returns True at most once in each period of `seconds`."""

    def __init__(self, seconds: float, *, wait_first: bool = False) -> None:
        self._seconds = seconds
        self._due = time.monotonic() + (seconds if wait_first else 0)

    def __call__(self) -> bool:
        now = time.monotonic()
        if now < self._due:
            return False
        self._due = now + self._seconds
        return True

    def restart(self) -> None:
        self._due = time.monotonic() + self._seconds


class Backoff:
    """Growing pauses between polls: short ones at first, and then up to `longest_seconds`."""

    def __init__(self, longest_seconds: float) -> None:
        self._longest = longest_seconds
        self._seconds = 0.0

    def next_seconds(self) -> float:
        self._seconds = min(self._seconds * 1.5 + 0.001, self._longest)
        return self._seconds

    def reset(self) -> None:
        self._seconds = 0.0


def eager_at_first(seconds: float, began: float) -> float:
    """Returns a pause of `seconds`, or a shorter one soon after the time `began`.

    Processes thus poll often at the start of a run, while they are finding each other.
    """
    return min(seconds, 0.02 + (time.monotonic() - began) / 20)
