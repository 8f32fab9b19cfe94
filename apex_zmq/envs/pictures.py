"""Pictures of the first of several environments, as [height, width, 3] bytes."""

import numpy as np

from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.errors import ConfigError
from apex_zmq.experience.rows import Step
from apex_zmq.spaces.observations import Composite, images_of


def expect_pictures(envs: Environments) -> None:
    if not _draws_itself(envs) and not images_of(envs.spaces.observation):
        raise ConfigError(
            'this environment gives no pictures: it needs "rgb_array" in metadata["render_modes"] '
            "and a render() for it, or an image in its observation"
        )


def rendered(envs: Environments, step: Step) -> np.ndarray:
    """Returns the picture that the environment renders, or else the image that it observes."""
    if envs.first and _draws_itself(envs):
        return np.asarray(envs.first.render(), np.uint8)[..., :3]
    return observed(envs, step)


def observed(envs: Environments, step: Step) -> np.ndarray:
    """Returns the observation's first image. Unless it holds bytes, it is rescaled to 0..255."""
    space, row = envs.spaces.observation, step.observation[0]
    part = images_of(space)[0]
    if isinstance(space, Composite):
        row = row[space.spans[space.parts.index(part)]].view(part.leaf.stored.dtype)
    image = row.reshape(part.leaf.stored.shape).astype(np.float32)
    if not part.leaf.is_bytes:
        image = 255 * (image - image.min()) / (np.ptp(image) or 1)
    image = image if image.shape[2] == 3 else image.mean(axis=2, keepdims=True).repeat(3, axis=2)
    return image.astype(np.uint8)


def _draws_itself(envs: Environments) -> bool:
    return getattr(envs.first, "render_mode", None) == "rgb_array"  # a game may have none
