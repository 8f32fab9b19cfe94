"""Records the operations that one call of a function dispatches, its backward pass included.

The call itself runs as usual. What a replay could not repeat, such as a tensor's value that is read
in Python, is noted as the recording's `obstacle`.
"""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from apex_zmq.capture import draws
from apex_zmq.capture.draws import Sampler
from apex_zmq.capture.nests import leaves, map_leaves

aten = torch.ops.aten

# A function that makes more than this spends its time in the kernels, and would gain nothing.
_MOST_CPU_BYTES = 64 << 20
_READERS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.data_ptr}
_RESIZERS = {aten.resize_, aten.set_, aten.resize_as_}


@dataclass(frozen=True)
class Slot:
    """Where a tensor lies in one of the recording's numbered storages."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def view_of(self, storage: torch.UntypedStorage) -> Tensor:
        empty = torch.empty(0, dtype=self.dtype, device=storage.device)
        return empty.set_(storage, self.offset, self.shape, self.strides)


class Operation(NamedTuple):
    """One call, with a slot in place of each tensor."""

    function: Any
    args: Any
    kwargs: dict[str, Any]
    result: Any  # None if it only writes to its arguments
    writes: frozenset[int]  # storages among its arguments
    is_grad_enabled: bool  # some kernels save more for the backward pass if so

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.function.tags


@dataclass
class Recording:
    operations: list[Operation] = field(default_factory=list)
    storages: list[torch.UntypedStorage] = field(default_factory=list)
    external: set[int] = field(default_factory=set)  # inputs, weights and other lasting state
    constants: dict[int, bytes] = field(default_factory=dict)  # made from Python's values
    draws: list[tuple[Slot, Sampler]] = field(default_factory=list)
    result: Any = None
    obstacle: str = ""

    def same_as(self, other: "Recording") -> bool:
        return self._description() == other._description()

    def _description(self) -> Any:
        addresses = {number: self.storages[number].data_ptr() for number in self.external}
        drawn = [slot for slot, _ in self.draws]
        return self.operations, addresses, self.constants, drawn, self.result


def record(function: Callable[..., Any], inputs: Any, owner: object) -> tuple[Any, Recording]:
    """Calls the function, and returns its result and the recording.

    `owner` holds the function's state. A replay runs no Python, so its attributes must not change.
    """
    recorder, before = _Recorder(), _python_state(owner)
    with draws.listening(recorder.draw), _ReadWatcher(recorder), recorder:
        result = function(*inputs)
    recording = recorder.recording
    recording.result = map_leaves(recorder.slot, result)
    after = _python_state(owner)
    for name in before.keys() | after.keys():
        old, new = before.get(name), after.get(name)
        if old is not new and not (type(old) is type(new) in (int, float, bytes) and old == new):
            recorder.refuse(f"it changes {name}")
    return result, recording


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recording = Recording()
        self.is_paused = False
        self._numbers: dict[int, int] = {}
        self._made_bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    def refuse(self, obstacle: str) -> None:
        self.recording.obstacle = self.recording.obstacle or obstacle
        self.recording.storages.clear()

    def slot(self, tensor: Tensor, *, is_new: bool = False) -> Slot:
        storage, recording = tensor.untyped_storage(), self.recording
        if storage._cdata not in self._numbers:
            self._numbers[storage._cdata] = len(recording.storages)
            if not is_new:
                recording.external.add(len(recording.storages))
            self._made_bytes += storage.nbytes() * (is_new and tensor.is_cpu)
            recording.storages.append(storage)  # held, so that no other takes its address
        layout = (tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))
        return Slot(self._numbers[storage._cdata], tensor.dtype, *layout)

    def draw(self, sampler: Sampler, device: torch.device) -> Tensor:
        self.is_paused = True
        tensor = draws.sample(sampler, device).clone()
        self.is_paused = False
        self.recording.draws.append((self.slot(tensor, is_new=True), sampler))
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, recording = kwargs or {}, self.recording
        if func.overloadpacket is aten.set_ and not (args[0].is_cpu or args[0].numel()):
            return func(*args, **kwargs)  # cuDNN's LSTM makes a view in this way; no kernel runs
        if not (self.is_paused or recording.obstacle) and (obstacle := _obstacle(func, args)):
            self.refuse(obstacle)
        if self.is_paused or recording.obstacle:
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default:
            slot = self.slot(args[0], is_new=True)
            recording.constants[slot.storage] = bytes(args[0].cpu().flatten().view(torch.uint8))
            return func(*args)
        slots, named = map_leaves(self.slot, (args, kwargs))
        result, known = func(*args, **kwargs), len(recording.storages)
        made = map_leaves(lambda tensor: self.slot(tensor, is_new=True), result)
        is_view = len(recording.storages) == known
        writes = frozenset(slot.storage for slot in _written(func, slots, named))
        if not is_view or (writes and torch.Tag.inplace_view not in func.tags):
            made = None if is_view else made
            operation = Operation(func, slots, named, made, writes, torch.is_grad_enabled())
            recording.operations.append(operation)
        if self._made_bytes > _MOST_CPU_BYTES:
            self.refuse("its tensors are so large that it would gain nothing")
        return result


class _ReadWatcher(TorchFunctionMode):
    """These ways to read a tensor dispatch no operation."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _READERS:
            self._recorder.refuse(f"it calls Tensor.{func.__name__}")
        return func(*args, **(kwargs or {}))


def _obstacle(func: Any, args: Any) -> str:
    tensors = [x for x in leaves(args) if isinstance(x, Tensor)]
    if func.namespace != "aten" or func.overloadpacket in _RESIZERS:
        return f"it calls {func}"
    if any(x.layout != torch.strided or x.is_conj() or x.is_neg() for x in tensors):
        return "it uses sparse or conjugate tensors"
    if torch.Tag.data_dependent_output in func.tags:
        return "it reads a tensor's value in Python"
    has_mask = any(x.dtype in (torch.bool, torch.uint8) for x in tensors[1:])
    if torch.Tag.dynamic_output_shape in func.tags and (func is not aten.index.Tensor or has_mask):
        return f"the shape that {func} returns depends on the data"
    return ""


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Slot]:
    arguments = func._schema.arguments
    given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    for argument in arguments:
        # Batch normalization updates its statistics, though its schema does not say so.
        is_statistic = argument.name.startswith("running_") and given.get("training")
        if is_statistic or (argument.alias_info and argument.alias_info.is_write):
            yield from (x for x in leaves(given.get(argument.name)) if isinstance(x, Slot))


def _python_state(owner: object) -> dict[str, Any]:
    """Returns the owner's and its modules' attributes, and the states of the global generators."""
    holders = [owner]
    for value in vars(owner).values():
        holders += value.modules() if isinstance(value, nn.Module) else []
    state: dict[str, Any] = {}
    for number, holder in enumerate(holders):
        buffers = holder._buffers if isinstance(holder, nn.Module) else {}
        for name, value in (vars(holder) | buffers).items():
            key = f"{type(holder).__name__}.{name}" + (f" (module {number})" if number else "")
            state[key] = value
            if isinstance(value, list | dict | set):
                state[f"the length of {key}"] = len(value)
            if isinstance(value, np.random.Generator | random.Random):
                is_pythons = isinstance(value, random.Random)
                position = value.getstate() if is_pythons else value.bit_generator.state  # type: ignore[union-attr]
                state[f"the state of {key}"] = repr(position).encode()
    numpys: Any = np.random.get_state()
    state["the state of `random`"] = hash(random.getstate())
    state["the state of `numpy.random`"] = hash((numpys[1].tobytes(), numpys[2]))
    return state
