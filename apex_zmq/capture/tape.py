"""A tape replays a function's recorded torch operations on a CPU, as calls on fixed buffers.

With small networks most time goes to Python, autograd and the allocator, which a tape avoids. It
also leaves out views, constants and results that nothing reads. Its results match bit for bit.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from apex_zmq.capture.kernels import bind
from apex_zmq.capture.recording import Operation, Place, Recording, aten
from apex_zmq.nests import leaves, map_leaves

_SHAPE_ONLY = {aten.ones_like, aten.zeros_like, aten.full_like, aten.empty_like}
_SHAPE_ONLY |= {aten.new_ones, aten.new_zeros, aten.new_full, aten.new_empty}


class Tape:
    path = "tape"

    @torch.inference_mode()
    def __init__(self, recording: Recording) -> None:
        operations, constants = _without_constants(recording)
        kept = recording.external | constants | _storages(recording.result)
        operations = _without_unused(operations, kept)
        kept |= {place.storage for place, _ in recording.draws}
        buffers = _share_buffers(recording, operations, kept)

        def recorded(place: Place) -> torch.Tensor:
            return place.view_of(recording.storages[place.storage])

        def planned(place: Place) -> torch.Tensor:
            return place.view_of(buffers[place.storage])

        self.draws = [(planned(place), sampler) for place, sampler in recording.draws]
        self._arrays = [(buffer.numpy(), sampler) for buffer, sampler in self.draws]
        self._calls: list[Callable[[], Any]] = []
        for number in recording.constants.keys() - constants:  # operations overwrite these
            value = torch.frombuffer(bytearray(recording.constants[number]), dtype=torch.uint8)
            whole = Place(number, torch.uint8, (len(value),), (1,), 0)
            self._calls.append(partial(planned(whole).copy_, value))
        self._calls += [bind(operation, recorded, planned) for operation in operations]
        with torch.inference_mode(False):
            self._result = map_leaves(planned, recording.result, Place)

    def __len__(self) -> int:
        return len(self._calls)

    def draw(self) -> None:
        for array, sampler in self._arrays:
            array[...] = sampler()

    def run(self) -> Any:
        with torch._C._InferenceMode(True), np.errstate(all="ignore"):
            for call in self._calls:
                call()
        return self._result


def _storages(nest: Any) -> set[int]:
    return {place.storage for place in leaves(nest) if isinstance(place, Place)}


def _reads(operation: Operation) -> set[int]:
    if operation.function.overloadpacket in _SHAPE_ONLY:
        return set()
    return _storages((operation.args, operation.kwargs))


def _without_constants(recording: Recording) -> tuple[list[Operation], set[int]]:
    """Returns the operations that must run each time, and the storages that never change."""
    written = {number for operation in recording.operations for number in operation.writes}
    constants, needed = recording.constants.keys() - written, []
    for operation in recording.operations:
        made = _storages(operation.result)
        is_pure = not (operation.writes or operation.is_random or made & written)
        if is_pure and _reads(operation) <= constants:
            constants |= made
        else:
            needed.append(operation)
    return needed, constants


def _without_unused(operations: list[Operation], wanted: set[int]) -> list[Operation]:
    wanted, needed = set(wanted), []
    for operation in reversed(operations):
        if operation.is_random or wanted & (operation.writes | _storages(operation.result)):
            wanted |= _reads(operation) | _storages(operation.result)
            needed.append(operation)
    return needed[::-1]


def _share_buffers(
    recording: Recording, operations: list[Operation], kept: set[int]
) -> dict[int, torch.UntypedStorage]:
    """Assigns each tensor storage a buffer, reusing freed ones while they are in the CPU cache."""
    used = [_storages((each.args, each.kwargs, each.result)) for each in operations]
    last_use = {number: at for at, numbers in enumerate(used) for number in numbers}
    kept = kept | recording.constants.keys()
    buffers = {number: recording.storages[number] for number in kept}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for at, numbers in enumerate(used):
        for number in sorted(numbers - buffers.keys()):
            size = recording.storages[number].nbytes()
            buffers[number] = free[size].pop() if free[size] else torch.UntypedStorage(size)
        for number in sorted(numbers - kept):
            if last_use[number] == at:
                free[buffers[number].nbytes()].append(buffers[number])
    return buffers
