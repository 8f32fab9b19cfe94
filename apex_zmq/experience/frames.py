"""Frame compression.

A compressed frame is a run of independent LZ4 blocks with no header. So any sequence of frames,
cut from any chunks, is again the body of one LZ4 stream, and a whole batch is decompressed by a
single call that releases the GIL once.
"""

import math
from typing import Any

import lz4.block
import lz4.frame
import numpy as np

from apex_zmq.experience.layout import Column

_FORMAT: dict[str, Any] = {"block_size": lz4.frame.BLOCKSIZE_MAX64KB, "block_linked": False}
_HEADER = lz4.frame.compress_begin(lz4.frame.create_compression_context(), **_FORMAT)
_END = bytes(4)
_BLOCK_BYTES = 1 << 16
_STORED = 1 << 31  # in the length before a block: it is not compressed


def compress(frames: np.ndarray) -> np.ndarray:
    """[E, ...] frames -> [E] bytes objects."""
    blocks = np.empty(len(frames), object)
    blocks[:] = [
        lz4.frame.compress(frame, store_size=False, **_FORMAT)[len(_HEADER) : -len(_END)]
        for frame in np.ascontiguousarray(frames)
    ]
    return blocks


def check(data: bytes, sizes: np.ndarray, frame: Column) -> None:
    """Raises ValueError unless each of the joined frames expands to exactly one `frame`."""
    size, at = math.prod(frame.shape) * np.dtype(frame.dtype).itemsize, 0
    blocks = [min(_BLOCK_BYTES, size - start) for start in range(0, size, _BLOCK_BYTES)]
    try:
        for end in sizes.cumsum().tolist():
            for wanted in blocks:
                length = int.from_bytes(data[at : at + 4], "little")
                start, at = at + 4, at + 4 + (length & ~_STORED)
                block = data[start:at]
                raw = block if length & _STORED else lz4.block.decompress(block, wanted)
                if len(raw) != wanted or len(block) > wanted:
                    raise lz4.block.LZ4BlockError
            if at != end:
                raise lz4.block.LZ4BlockError
    except lz4.block.LZ4BlockError:
        raise ValueError(f"a frame does not expand to its declared {size} bytes") from None


def decompress(data: bytes, count: tuple[int, ...], frame: Column) -> np.ndarray:
    """Joined frames -> [*count, *frame.shape]. Never expands past that size."""
    shape = (*count, *frame.shape)
    size = math.prod(shape) * np.dtype(frame.dtype).itemsize
    try:
        raw, _, ended = lz4.frame.decompress_chunk(
            lz4.frame.create_decompression_context(),
            b"".join((_HEADER, data, _END)),
            max_length=size,
            return_bytearray=True,
        )
    except RuntimeError as error:
        raise ValueError(f"damaged frames: {error}") from None
    if len(raw) != size or not ended:
        raise ValueError(f"frames do not expand to their declared {size} bytes")
    return np.frombuffer(raw, frame.dtype).reshape(shape)
