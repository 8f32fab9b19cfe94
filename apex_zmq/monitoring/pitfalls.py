"""Finds settings that are valid but would train badly. `check` and `train` warn of them."""

from collections.abc import Iterator

import numpy as np
import torch

from apex_zmq.networks.torso_options import options_of
from apex_zmq.networks.torsos import Torso
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import keeping_global_generators
from apex_zmq.self_play.commands import game_pitfalls
from apex_zmq.spaces.observations import Composite, parts_of


def find_pitfalls(resolved: ResolvedConfig) -> list[str]:
    with keeping_global_generators():
        return [
            *_blind_spots(resolved),
            *resolved.measured.stateful_wrappers,
            *game_pitfalls(resolved),
        ]


def _blind_spots(resolved: ResolvedConfig) -> Iterator[str]:
    """Warns of an image's rows and columns that no output of the network's encoder depends on."""
    space, settings = resolved.spaces.observation.as_floats().unscaled(), resolved.config.network
    if all(part.leaf.kind != "image" for part in parts_of(space)) or settings.torso == "mlp":
        return
    stack, (*sides, channels) = resolved.config.env.frame_stack, space.stored.shape
    inputs = torch.rand(16, *sides, stack * channels).requires_grad_()
    kwargs = settings.torso_kwargs | ({} if settings.is_own else {"subtract_background": False})
    torso = Torso(settings.model_copy(update={"hidden": (), "torso_kwargs": kwargs}), space, stack)
    features = torso.eval()(inputs)
    if not features.requires_grad:
        return
    (gradient,) = torch.autograd.grad(
        (features * torch.randn_like(features)).sum(), inputs, materialize_grads=True
    )
    is_seen = (gradient != 0).any(0).unflatten(-1, (stack, channels)).any(-2)
    for index, part in enumerate(parts_of(space)):
        own = is_seen[space.spans[index]] if isinstance(space, Composite) else is_seen
        if part.leaf.kind != "image" or not own.any():  # a frozen encoder may pass no gradient
            continue
        pixels = own.reshape(part.leaf.stored.shape).any(-1).numpy()
        missed = {"rows": np.flatnonzero(~pixels.any(1)), "columns": np.flatnonzero(~pixels.any(0))}
        if found := [f"{axis} {_ranges(places)}" for axis, places in missed.items() if len(places)]:
            pad = "" if options_of(settings).padding else "set network.torso_kwargs.padding, or "
            advice = f"; {pad}use strides that fit" if settings.torso == "nature" else ""
            yield f"the torso never sees {' or '.join(found)} of {part.name or 'the image'}{advice}"


def _ranges(places: np.ndarray) -> str:
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts[:4]) + (" and more" if len(texts) > 4 else "")
