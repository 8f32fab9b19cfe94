"""Encodes typed messages as msgpack. Decoding builds only numbers, text and arrays."""

import struct
from collections.abc import Sized
from typing import Any, TypeVar

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

PROTOCOL = 4

# A byte of msgpack can become a Python object sixty times its size, so their number is limited.
_MOST_VALUES = 1_000_000
_ARRAY = 1  # msgpack extension code
_ARRAY_HEAD = struct.Struct("<3sB")  # its type and its number of axes; their lengths follow
_DTYPES = {np.dtype(code).str.encode() for code in "?" + np.typecodes["AllInteger"] + "efd"}


class Message(BaseModel):
    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True
    )


class MessageError(ValueError):
    """The bytes are not the message that was expected."""


class ProtocolError(MessageError):
    """The message has the protocol version of another release of this package."""


M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    return pack([PROTOCOL, message.model_dump()])


def decode(kind: type[M], data: bytes | memoryview) -> M:
    match unpack(data):
        case [int(protocol), body] if protocol == PROTOCOL:
            try:
                return kind.model_validate(body)
            except ValidationError as error:
                fault = error.errors()[0]
                where = f"{fault['loc']!r:.200}"
                raise MessageError(f"bad {kind.__name__}: {where}: {fault['msg']}") from None
        case [int(protocol), _]:
            raise ProtocolError(f"it has protocol version {protocol}, and this is {PROTOCOL}")
    raise MessageError(f"bad {kind.__name__}: it has no protocol version")


def pack(value: Any) -> bytes:
    """Encodes a value as msgpack. Replay snapshots use this too, so it must never change."""
    return bytes(msgpack.packb(value, default=pack_array))


def unpack(data: bytes | memoryview) -> Any:
    values = 0

    def count(container: Sized) -> Sized:
        nonlocal values
        if (values := values + 1 + len(container)) > _MOST_VALUES:
            raise ValueError(f"it holds more than {_MOST_VALUES:,} values")
        return container

    limits = {"max_array_len": 1 << 16, "max_map_len": 1 << 16, "max_str_len": 1 << 20}
    try:
        return msgpack.unpackb(
            data, ext_hook=unpack_array, list_hook=count, object_hook=count, **limits
        )
    except (ValueError, TypeError, OverflowError, struct.error, msgpack.UnpackException) as error:
        raise MessageError(f"bad msgpack: {str(error) or type(error).__name__}") from None


def pack_array(array: Any) -> msgpack.ExtType:
    head = _ARRAY_HEAD.pack(array.dtype.str.encode(), array.ndim)
    shape = struct.pack(f"<{array.ndim}I", *array.shape)
    return msgpack.ExtType(_ARRAY, b"".join((head, shape, np.ascontiguousarray(array).data)))


def unpack_array(code: int, data: bytes) -> np.ndarray:
    dtype, axes = _ARRAY_HEAD.unpack_from(data)
    if code != _ARRAY or dtype not in _DTYPES:
        raise ValueError("it holds an array of an unknown type")
    shape = struct.unpack_from(f"<{axes}I", data, _ARRAY_HEAD.size)
    flat = np.frombuffer(data, dtype.decode(), offset=_ARRAY_HEAD.size + 4 * axes)
    return flat.reshape(shape).copy()
