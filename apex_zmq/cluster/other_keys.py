"""Distinguishes a process with the wrong `--key-file` from one whose peers are not up yet."""

import time
from collections.abc import Sequence

from apex_zmq.errors import ConfigError
from apex_zmq.transport.keys import Key, fingerprint_of

_PATIENCE_SECONDS = 1.0  # for a true record to take the place of a forged one


def describe_keys(peer: str, theirs: str, ours: Key | None, subject: str = "this role") -> str:
    their_key, our_key = (f"the key {f}" if f else "no key" for f in (theirs, fingerprint_of(ours)))
    return f"{peer} has {their_key}, and {subject} has {our_key}"


class KeyMismatch:
    """Raises ConfigError if a peer signs with another secret key, unless the keys matched before.

    Anyone who can write to Redis can claim another key, and that must not end a working process.
    """

    def __init__(self, peer: str, key: Key | None, *, is_fatal: bool = True) -> None:
        self.description = ""  # names both keys, as long as they differ
        self._peer = peer
        self._key = key
        self._is_fatal = is_fatal
        self._since = 0.0

    def note_fit(self) -> None:
        self.description, self._is_fatal = "", False

    def note_others(self, fingerprints: Sequence[str]) -> None:
        """Notes that the peer has only these other keys. Raises ConfigError if that persists."""
        if not self.description:
            self._since = time.monotonic()
        self.description = (
            describe_keys(self._peer, fingerprints[0], self._key) if fingerprints else ""
        )
        if fingerprints and self._is_fatal and time.monotonic() - self._since > _PATIENCE_SECONDS:
            raise ConfigError(f"{self.description}; give every role the same --key-file")
