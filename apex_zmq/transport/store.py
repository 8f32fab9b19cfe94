"""The interface of the key-value store that a run's roles share."""

from collections.abc import Mapping
from typing import Protocol


class StoreError(Exception):
    """The store cannot be used just now."""


class Store(Protocol):
    """Every value expires. Every call returns or raises StoreError within a few seconds."""

    name: str  # for messages; holds no password

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None: ...

    def put_all(self, values: Mapping[str, bytes], ttl_seconds: float) -> None:
        """Puts several small values in one round trip."""

    def get(self, key: str) -> bytes | None: ...

    def delete(self, key: str) -> None: ...

    def claim(self, key: str, owner: bytes, ttl_seconds: float) -> bool:
        """Puts `owner` unless the key holds another, atomically. Returns whether it did."""

    def enlist(self, group: str, member: str, value: bytes, ttl_seconds: float) -> None: ...

    def members(self, group: str) -> list[bytes]:
        """Returns the values enlisted in `group` that have not expired, in order of their names."""
