"""Signs values in Redis with the run's secret key, so that its processes can ignore forged ones.

A signed value is a marker, the key's fingerprint, an HMAC and the message. The HMAC also covers the
run's name and the value's name in Redis (`place`), so a value that is copied elsewhere is void.
"""

import hmac
from typing import NamedTuple

from apex_zmq.transport.keys import Key

_MARK = b"\xc1\x01"  # a byte that msgpack never uses, and the format's version
_FINGERPRINT_END = len(_MARK) + 4
_HEAD_BYTES = _FINGERPRINT_END + 32


class Envelope(NamedTuple):
    fingerprint: str  # of the key that it claims; empty if it is not signed
    signature: bytes
    message: memoryview


def sign(key: Key | None, run: str, place: str, message: bytes) -> bytes:
    if key is None:
        return message
    signature = _signature(key, run, place, message)
    return b"".join((_MARK, bytes.fromhex(key.fingerprint), signature, message))


def open_envelope(value: bytes) -> Envelope:
    """Splits a stored value into its signature and its message, and verifies nothing."""
    if not value.startswith(_MARK):
        return Envelope("", b"", memoryview(value))
    fingerprint = value[len(_MARK) : _FINGERPRINT_END].hex()
    signature = value[_FINGERPRINT_END:_HEAD_BYTES]
    return Envelope(fingerprint, signature, memoryview(value)[_HEAD_BYTES:])


def is_authentic(envelope: Envelope, key: Key | None, run: str, place: str) -> bool:
    """Returns whether `key` has signed the value. Without a key, only an unsigned value passes."""
    if key is None or envelope.fingerprint != key.fingerprint:
        return key is None and not envelope.fingerprint
    return hmac.compare_digest(envelope.signature, _signature(key, run, place, envelope.message))


def _signature(key: Key, run: str, place: str, message: bytes | memoryview) -> bytes:
    digest = hmac.new(key.signing, f"{run!a} {place!a} ".encode(), "sha256")
    digest.update(message)
    return digest.digest()
