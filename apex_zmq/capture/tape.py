"""Replays a recording on a CPU, as a list of kernel calls on fixed buffers.

With small networks most time goes to Python, autograd and the allocator, not to arithmetic. A tape
has none of those. It also leaves out views, constants and results that nothing reads. Its results
are those of the recorded kernels, bit for bit.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from apex_zmq.capture.kernels import bind
from apex_zmq.capture.nests import leaves, map_leaves
from apex_zmq.capture.recording import Operation, Recording, Slot, aten

_SHAPE_ONLY = {aten.ones_like, aten.zeros_like, aten.full_like, aten.empty_like}
_SHAPE_ONLY |= {aten.new_ones, aten.new_zeros, aten.new_full, aten.new_empty}


class Tape:
    @torch.inference_mode()
    def __init__(self, recording: Recording) -> None:
        operations, constants = _without_constants(recording)
        kept = recording.external | constants | _storages(recording.result)
        operations = _without_unused(operations, kept)
        kept |= {slot.storage for slot, _ in recording.draws}
        buffers = _share_buffers(recording, operations, kept)

        def recorded(slot: Slot) -> torch.Tensor:
            return slot.view_of(recording.storages[slot.storage])

        def planned(slot: Slot) -> torch.Tensor:
            return slot.view_of(buffers[slot.storage])

        self._draws = [(planned(slot).numpy(), sampler) for slot, sampler in recording.draws]
        self._calls: list[Callable[[], Any]] = []
        for number in recording.constants.keys() - constants:  # that an operation overwrites
            value = torch.frombuffer(bytearray(recording.constants[number]), dtype=torch.uint8)
            whole = Slot(number, torch.uint8, (len(value),), (1,), 0)
            self._calls.append(partial(planned(whole).copy_, value))
        self._calls += [bind(operation, recorded, planned) for operation in operations]
        with torch.inference_mode(False):
            self._result = map_leaves(planned, recording.result, Slot)

    def __len__(self) -> int:
        return len(self._calls)

    def replay(self) -> Any:
        for array, sampler in self._draws:
            array[...] = sampler()
        with torch._C._InferenceMode(True):
            for call in self._calls:
                call()
        return self._result


def _storages(nest: Any) -> set[int]:
    return {slot.storage for slot in leaves(nest) if isinstance(slot, Slot)}


def _reads(operation: Operation) -> set[int]:
    if operation.function.overloadpacket in _SHAPE_ONLY:
        return set()
    return _storages((operation.args, operation.kwargs))


def _without_constants(recording: Recording) -> tuple[list[Operation], set[int]]:
    """Returns the operations that must run again, and the storages whose values stand."""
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
    """Gives each result the memory of one that is no longer needed, which is still in the cache."""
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
