"""The keys that say what a run saves, how it restarts, and where it reports."""

from typing import Annotated

from pydantic import Field

from apex_zmq.config.section import Count, Positive, Section


class CheckpointSettings(Section):
    every_seconds: Positive = 60.0
    """How often the last checkpoint is saved."""
    replay: bool | None = None
    """With null, the replay saves its contents at its end, if the disk has room. With true it
    saves them as often as the checkpoint too, and with false never. Not for a queue."""
    keep_every_steps: Count | None = None
    """The weights are also kept at each multiple of so many steps, for `--checkpoint STEPS`."""


class RestartSettings(Section):
    tries: Count = 5
    """A process or an environment that fails so many times without progress is given up."""
    hung_seconds: Annotated[float, Field(ge=1)] = 120.0
    """An environment or a process that is stuck this long in one step, reset or update is ended
    and started again."""


class WandbSettings(Section):
    project: str | None = None
    """The metrics also go to this Weights & Biases project. Needs the `wandb` extra."""
    entity: str | None = None
    """The project's team; by default your own."""
