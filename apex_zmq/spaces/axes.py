"""Decides which axes of an observation are its height, width and channels, if it is an image."""

import logging
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.config.environment import Axes, EnvSettings
from apex_zmq.config.schema import NetworkSettings
from apex_zmq.errors import ConfigError
from apex_zmq.nests import Parts, Path, leaves_with_paths

log = logging.getLogger(__name__)


def inner_spaces(space: gym.Space[Any]) -> Parts | None:
    """Returns the (key, subspace) pairs of a Tuple or a Dict, in key order, or else None."""
    if isinstance(space, gym.spaces.Dict):
        return [(key, space[key]) for key in sorted(space.spaces, key=str)]
    return enumerate(space.spaces) if isinstance(space, gym.spaces.Tuple) else None


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def holds_bytes(box: gym.spaces.Box) -> bool:
    return bool((box.low == 0).all() and (box.high == 255).all())


def axes_of(settings: EnvSettings, path: Path, box: gym.spaces.Box) -> Axes:
    """Returns the axes of one part of the observation, such as HWC.

    If `env.layout` leaves the part out, two or three axes mean an image, as older configs expect.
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
    """Returns the settings, with `env.layout` guessed for each part that has several axes.

    An `env.layout` that is an empty mapping turns the guessing off.
    """
    if settings.layout == {}:
        return settings
    boxes = {
        path: box
        for path, box in leaves_with_paths(space, inner_spaces)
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
    if not settings.layout and any(axes.startswith("T") for axes in found.values()):
        log.info("the observation is a stack of frames; env.frame_stack would store each only once")
    if isinstance(settings.layout, str):
        return settings
    return settings.model_copy(update={"layout": found.get("", found or None)})


def _given(settings: EnvSettings, path: Path) -> Axes | None:
    given = settings.layout
    return given.get(name_of(path)) if isinstance(given, dict) else given


def _guess(box: gym.spaces.Box, network: NetworkSettings) -> Axes:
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
    """Guesses whether the first of three axes holds the channels.

    If two neighbouring axes are equally long, they are the height and the width. Otherwise the
    shorter of the first and the last axis holds the channels.
    """
    first, middle, last = shape
    if (first == middle) != (middle == last):
        return middle == last
    return first < last
