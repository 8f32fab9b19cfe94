"""The secret that a run's processes share, and the CURVE pairs and signing key derived from it."""

import hashlib
import os
import re
import secrets
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from apex_zmq.errors import ConfigError

_PREFIX = "apex-zmq-key-1:"  # with the format's version
_CLIENT_FORMAT = "apex-zmq-client-key-1"


class Pair(NamedTuple):
    public: bytes
    secret: bytes


class Key:
    def __init__(self, secret: bytes) -> None:
        def derive(purpose: bytes) -> bytes:
            return hashlib.blake2b(key=secret, person=purpose, digest_size=32).digest()

        halves = (
            z85.encode(derive(each)) for each in (b"replay", b"client", b"actor", b"simulator")
        )
        pairs = (Pair(zmq.curve_public(half), half) for half in halves)
        self.replay, self.client, self.actor, self.simulator = pairs
        self.signing = derive(b"store")
        self.fingerprint = derive(b"fingerprint")[:4].hex()  # safe to show

    @classmethod
    def create(cls, path: Path) -> "Key":
        """Writes a new key that only its owner can read. A file that exists is left alone."""
        secret = secrets.token_bytes(32)
        _write_privately(path, f"{_PREFIX}{secret.hex()}\n")
        return cls(secret)

    @classmethod
    def read(cls, path: Path, setting: str = "--key-file") -> "Key":
        try:
            text = path.read_text("utf-8-sig", "replace")
        except OSError as error:
            raise ConfigError(f"{setting} {path}: {error.strerror}") from None
        if not (match := re.fullmatch(_PREFIX + "([0-9a-f]{64})", text.strip())):
            raise ConfigError(f"{setting} {path}: not a key that `apex-zmq keygen` made")
        return cls(bytes.fromhex(match[1]))

    def write_for_clients(self, path: Path) -> None:
        """Writes what lets a client reach an actor. No other secret follows from it."""
        lines = [_CLIENT_FORMAT, *(each.decode() for each in (self.actor.public, *self.simulator))]
        _write_privately(path, "\n".join(lines) + "\n")


def _write_privately(path: Path, text: str) -> None:
    try:
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write a key to {path}: {error.strerror}") from None


def fingerprint_of(key: Key | None) -> str:
    return key.fingerprint if key else ""
