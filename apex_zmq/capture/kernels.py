"""Finds the cheapest way to call one recorded operation from Python.

A call of `torch.add` costs half as much as one through `torch.ops`, and `np.add` a quarter of that
again. Each way is tried on the recorded values, and is taken only if it gives the same bits.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from apex_zmq.capture import opaque
from apex_zmq.capture.recording import Operation, Place
from apex_zmq.nests import leaves, map_leaves

Call = Callable[[], Any]
Lookup = Callable[[Place], Tensor]

_MOST_NUMPY_ELEMENTS = 2048
# The results of these are exact or correctly rounded, so both libraries agree on every input.
_NUMPY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    "lt": np.less,
    "gt": np.greater,
    "le": np.less_equal,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_ARITHMETIC = ("add", "sub", "mul", "div")
_UNINITIALIZED = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


def bind(operation: Operation, recorded: Lookup, planned: Lookup) -> Call:
    """Returns the cheapest call that repeats the operation.

    `recorded` gives the tensors of the recording, on which each way is tried. `planned` gives the
    preallocated buffers, on which the returned call works.
    """
    function, *call = operation[:4]
    if isinstance(function, opaque.Opaque):
        inputs, _, outputs = map_leaves(planned, call, Place)
        return opaque.bind(function, inputs, outputs)
    if function.overloadpacket.__name__ in _UNINITIALIZED:
        return lambda: None
    if not operation.is_random and not (operation.writes and operation.result is not None):
        expected = _outcome(_through_dispatcher, operation, recorded)
        for way in _ways(operation):
            if expected is not None and _outcome(way, operation, recorded) == expected:
                return way(operation, *map_leaves(planned, call, Place))
    return _through_dispatcher(operation, *map_leaves(planned, call, Place))


def _outcome(way: Callable[..., Call], operation: Operation, recorded: Lookup) -> Any:
    """Calls the operation in one `way`, on copies. Returns the bytes written, or None on error."""
    changed = operation.writes | {x.storage for x in leaves(operation.result) if x is not None}
    copies: dict[int, torch.UntypedStorage] = {}
    outputs: dict[Place, Tensor] = {}

    def scratch(place: Place) -> Tensor:
        if place.storage not in changed:
            return recorded(place)
        if place.storage not in copies:
            storage = copies[place.storage] = recorded(place).untyped_storage().clone()
            if place.storage not in operation.writes:
                storage.fill_(1)
        return outputs.setdefault(place, place.view_of(copies[place.storage]))

    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="ignore"):
            way(operation, *map_leaves(scratch, operation[1:4], Place))()
    except (RuntimeError, TypeError, ValueError, IndexError, Warning):
        return None
    if any(x.shape != place.shape or x.stride() != place.strides for place, x in outputs.items()):
        return None
    flat = (x.clone(memory_format=torch.contiguous_format).view(-1) for x in outputs.values())
    return [x.view(torch.uint8).numpy().tobytes() for x in flat]


def _ways(operation: Operation) -> Iterator[Callable[..., Call]]:
    """Yields the ways in which the operation might be called, the cheapest first."""
    name, result = operation.function.overloadpacket.__name__, operation.result
    places = [x for x in operation.args if isinstance(x, Place)]
    is_small = isinstance(result, Place) and np.prod(result.shape) <= _MOST_NUMPY_ELEMENTS
    is_plain = all(x.dtype == torch.float32 for x in places) and not operation.kwargs
    if name in _NUMPY and is_small and is_plain and len(operation.args) == _NUMPY[name].nin:
        yield _with_numpy
    if name in ("_to_copy", "clone"):
        yield lambda operation, args, kwargs, result: partial(result.copy_, args[0])
    if name in ("new_zeros", "zeros_like", "zeros"):
        yield lambda operation, args, kwargs, result: result.zero_
    yield _with_torch
    if isinstance(result, Place):
        yield _with_torch_and_a_copy


def _with_numpy(operation: Operation, args: Any, _: Any, result: Tensor) -> Call:
    arrays = [x.numpy() if isinstance(x, Tensor) else np.array(x, np.float32) for x in args]
    return partial(_NUMPY[operation.function.overloadpacket.__name__], *arrays, result.numpy())


def _with_torch(operation: Operation, args: Any, kwargs: Any, result: Any) -> Call:
    name = (packet := operation.function.overloadpacket).__name__
    function = _python_function(name)
    if name.rstrip("_") in _ARITHMETIC and all(map(_is_float32_or_number, args)):
        args = [torch.as_tensor(x, dtype=torch.float32) for x in args]  # once, not at each call
    if result is None:
        return partial(function, *args, **kwargs)
    if name.endswith("_backward"):  # it has no Python function
        overload = getattr(packet, "grad_input", None) or getattr(packet, "out", None)
        if overload is not None:
            last = overload._schema.arguments[-1].name
            return partial(overload._op, *args, **kwargs, **{last: result})
    if name == "relu":
        return partial(torch.clamp_min, *args, 0, out=result)
    kwargs = {k: v for k, v in kwargs.items() if k not in ("pin_memory", "memory_format")}
    return partial(function, *args, **kwargs, out=result)


def _with_torch_and_a_copy(operation: Operation, args: Any, kwargs: Any, result: Tensor) -> Call:
    """Calls a function of torch that takes no `out`, and copies what it returns into `result`."""
    call = partial(_python_function(operation.function.overloadpacket.__name__), *args, **kwargs)
    return lambda: result.copy_(call())


def _python_function(name: str) -> Any:
    owners = (torch._C._VariableFunctions, torch._C._nn, Tensor)
    return next((getattr(owner, name) for owner in owners if hasattr(owner, name)), None)


def _is_float32_or_number(value: Any) -> bool:
    return value.dtype == torch.float32 if isinstance(value, Tensor) else True


def _through_dispatcher(operation: Operation, args: Any, kwargs: Any, result: Any) -> Call:
    function, results = operation.function, leaves(result)

    def call() -> None:
        torch._C._set_grad_enabled(operation.is_grad_enabled)
        made = function(*args, **kwargs)
        torch._C._set_grad_enabled(False)
        for buffer, value in zip(results, leaves(made), strict=False):
            if buffer is not None:
                buffer.copy_(value)

    return call
