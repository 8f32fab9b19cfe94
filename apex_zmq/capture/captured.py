"""Decides whether a function runs eagerly or as a replay of its recorded operations."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from apex_zmq.capture.cuda_graph import CudaGraph
from apex_zmq.capture.nests import leaves, map_leaves
from apex_zmq.capture.recording import Recording, record
from apex_zmq.capture.tape import Tape

log = logging.getLogger(__name__)

_EAGER_CALLS = 2  # in which a function may still set itself up
_CHECK_EVERY_CALLS = 4096


class Captured:
    """Calls a function of nested tensors. Its results last only until the next call.

    For each shape of its inputs, the function first runs eagerly and is then recorded twice. If
    both calls made the same operations, later ones replay them. The recording is checked again now
    and then. All this goes by the number of calls, so a seed repeats.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        owner: object,
        name: str,
        *,
        enabled: bool,
        copies_inputs: bool = True,
    ) -> None:
        """`owner` is the object whose attributes the function uses. `name` is for the log.

        Without `copies_inputs`, inputs of one shape must always be the same tensors.
        """
        self.path = "eager"  # or `tape` or `cuda graph`, once it is replayed
        self._function, self._owner, self._name = function, owner, name
        self._is_enabled, self._copies_inputs = enabled, copies_inputs
        self._variants: dict[tuple[Any, ...], _Variant] = {}

    def __call__(self, *inputs: Any) -> Any:
        if not self._is_enabled:
            return self._function(*inputs)
        given = leaves(inputs)
        key = tuple([x.shape if isinstance(x, Tensor) else x for x in given])
        variant = self._variants.get(key)
        if variant is None:
            variant = self._variants[key] = _Variant(inputs, self._copies_inputs)
        variant.calls += 1
        if variant.calls <= _EAGER_CALLS:
            return self._function(*inputs)
        if variant.buffers:
            torch._foreach_copy_(variant.buffers, [x for x in given if isinstance(x, Tensor)])
        if variant.replayer is not None and variant.calls % _CHECK_EVERY_CALLS:
            with np.errstate(all="ignore"):
                return variant.replayer.replay()
        return self._record(variant)

    def _record(self, variant: "_Variant") -> Any:
        result, recording = record(self._function, variant.inputs, self._owner)
        earlier = variant.recording
        if not recording.obstacle and earlier and not earlier.same_as(recording):
            recording.obstacle = "its operations differ from one call to the next"
        if recording.obstacle:
            log.info("%s runs eagerly, since %s", self._name, recording.obstacle)
            self._is_enabled, self.path = False, "eager"
            self._variants.clear()
        elif earlier is None:
            variant.recording = recording
        elif variant.replayer is None:
            on_cpu = all(storage.device.type == "cpu" for storage in earlier.storages)
            path = "tape" if on_cpu else "cuda graph"
            replayer = (
                Tape(earlier) if on_cpu else CudaGraph(self._function, variant.inputs, earlier)
            )
            if path != self.path:
                log.info("%s runs as a %s of %d operations", self._name, path, len(replayer))
            variant.replayer, self.path = replayer, path
        return result


class _Variant:
    """The state for one shape of the inputs."""

    def __init__(self, inputs: Any, copies_inputs: bool) -> None:
        self.calls = 0
        self.inputs = map_leaves(lambda x: x.detach().clone(), inputs) if copies_inputs else inputs
        self.buffers = [x for x in leaves(self.inputs) if isinstance(x, Tensor) and copies_inputs]
        self.recording: Recording | None = None
        self.replayer: Tape | CudaGraph | None = None
