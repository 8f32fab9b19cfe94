"""Runs a function eagerly, or replays its torch calls as a CUDA graph or a CPU list, the tape."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from apex_zmq.capture.cuda_graph import CudaGraph
from apex_zmq.capture.proof import prove
from apex_zmq.capture.recording import Recording, record
from apex_zmq.capture.tape import Tape
from apex_zmq.nests import leaves, map_leaves

log = logging.getLogger(__name__)

_EAGER_CALLS = 2  # the first calls, in which a function may still set itself up
_CHECK_EVERY_CALLS = 4096


class Captured:
    """Calls a function of nested tensors. Its results last only until the next call.

    For each shape of its inputs, the function first runs eagerly and is then recorded twice. If the
    recordings are equal, a tape or a graph is built from them. If that agrees with the next eager
    call, it runs in place of all later calls. The recording is checked again now and then, and any
    failure leaves the function eager. None of this depends on timing, so seeded runs repeat.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        owner: object,
        name: str,
        *,
        enabled: bool,
        copies_inputs: bool = True,
        skips_own_code: bool = False,
    ) -> None:
        """Wraps `function`, which uses the attributes of `owner`. `name` is for the log.

        Without `copies_inputs`, inputs of one shape must always be the same tensors. With
        `skips_own_code`, a user's module is not recorded, and a tape calls it in Python.
        """
        self.path = "eager"  # or `tape` or `cuda graph`, once one of those runs
        self._function, self._owner, self._name = function, owner, name
        self._is_enabled, self._copies_inputs = enabled, copies_inputs
        self._skips_own_code = skips_own_code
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
        if variant.is_proven and variant.calls % _CHECK_EVERY_CALLS:
            assert variant.runner is not None
            variant.runner.draw()
            return variant.runner.run()
        try:
            is_new = variant.runner is not None and not variant.is_proven
            return self._prove(variant) if is_new else self._record(variant)
        except torch.OutOfMemoryError:
            variant.runner = None
            self._stay_eager("a graph beside an eager call needs too much memory", logging.WARNING)
        return self._function(*inputs)

    def forget(self) -> None:
        """Drops the recordings. Call it when the function's operations are about to change."""
        self._variants.clear()

    def _record(self, variant: "_Variant") -> Any:
        result, recording = record(
            self._function, variant.inputs, self._owner, skips_own_code=self._skips_own_code
        )
        if recording.obstacle:
            self._stay_eager(recording.obstacle)
        elif (earlier := variant.recording) is None:
            variant.recording = recording
        elif not earlier.same_as(recording):
            self._stay_eager("its operations differ from one call to the next")
        elif variant.runner is None:
            try:
                variant.runner = make_runner(self._function, variant.inputs, earlier)
            except Exception as error:
                self._stay_eager(f"it could not be captured: {error!r}", logging.WARNING)
        return result

    def _prove(self, variant: "_Variant") -> Any:
        runner, recording = variant.runner, variant.recording
        assert runner is not None
        assert recording is not None
        call = functools.partial(self._function, *variant.inputs)
        # The proof would call a user's module twice, and could not undo what that changes.
        if recording.has_opaque_calls:
            result, fault = call(), ""
        else:
            result, fault = prove(call, runner, recording)
        if fault:
            self._stay_eager(fault, logging.WARNING)
            return result
        if runner.path != self.path:
            log.info("%s runs as a %s of %d operations", self._name, runner.path, len(runner))
        variant.is_proven, self.path = True, runner.path
        return result

    def _stay_eager(self, reason: str, level: int = logging.INFO) -> None:
        log.log(level, "%s runs eagerly, since %s", self._name, reason)
        self._is_enabled, self.path = False, "eager"
        self._variants.clear()


def make_runner(
    function: Callable[..., Any], inputs: Any, recording: Recording
) -> Tape | CudaGraph:
    is_on_cpu = recording.device.type == "cpu"
    return Tape(recording) if is_on_cpu else CudaGraph(function, inputs, recording)


class _Variant:
    """The buffers, the recording and the tape or graph for one shape of the inputs."""

    def __init__(self, inputs: Any, copies_inputs: bool) -> None:
        self.calls = 0
        self.inputs = inputs
        self.buffers: list[Tensor] = []
        if copies_inputs:
            self.inputs = map_leaves(lambda x: x.detach().clone(), inputs, Tensor)
            self.buffers = [x for x in leaves(self.inputs) if isinstance(x, Tensor)]
        self.recording: Recording | None = None
        self.runner: Tape | CudaGraph | None = None
        self.is_proven = False
