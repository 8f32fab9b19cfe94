"""Frame stacks, for actors and the learner alike.

A stack joins the latest observations, oldest first, along the last axis. Where an episode is
younger than the stack, its first observation stands in for the missing ones.
"""

import torch
from torch import Tensor

from apex_zmq.experience.rows import FIRST


def join(history: Tensor) -> Tensor:
    """Joins [B, stack, ..., C] frames into [B, ..., stack * C]."""
    return history[:, 0] if history.shape[1] == 1 else torch.cat(history.unbind(1), dim=-1)


def stack_at(observation: Tensor, flags: Tensor, rows: Tensor, stack: int) -> Tensor:
    """Returns the frame stack at time step `rows[b]` of each of the [B, T, ...] observations."""
    return _stacks(observation, flags, rows[:, None], stack)


def stack_from(observation: Tensor, flags: Tensor, stack: int) -> Tensor:
    """Returns the stacks at all time steps from `stack - 1` on, as [B, T - stack + 1, ...]."""
    if stack == 1:
        return observation
    rows = torch.arange(stack - 1, flags.shape[1], device=flags.device).expand(len(flags), -1)
    return _stacks(observation, flags, rows, stack).unflatten(0, rows.shape)


def _stacks(observation: Tensor, flags: Tensor, rows: Tensor, stack: int) -> Tensor:
    """Returns the [B * R, ...] stacks at the [B, R] time steps `rows`."""
    batch, length = flags.shape
    positions = torch.arange(length, device=flags.device)
    picked = rows[..., None]
    if stack > 1:
        episode_start = (positions * ((flags & FIRST) != 0)).cummax(dim=1).values.gather(1, rows)
        picked = torch.maximum(picked + positions[:stack] - (stack - 1), episode_start[..., None])
    picked = picked + length * torch.arange(batch, device=flags.device)[:, None, None]
    history = observation.flatten(0, 1).index_select(0, picked.flatten())
    return join(history.unflatten(0, (-1, stack)))
