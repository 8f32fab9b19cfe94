"""Unpacks Dict and Tuple observations, whose parts are stored together in one flat tensor."""

import torch
from torch import Tensor

from apex_zmq.spaces.observations import Composite, ObservationSpace


def split(observation: Tensor, space: ObservationSpace) -> list[Tensor]:
    """Returns each part of [B, ...] stacked observations, stacked as it would be on its own."""
    if not isinstance(space, Composite):
        return [observation]
    rows, parts = observation.unflatten(-1, (-1, space.stored.shape[0])), []
    for index, part in enumerate(space.parts):
        history = _part(rows, space, index).unflatten(-1, part.leaf.stored.shape)
        parts.append(torch.cat(history.unbind(1), dim=-1))
    return parts


def allowed(observation: Tensor, space: ObservationSpace) -> Tensor | None:
    """Returns the [..., choices] boolean action mask of stacked observations, or None without one.

    A mask that allows no action, as at an episode's end, allows all, so that a bootstrap is finite.
    """
    if not isinstance(space, Composite) or space.mask is None:
        return None
    mask = _part(observation[..., -space.stored.shape[0] :], space, space.mask) != 0
    if space.mask_factors:  # a combination is allowed if each of its parts is
        mask, *parts = mask.split(list(space.mask_factors), -1)
        for part in parts:
            mask = (mask[..., :, None] & part[..., None, :]).flatten(-2)
    return mask | ~mask.any(-1, keepdim=True)


def as_floats(observation: Tensor, space: ObservationSpace) -> Tensor:
    """Converts every part of packed, stacked observations to float32, and packs them again."""
    if not isinstance(space, Composite) or space.dtype == "float32":
        return observation
    rows = observation.unflatten(-1, (-1, space.stored.shape[0]))
    parts = [_part(rows, space, index).float() for index in range(len(space.parts))]
    return torch.cat(parts, dim=-1).flatten(-2)


def _part(rows: Tensor, space: Composite, index: int) -> Tensor:
    flat = rows[..., space.spans[index]]
    if space.dtype == "uint8" and space.parts[index].leaf.stored.dtype == "float32":
        return flat.clone(memory_format=torch.contiguous_format).view(torch.float32)  # aligned
    return flat
