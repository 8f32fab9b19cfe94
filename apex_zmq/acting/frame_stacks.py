"""Each environment's latest observations, kept on the device that acts on them."""

import numpy as np
import torch
from torch import Tensor

from apex_zmq.experience.layout import Column
from apex_zmq.experience.rows import FIRST, Step
from apex_zmq.networks.stacking import join
from apex_zmq.system.host_memory import host_memory


class FrameStacks:
    """Each environment has a small ring of frames, so only the newest one is copied at a step.

    A stack is given by its frames' indices in the rings, called places, oldest first. An episode's
    first frame fills a whole stack.
    """

    def __init__(self, envs: int, stack: int, frame: Column, device: torch.device) -> None:
        self._stack = stack
        dtype = getattr(torch, frame.dtype)
        self._frames = torch.zeros(envs * stack, *frame.shape, dtype=dtype, device=device)
        self._places = np.arange(envs * stack).reshape(envs, stack)
        self._host = host_memory(device)
        self._array = self._frames.numpy() if device.type == "cpu" else None

    def add(self, step: Step, places: np.ndarray, *, remember: bool) -> None:
        """Stores the step's observations, and writes the [N, stack] places of their stacks."""
        if self._stack == 1:
            self._store(slice(len(places)), step.observation)
            return
        earlier = self._places[step.envs]
        newest = step.envs * self._stack + (earlier[:, -1] + 1) % self._stack
        places[:, :-1], places[:, -1] = earlier[:, 1:], newest
        np.copyto(places, newest[:, None], where=(step.flags & FIRST)[:, None] != 0)
        self._store(newest, step.observation)
        if remember:
            self._places[step.envs] = places

    def stacked(self, places: Tensor) -> Tensor:
        """Gathers the frames at [N, stack] places into N stacked observations for a network."""
        if self._stack == 1:
            return self._frames[: len(places)]
        return join(self._frames.index_select(0, places.flatten()).unflatten(0, places.shape))

    def _store(self, places: np.ndarray | slice, observation: np.ndarray) -> None:
        if self._array is not None:
            self._array[places] = observation
        elif isinstance(places, slice):
            self._frames[places].copy_(self._host.tensor(observation), non_blocking=True)
        else:
            given = (self._host.tensor(array) for array in (places, observation))
            at, frames = (x.to(self._frames.device, non_blocking=True) for x in given)
            self._frames.index_copy_(0, at, frames)
