"""Ways to explore, as pure functions."""

import numpy as np
import torch
from torch import Tensor

from apex_zmq.networks.noise import Noise

# Noises that last about 1, 4, 16, 64 and 256 steps. Their sum has a spectrum close to 1/f.
PINK_SOURCES = 5
_LONGEST_REPEAT = 100
_MEAN_REPEAT = sum(1 / k for k in range(1, _LONGEST_REPEAT + 1))


def epsilon_greedy(
    best: Tensor, allowed: Tensor | None, actions: int, epsilon: Tensor, rng: Noise
) -> tuple[Tensor, Tensor]:
    """Returns [E] actions that are random with probability epsilon, and which of them are."""
    explores = rng.uniform(len(best)) < epsilon
    if allowed is None:
        return torch.where(explores, rng.integers(actions, len(best)), best), explores
    return torch.where(explores, (rng.uniform(*allowed.shape) + allowed).argmax(1), best), explores


def repeat_random_actions(
    action: Tensor, explores: Tensor, allowed: Tensor | None, memory: Tensor, rng: Noise
) -> tuple[Tensor, Tensor]:
    """Temporally extended epsilon-greedy (Dabney et al., 2021). Returns actions and memory.

    A random action is taken n times, with P(n >= k) = 1/k, or until it is masked. `memory` is
    [E, 2]: the repeats that are left, and their action.
    """
    left, held = memory[:, 0], memory[:, 1].long()
    repeats = left > 0
    if allowed is not None:
        repeats = repeats & allowed.gather(1, held[:, None])[:, 0]
    length = rng.uniform(len(action)).clamp(min=1 / _LONGEST_REPEAT).reciprocal().floor()
    action = torch.where(repeats, held, action)
    left = torch.where(repeats, left, length * explores) - 1
    return action, torch.stack([left, action.float()], dim=1)


def chance_of_a_repeat(epsilon: np.ndarray) -> np.ndarray:
    """Returns how likely a run of random actions must start for a share epsilon to be random."""
    return epsilon / (epsilon + (1 - epsilon) * _MEAN_REPEAT)


def action_noise(memory: Tensor, size: int, rng: Noise) -> tuple[Tensor, Tensor]:
    """Returns [E, size] noise with a deviation of 1, and the memory for the next step.

    Without a memory it is white. With one of [E, PINK_SOURCES * size] it is pink (Eberhard et al.,
    2023), made as a sum of first-order autoregressive processes.
    """
    if not memory.shape[1]:
        return rng.normal(len(memory), size), memory
    kept = 1 - 0.25 ** torch.arange(PINK_SOURCES, device=memory.device)[:, None]
    sources = memory.unflatten(1, (PINK_SOURCES, size))
    fresh = rng.normal(*sources.shape)
    sources = torch.where(sources == 0, fresh, kept * sources + (1 - kept**2).sqrt() * fresh)
    return sources.sum(1) / PINK_SOURCES**0.5, sources.flatten(1)


def held_noise(memory: Tensor, longest: Tensor, rng: Noise) -> tuple[Tensor, Tensor]:
    """Returns [E, D] standard normal noise, and the memory for the next step.

    A draw is held for n steps, with P(n >= k) = 1/k up to `longest`. `memory` is [E, 1 + D]: the
    steps that are left, and their noise.
    """
    count, size = len(memory), memory.shape[1] - 1
    length = rng.uniform(count, 1).reciprocal().minimum(longest).floor()
    held = torch.where(memory[:, :1] > 0, memory, torch.cat([length, rng.normal(count, size)], 1))
    return held[:, 1:], torch.cat([held[:, :1] - 1, held[:, 1:]], dim=1)
