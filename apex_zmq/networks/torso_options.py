"""The options of the built-in torsos, and the choice of a torso that fits the observations."""

from typing import Annotated

from pydantic import Field

from apex_zmq.config.schema import IMAGE_TORSOS, RESNETS, Config, NetworkSettings
from apex_zmq.config.section import Count, Positive, Section
from apex_zmq.config.validate import validate
from apex_zmq.errors import ConfigError
from apex_zmq.networks.convolutions import NATURE_CONVOLUTIONS, least_side, padding_for
from apex_zmq.spaces.observations import ObservationSpace, images_of, indices_without, parts_of

_KEY = "network.torso_kwargs"


class TorsoOptions(Section):
    """What a built-in torso takes as `network.torso_kwargs`."""

    zero_byte: Annotated[int, Field(ge=0, le=255)] = 128
    """Bytes are scaled as (x - zero_byte) / 64. The brightness of a plain background is best."""
    padding: bool = False
    """Images are padded at the bottom and the right, so that the convolutions' strides skip no
    pixel. It is on where the default convolutions need it."""
    motion_gain: Positive | None = None
    """The first convolution sees the newest frame, and the changes between frames times this."""
    subtract_background: bool = False
    """Images lose their background, which is the median of the first batch."""
    cosines: Count | None = None
    """Each channel of the last convolution is pooled into so many cosine waves on each axis."""


def options_of(network: NetworkSettings) -> TorsoOptions:
    return validate(TorsoOptions, {} if network.is_own else network.torso_kwargs, f"{_KEY}.")


def fit_torso(config: Config, space: ObservationSpace, frame_stack: int) -> NetworkSettings:
    """Returns the network's settings with the defaults that the observations decide."""
    network, shapes = config.network, [image.leaf.stored.shape[:2] for image in images_of(space)]
    largest = max(map(min, shapes), default=0)
    if shapes and (network.convolutions or largest >= least_side(NATURE_CONVOLUTIONS)):
        network = network.with_defaults(torso="nature")
    torso, options = network.torso, options_of(network)
    _refuse_unused(network, options, frame_stack)
    _expect_critic_parts(network.critic_only, space)
    if network.is_own:
        return network.with_defaults(hidden=())
    if torso != "mlp" and not shapes:
        raise ConfigError(f"network.torso: {torso} needs images, not {space.kind} observations")
    if torso in RESNETS:
        network = network.with_defaults(hidden=(256,))
    if torso == "nature":
        if not network.convolutions:
            sides = (side for shape in shapes for side in shape)
            skips_pixels = any(padding_for(side, NATURE_CONVOLUTIONS) for side in sides)
            options = options.with_defaults(padding=skips_pixels)
        network = network.with_defaults(convolutions=NATURE_CONVOLUTIONS, hidden=(512,))
        if largest < (least := least_side(network.convolutions)):
            raise ConfigError(
                "network.convolutions: the images are too small for these layers, which need "
                f"{least}x{least}"
            )
    return network.model_copy(update={"torso_kwargs": options.model_dump(exclude_defaults=True)})


def _refuse_unused(network: NetworkSettings, options: TorsoOptions, frame_stack: int) -> None:
    torso = network.torso
    for key, value in (
        ("network.convolutions", network.convolutions),
        (f"{_KEY}.padding", options.padding),
    ):
        if value and torso != "nature":
            raise ConfigError(f"{key}: only for the nature torso, and this is {torso}")
    for name in ("subtract_background", "cosines"):
        if getattr(options, name) and torso not in IMAGE_TORSOS:
            raise ConfigError(f"{_KEY}.{name}: only for nature or resnet, and the torso is {torso}")
    if options.motion_gain and (frame_stack < 2 or torso not in IMAGE_TORSOS):
        raise ConfigError(
            f"{_KEY}.motion_gain: needs the nature or resnet torso, and env.frame_stack above 1"
        )


def _expect_critic_parts(names: tuple[str, ...], space: ObservationSpace) -> None:
    parts = parts_of(space)
    for name in names:
        if len(indices_without(space, [name])) == len(parts) or not name:
            known = ", ".join(part.name for part in parts) or "none, since it is not nested"
            raise ConfigError(
                f"network.critic_only: the observation has no part {name}; it has {known}"
            )
    seen, mask = indices_without(space, names), getattr(space, "mask", None)
    if mask is not None and mask not in seen:
        raise ConfigError("network.critic_only: the policy needs the action mask")
    if not {*seen} - {mask}:
        raise ConfigError("network.critic_only: the policy would see nothing")
