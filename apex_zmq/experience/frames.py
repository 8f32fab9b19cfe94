"""Compresses image observations, called frames.

In each message, an environment's frames are stored as their XOR with a background image. That XOR
is mostly zeros. A compressed frame is a run of independent LZ4 blocks with no header. So any
sequence of frames, cut from any messages, is again the body of one LZ4 stream.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import lz4.block
import lz4.frame
import numpy as np

from apex_zmq.experience.layout import Column

_FORMAT: dict[str, Any] = {"block_size": lz4.frame.BLOCKSIZE_MAX64KB, "block_linked": False}
_HEADER = lz4.frame.compress_begin(lz4.frame.create_compression_context(), **_FORMAT)
_END = bytes(4)
_BLOCK_BYTES = 1 << 16
_STORED = 1 << 31  # in the length before a block: it is not compressed
_CACHED_BYTES = 1 << 18  # expanded at a time, so that the XOR finds them in the core's cache


class Coded(NamedTuple):
    frames: bytes  # one environment after another
    frame_sizes: np.ndarray  # [E, T] uint32
    backgrounds: list[bytes]  # one for each environment


def compress(frames: np.ndarray) -> Coded:
    """Compresses [E, T, ...] frames against a background: the bitwise majority of three frames."""
    raw = np.ascontiguousarray(frames).reshape(*frames.shape[:2], -1).view(np.uint8)
    blocks: list[bytes] = []
    backgrounds, length = [], raw.shape[1]
    for own in raw:
        first, middle, last, trial = own[0], own[length // 2], own[-1], own[length // 4]
        background = first & middle | last & (first | middle)
        if len(_block(trial ^ background)) >= len(_block(trial)):  # as when the camera moves
            background = np.zeros_like(background)
        backgrounds.append(_block(background))
        blocks += map(_block, own ^ background)
    sizes = np.fromiter(map(len, blocks), np.uint32).reshape(raw.shape[:2])
    return Coded(b"".join(blocks), sizes, backgrounds)


def _block(frame: np.ndarray) -> bytes:
    return lz4.frame.compress(frame, store_size=False, **_FORMAT)[len(_HEADER) : -len(_END)]


def check(coded: Coded, frame: Column) -> None:
    """Raises ValueError unless each frame and background expands to exactly one `frame`."""
    if coded.frame_sizes.sum() != len(coded.frames):
        raise ValueError("frame sizes do not add up to the frames")
    if len(coded.backgrounds) != len(coded.frame_sizes):
        raise ValueError("not each environment has one background")
    size, data = frame.bytes, b"".join([coded.frames, *coded.backgrounds])
    sizes = np.concatenate(
        [coded.frame_sizes.ravel(), np.fromiter(map(len, coded.backgrounds), np.int64)]
    )
    ends = sizes.cumsum()
    at = ends - sizes
    try:
        for start in range(0, size, _BLOCK_BYTES):
            at = _pass_blocks(data, at, min(_BLOCK_BYTES, size - start))
        is_sound = (at == ends).all()
    except (IndexError, lz4.block.LZ4BlockError):
        is_sound = False
    if not is_sound:
        raise ValueError(f"a frame does not expand to its declared {size} bytes")


def _pass_blocks(data: bytes, at: np.ndarray, wanted: int) -> np.ndarray:
    """Checks that the LZ4 block at each offset expands to `wanted` bytes, and returns its end."""
    heads = np.frombuffer(data, np.uint8)[at[:, None] + np.arange(4)].view("<u4").ravel()
    lengths, is_packed = heads & (_STORED - 1), heads < _STORED
    starts, ends = at + 4, at + 4 + lengths
    if (lengths > wanted).any():
        raise lz4.block.LZ4BlockError
    spans = zip(starts[is_packed].tolist(), ends[is_packed].tolist(), strict=True)
    expanded = sum(len(lz4.block.decompress(data[start:end], wanted)) for start, end in spans)
    if expanded + int(lengths[~is_packed].sum()) != wanted * len(at):  # and none holds more
        raise lz4.block.LZ4BlockError
    return ends


def decompress(data: bytes, runs: Sequence[int], out: np.ndarray) -> np.ndarray:
    """Decompresses `data` into `out`, [sum(runs), *frame.shape], or raises ValueError.

    For each number in `runs`, `data` holds one background and then that many frames.
    """
    if not len(out):
        return out
    rest = out.reshape(len(out), -1).view(np.uint8)
    stream, size = memoryview(b"".join((_HEADER, data, _END))), rest.shape[1]
    context, ended = lz4.frame.create_decompression_context(), False
    for count, length in _pieces(runs, size):
        wanted = count * (1 + length) * size
        try:
            raw, used, ended = lz4.frame.decompress_chunk(context, stream, max_length=wanted)
        except RuntimeError as error:
            raise ValueError(f"damaged frames: {error}") from None
        if len(raw) != wanted:
            break
        expanded = np.frombuffer(raw, np.uint8).reshape(count, -1, size)
        part, rest, stream = rest[: count * length], rest[count * length :], stream[used:]
        np.bitwise_xor(expanded[:, 1:], expanded[:, :1], out=part.reshape(count, length, size))
    if len(rest) or not ended:
        raise ValueError(f"frames do not expand to their declared {out.nbytes} bytes")
    return out


def _pieces(runs: Sequence[int], frame_bytes: int) -> Iterator[tuple[int, int]]:
    """Groups equally long runs of frames to fit the CPU's cache. Yields (runs, frames in each)."""
    for length, same in itertools.groupby(runs):
        count, most = len([*same]), max(1, _CACHED_BYTES // ((1 + length) * frame_bytes))
        yield from ((min(most, count - done), length) for done in range(0, count, most))
