"""Typed messages to msgpack and back. Decoding builds only numbers, text and arrays."""

from typing import Any, TypeVar

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

PROTOCOL = 1

_ARRAY = 1  # msgpack extension code
_DTYPES = {np.dtype(code).str for code in "?" + np.typecodes["AllInteger"] + "efd"}


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)


class MessageError(ValueError):
    """The bytes are not the message that was expected."""


M = TypeVar("M", bound=Message)


def encode(message: Message) -> bytes:
    return bytes(msgpack.packb([PROTOCOL, message.model_dump()], default=_pack_array))


def decode(kind: type[M], data: bytes | memoryview) -> M:
    try:
        protocol, body = msgpack.unpackb(data, ext_hook=_unpack_array)
        if protocol != PROTOCOL:
            raise ValueError(f"it has protocol version {protocol!r:.20}, and this is {PROTOCOL}")
        return kind.model_validate(body)
    except ValidationError as error:
        fault = error.errors()[0]
        raise MessageError(f"bad {kind.__name__}: {fault['loc']}: {fault['msg']}") from None
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise MessageError(f"bad {kind.__name__}: {error}") from None


def _pack_array(array: Any) -> msgpack.ExtType:
    return msgpack.ExtType(_ARRAY, msgpack.packb([array.dtype.str, array.shape, array.tobytes()]))


def _unpack_array(code: int, data: bytes) -> np.ndarray:
    dtype, shape, raw = msgpack.unpackb(data)
    if code != _ARRAY or dtype not in _DTYPES:
        raise ValueError("it holds an array of an unknown type")
    return np.frombuffer(raw, dtype).reshape(shape).copy()
