"""NumPy arrays in msgpack, as the protocol's extension type 1."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

_ARRAY = 1
_FEW_NUMBERS = 32  # which are quicker as a list


def packer() -> msgpack.Packer:
    """Returns a packer to keep, since making one costs more than packing a small message."""
    return msgpack.Packer(default=_pack_other)


def unpack(data: bytes) -> dict[str, Any]:
    """Gives tuples for msgpack's own arrays, since those are the parts of a Tuple space."""
    return msgpack.unpackb(data, ext_hook=_unpack_array, use_list=False, strict_map_key=False)


def is_number(value: Any) -> bool:
    is_array = isinstance(value, (np.ndarray, np.generic))
    return (
        value.size == 1 and value.dtype.kind in "biuf"
        if is_array
        else isinstance(value, (int, float))
    )


def _pack_other(value: Any) -> Any:
    if type(value) is np.ndarray and 0 < value.size <= _FEW_NUMBERS:
        return value.tolist()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{value!r:.80} is no number, array, tuple or dict")
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    head = struct.pack(f"<3sB{array.ndim}I", array.dtype.str.encode(), array.ndim, *array.shape)
    return msgpack.ExtType(_ARRAY, head + array.tobytes())


def _unpack_array(_: int, data: bytes) -> np.ndarray:
    shape = struct.unpack_from(f"<{data[3]}I", data, 4)
    return np.frombuffer(data, data[:3].decode(), offset=4 + 4 * data[3]).reshape(shape).copy()
