"""The interface of the key-value store that a run's processes share: Redis, or a folder."""

from collections.abc import Mapping
from typing import Protocol


class StoreError(Exception):
    """The store cannot be used just now."""


class Store(Protocol):
    """A key-value store whose values expire. Calls return or raise StoreError within seconds."""

    name: str  # for messages; holds no password

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None: ...

    def put_all(self, values: Mapping[str, bytes], ttl_seconds: float) -> None:
        """Puts several small values in one round trip."""

    def get(self, key: str) -> bytes | None: ...

    def delete(self, key: str) -> None: ...

    def claim(self, key: str, owner: bytes, ttl_seconds: float) -> bool:
        """Atomically sets `key` to `owner`, unless it has another value. Returns whether it did."""

    def enlist(self, roster: str, member: str, value: bytes, ttl_seconds: float) -> None:
        """Puts one member's value into `roster`, a named set that `members` reads as a whole."""

    def members(self, roster: str) -> list[bytes]:
        """Returns the values in `roster` that have not expired, in order of their names."""
