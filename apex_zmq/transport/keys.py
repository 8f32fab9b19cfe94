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


class Pair(NamedTuple):
    public: bytes
    secret: bytes


class Key:
    def __init__(self, secret: bytes) -> None:
        def derive(purpose: bytes) -> bytes:
            return hashlib.blake2b(key=secret, person=purpose, digest_size=32).digest()

        pairs = (z85.encode(derive(purpose)) for purpose in (b"replay", b"client"))
        self.replay, self.client = (Pair(zmq.curve_public(half), half) for half in pairs)
        self.signing = derive(b"store")
        self.fingerprint = derive(b"fingerprint")[:4].hex()  # safe to show

    @classmethod
    def create(cls, path: Path) -> "Key":
        """Writes a new key that only its owner can read. A file that exists is left alone."""
        secret = secrets.token_bytes(32)
        try:
            with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(f"{_PREFIX}{secret.hex()}\n")
        except OSError as error:
            raise ConfigError(f"cannot write a key to {path}: {error.strerror}") from None
        return cls(secret)

    @classmethod
    def read(cls, path: Path) -> "Key":
        try:
            text = path.read_text("utf-8-sig", "replace")
        except OSError as error:
            raise ConfigError(f"--key-file {path}: {error.strerror}") from None
        if not (match := re.fullmatch(_PREFIX + "([0-9a-f]{64})", text.strip())):
            raise ConfigError(f"--key-file {path}: not a key that `apex-zmq keygen` made")
        return cls(bytes.fromhex(match[1]))


def fingerprint_of(key: Key | None) -> str:
    return key.fingerprint if key else ""
