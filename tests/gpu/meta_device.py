"""Torch's `meta` device as a GPU. It computes nothing, but shows where each tensor would be."""

import contextlib
import threading
from unittest.mock import Mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
aten = torch.ops.aten


class DeviceFault(AssertionError):
    """On a GPU this operation would fail, or would make the CPU wait."""


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if func is aten._to_copy.default and kwargs.get("device") not in (None, args[0].device):
            if not kwargs.get("non_blocking"):
                raise DeviceFault(f"a blocking copy to {kwargs['device']}")
            if args[0].is_meta:  # it has no values to copy
                return torch.ones(args[0].shape, dtype=args[0].dtype)
        elif func is aten.copy_.default and args[0].is_meta and args[1].is_cpu:
            if args[2:] != (True,):
                raise DeviceFault("a blocking copy to meta")
        elif any(x.is_meta for x in tensors):
            if func is aten._local_scalar_dense.default:
                raise DeviceFault("a value is read from the device")
            if any(x.is_cpu and x.ndim for x in tensors):
                raise DeviceFault(f"{func} mixes a CPU tensor with the device's")
            if func is aten.add.out:
                return kwargs["out"]  # a GPU takes a CPU's scalar here, and this device does not
            if func.overloadpacket in (aten._fused_adam_, aten._fused_adamw_):
                return None  # these work in place, and have no kernel for this device
        return func(*args, **kwargs)


class _Constructors(TorchFunctionMode):
    """These copy Python's values to the device without dispatching any operation."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.tensor, torch.Tensor.new_tensor) and result.is_meta:
            raise DeviceFault("a blocking copy to meta")
        return result


@contextlib.contextmanager
def refusing_faults():
    with _Constructors(), _Operations():
        yield


class FakeCuda:
    """Replaces the calls that need a driver, and notes which device each would have touched."""

    def __init__(self, monkeypatch):
        self.touched = set()
        self._thread = threading.local()
        self.event, empty = Mock(spec=["record", "synchronize"]), torch.empty

        def maybe_pinned(*args, pin_memory=False, **kwargs):
            return self._touch(empty(*args, **kwargs)) if pin_memory else empty(*args, **kwargs)

        for owner, name, replacement in [
            (torch.cuda, "set_device", lambda device: setattr(self._thread, "device", device)),
            (torch.cuda, "get_device_capability", lambda device=None: self._touch((9, 0), device)),
            (torch.cuda, "mem_get_info", lambda device: self._touch((2**33, 2**33), device)),
            (torch.cuda, "current_stream", lambda device=None: self._touch(None, device)),
            (torch.cuda, "Event", lambda **_: self.event),
            (torch, "empty", maybe_pinned),
        ]:
            monkeypatch.setattr(owner, name, replacement)
        # The meta device has no autocast, which would give the weights the type of the input.
        autocast, conv2d = torch.autocast, torch.nn.functional.conv2d
        monkeypatch.setattr(
            torch.nn.functional,
            "conv2d",
            lambda x, weight, bias, *rest: conv2d(x, weight.to(x.dtype), bias.to(x.dtype), *rest),
        )
        monkeypatch.setattr(
            torch,
            "autocast",
            lambda kind, *args, **kwargs: (
                self._touch(contextlib.nullcontext())
                if kind == "meta"
                else autocast(kind, *args, **kwargs)
            ),
        )

    def _touch(self, result, device=None):
        """As in CUDA, the current device belongs to the thread, and starts as GPU 0."""
        self.touched.add(device or getattr(self._thread, "device", "GPU 0"))
        return result
