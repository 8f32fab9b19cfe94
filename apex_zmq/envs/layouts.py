"""Decides which axes of an observation are its height, width and channels, if it is an image."""

import logging
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.config.schema import EnvSettings, Layout, NetworkSettings
from apex_zmq.errors import ConfigError

log = logging.getLogger(__name__)

Path = tuple[str | int, ...]  # the keys and positions that lead to a part of an observation


def leaves(space: gym.Space[Any], path: Path = ()) -> Iterator[tuple[Path, gym.Space[Any]]]:
    """Yields the spaces that have no others in them. No order of a Dict's keys matters."""
    if isinstance(space, gym.spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from leaves(space[key], (*path, key))
    elif isinstance(space, gym.spaces.Tuple):
        for position, inner in enumerate(space.spaces):
            yield from leaves(inner, (*path, position))
    else:
        yield path, space


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def holds_bytes(box: gym.spaces.Box) -> bool:
    return bool((box.low == 0).all() and (box.high == 255).all())


def layout_of(settings: EnvSettings, path: Path, box: gym.spaces.Box) -> Layout:
    """Returns the layout of one part of the observation.

    A part that `env.layout` leaves out is read as version 1 of the config read it.
    """
    shape, given = box.shape, _given(settings, path)
    if len(shape) < 2:
        return "vector"
    if given and given != "vector" and len(given) != len(shape):
        raise ConfigError(f"env.layout: {given} does not fit an observation of the shape {shape}")
    if given or len(shape) > 3:
        return given or "vector"
    return "HW" if len(shape) == 2 else "CHW" if shape[0] < shape[2] else "HWC"


def with_guesses(
    settings: EnvSettings, space: gym.Space[Any], network: NetworkSettings
) -> EnvSettings:
    """Returns the settings with a layout for each part that has several axes."""
    boxes = {
        path: box
        for path, box in leaves(space)
        if isinstance(box, gym.spaces.Box) and len(box.shape) > 1
    }
    names = [name_of(path) for path in boxes]
    for name in settings.layout if isinstance(settings.layout, dict) else ():
        if name not in names:
            parts = ", ".join(filter(None, names)) or "none that has a name"
            raise ConfigError(f"env.layout.{name}: no such part has several axes; it has {parts}")
    if settings.layout and not boxes:
        raise ConfigError(f"env.layout: no part of {settings.id}'s observation has several axes")
    found = {name_of(p): _given(settings, p) or _guess(box, network) for p, box in boxes.items()}
    if not settings.layout and any(layout.startswith("T") for layout in found.values()):
        log.info("the observation is a stack of frames; env.frame_stack would store each only once")
    if isinstance(settings.layout, str):
        return settings
    return settings.model_copy(update={"layout": found.get("", found or None)})


def _given(settings: EnvSettings, path: Path) -> Layout | None:
    layout = settings.layout
    return layout.get(name_of(path)) if isinstance(layout, dict) else layout


def _guess(box: gym.spaces.Box, network: NetworkSettings) -> Layout:
    shape, is_own = box.shape, ":" in network.torso
    has_pixels = holds_bytes(box) or box.dtype in (np.uint8, np.bool_)
    has_shades = bool((box.low == 0).all() and (box.high == 1).all())
    if len(shape) == 2:
        wants_pictures = network.torso != "mlp" or network.convolutions
        is_picture = has_pixels or wants_pictures or (has_shades and shape[0] == shape[1])
        return "HW" if is_picture else "vector"
    if len(shape) == 3:
        return "CHW" if _has_channels_first(shape) else "HWC"
    if len(shape) == 4 and (has_pixels or has_shades) and not is_own:
        return "TCHW" if _has_channels_first(shape[1:]) else "THWC"
    return "vector"


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """Guesses the channel axis.

    Two equal sides are the image's; otherwise channels are the fewest.
    """
    first, middle, last = shape
    if (first == middle) != (middle == last):
        return middle == last
    return first < last
