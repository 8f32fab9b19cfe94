"""Records the operations that one call of a function dispatches, its backward pass included.

The call itself runs as usual. Anything that replaying them could not repeat, such as reading a
tensor's value in Python, is noted as the recording's `obstacle`.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode, _pop_mode_temporarily
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from apex_zmq.capture import draws, opaque
from apex_zmq.capture.draws import Sampler
from apex_zmq.nests import leaves, map_leaves

aten = torch.ops.aten

# A function whose new tensors take more spends its time in the kernels, and would gain nothing.
_MOST_CPU_BYTES = 64 << 20
_READERS = {Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.data_ptr}
_CPU = torch.device("cpu")
_RESIZERS = {aten.resize_, aten.set_, aten.resize_as_}


@dataclass(frozen=True)
class Place:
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
    """One call of a torch operation, with each tensor given as its `Place`."""

    function: Any
    args: Any
    kwargs: dict[str, Any]
    result: Any  # None if it only writes to its arguments
    writes: frozenset[int]  # the storages among its arguments that it changes
    is_grad_enabled: bool  # some kernels save more for the backward pass if so

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.function.tags


@dataclass
class Recording:
    operations: list[Operation] = field(default_factory=list)
    device: torch.device = _CPU  # or the GPU of any of its tensors
    # On a GPU, storages that the call made are held weakly, so that recording takes no more memory.
    storages: list[Any] = field(default_factory=list)
    external: set[int] = field(default_factory=set)  # inputs, weights and other lasting state
    constants: dict[int, bytes] = field(default_factory=dict)  # storages made from Python values
    draws: list[tuple[Place, Sampler]] = field(default_factory=list)
    result: Any = None
    obstacle: str = ""

    def same_as(self, other: "Recording") -> bool:
        return self._description() == other._description()

    @property
    def has_opaque_calls(self) -> bool:
        return any(isinstance(each.function, opaque.Opaque) for each in self.operations)

    def written_state(self) -> list[Tensor]:
        """Returns each storage that outlasts the call and is changed by it, as a flat tensor."""
        dtypes = {
            place.storage: place.dtype
            for each in self.operations
            for place in leaves((each.args, each.kwargs))
            if isinstance(place, Place) and place.storage in each.writes & self.external
        }
        whole = ((self.storages[number], dtype) for number, dtype in dtypes.items())
        return [torch.empty(0, dtype=dtype, device=x.device).set_(x) for x, dtype in whole]

    def _description(self) -> Any:
        addresses = {number: self.storages[number].data_ptr() for number in self.external}
        drawn = [place for place, _ in self.draws]
        return self.operations, addresses, self.constants, drawn, self.result


def record(
    function: Callable[..., Any], inputs: Any, owner: object, *, skips_own_code: bool = False
) -> tuple[Any, Recording]:
    """Calls the function, and returns its result and the recording.

    `owner` holds the function's state. Replaying runs none of the function's Python, so the
    call must not change `owner`'s attributes. With `skips_own_code`, a user's module is recorded as
    one opaque operation, and may do what it likes.
    """
    before = _python_state(owner, skips_own_code)
    try:
        recorder = _Recorder()
        with (
            opaque.recorded_by(recorder.run_opaque if skips_own_code else None),
            draws.listening(recorder.draw),
            _ReadWatcher(recorder),
            recorder,
        ):
            result, obstacle = function(*inputs), ""
    except Exception as error:  # as after a change to torch's private interfaces
        obstacle = f"it cannot be recorded: {error!r:.200}"
    if obstacle:  # an error of the function's own is raised again here
        return function(*inputs), Recording(obstacle=obstacle)
    recording = recorder.recording
    recording.result = map_leaves(recorder.place, result, Tensor)
    after = _python_state(owner, skips_own_code)
    for name in before.keys() | after.keys():
        old, new = before.get(name), after.get(name)
        if old is not new and not (type(old) is type(new) in (int, float, bytes) and old == new):
            recorder.refuse(f"it changes {name}")
    return result, recording


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True  # such as `torch.cond`; it runs them, and gives up

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recording = Recording()
        self.is_paused = False
        self._numbers: dict[int, int] = {}
        self._made_bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch would stop compiling whatever ran during a recording, for good

    def refuse(self, obstacle: str) -> None:
        self.recording.obstacle = self.recording.obstacle or obstacle
        self.recording.storages.clear()

    def place(self, tensor: Tensor, *, is_new: bool = False) -> Place:
        storage, recording = tensor.untyped_storage(), self.recording
        if storage._cdata not in self._numbers:
            self._numbers[storage._cdata] = len(recording.storages)
            if not is_new:
                recording.external.add(len(recording.storages))
            elif tensor.is_cpu:
                self._made_bytes += storage.nbytes()
            if not tensor.is_cpu:
                recording.device = tensor.device
            # Either kind of reference keeps another storage from taking its identity.
            is_needed = tensor.is_cpu or not is_new
            recording.storages.append(storage if is_needed else StorageWeakRef(storage))
        geometry = (tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))
        return Place(self._numbers[storage._cdata], tensor.dtype, *geometry)

    def draw(self, sampler: Sampler, device: torch.device) -> Tensor:
        self.is_paused = True
        tensor = draws.sample(sampler, device).clone()
        self.is_paused = False
        self.recording.draws.append((self.place(tensor, is_new=True), sampler))
        return tensor

    def run_opaque(self, call: opaque.Opaque, inputs: list[Tensor]) -> list[Tensor]:
        with _disable_current_modes(), _pop_mode_temporarily():
            results = [x.detach().clone() for x in call.run(inputs)]
            if not self.recording.obstacle:
                places, made = (
                    map(self.place, inputs),
                    (self.place(x, is_new=True) for x in results),
                )
                operation = Operation(call, [*places], {}, [*made], frozenset(), False)
                self.recording.operations.append(operation)
        return results

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, noted = kwargs or {}, None
        if not (self.is_paused or self.recording.obstacle):
            with self._refusing_on_error(func):
                noted = self._note_call(func, args, kwargs)
        result = func(*args, **kwargs)
        if noted:
            with self._refusing_on_error(func):
                self._note_result(func, noted, result)
        return result

    @contextmanager
    def _refusing_on_error(self, func: Any) -> Iterator[None]:
        """Turns an error in recording into an obstacle, so that the call is not left half done."""
        try:
            yield
        except Exception as error:
            self.refuse(f"{func} could not be recorded: {error!r}")

    def _note_call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Returns the arguments with a `Place` for each tensor, or None to skip the operation."""
        if func.overloadpacket is aten.set_ and not (args[0].is_cpu or args[0].numel()):
            return None  # cuDNN's LSTM makes a view in this way; no kernel runs
        if obstacle := _obstacle(func, args):
            self.refuse(obstacle)
            return None
        if func is aten.lift_fresh.default:
            value = bytes(args[0].cpu().flatten().view(torch.uint8))
            self.recording.constants[self.place(args[0], is_new=True).storage] = value
            return None
        return map_leaves(self.place, (args, kwargs), Tensor)

    def _note_result(self, func: Any, noted: Any, result: Any) -> None:
        (places, named), recording, known = noted, self.recording, len(self.recording.storages)
        made = map_leaves(lambda tensor: self.place(tensor, is_new=True), result, Tensor)
        is_view = len(recording.storages) == known
        writes = frozenset(place.storage for place in _written(func, places, named))
        if not is_view or (writes and torch.Tag.inplace_view not in func.tags):
            made = None if is_view else made
            operation = Operation(func, places, named, made, writes, torch.is_grad_enabled())
            recording.operations.append(operation)
        if self._made_bytes > _MOST_CPU_BYTES:
            self.refuse("its tensors are so large that it would gain nothing")


class _ReadWatcher(TorchFunctionMode):
    """Notices reads such as `Tensor.numpy`, which dispatch no operation for the recorder to see."""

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


def _written(func: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[Place]:
    arguments = func._schema.arguments
    given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    for argument in arguments:
        # Batch normalization updates its statistics, though its schema does not say so.
        is_statistic = argument.name.startswith("running_") and given.get("training")
        if is_statistic or (argument.alias_info and argument.alias_info.is_write):
            yield from (x for x in leaves(given.get(argument.name)) if isinstance(x, Place))


def _python_state(owner: object, skips_own_code: bool) -> dict[str, Any]:
    """Returns the owner's and its modules' attributes, and the states of the global generators."""
    holders: list[Any] = [owner]
    for value in vars(owner).values():
        holders += value.modules() if isinstance(value, nn.Module) else []
    if skips_own_code:
        own = {id(part) for x in holders if getattr(x, "is_opaque", False) for part in x.modules()}
        holders = [holder for holder in holders if id(holder) not in own]
    state: dict[str, Any] = {}
    for number, holder in enumerate(holders):
        buffers = holder._buffers if isinstance(holder, nn.Module) else {}
        for name, value in [*vars(holder).items(), *buffers.items()]:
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
