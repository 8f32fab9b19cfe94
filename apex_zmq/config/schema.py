"""Every config key but the algorithm's own, which sit beside the algorithm."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

Count = Annotated[int, Field(ge=1, lt=2**63)]
Whole = Annotated[int, Field(ge=0, lt=2**63)]
Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def _holds_switch(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_switch, value))
    return isinstance(value, bool)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        if value is None and isinstance(field.default, Section | dict):
            return {}  # a heading whose keys are all commented out
        if _holds_switch(value) and field.annotation is not bool:
            raise ValueError(f"{str(value).lower()} is no value for this key; it is not a switch")
        return value

    def with_defaults(self, **defaults: Any) -> Self:
        """Fills the keys that the user left out, where the default depends on other settings."""
        unset = {key: value for key, value in defaults.items() if key not in self.model_fields_set}
        return self.model_copy(update=unset)


class EnvSettings(Section):
    id: str
    """A Gymnasium id. `my_module:MyEnv-v0` imports `my_module` first."""
    kwargs: dict[str, JsonValue] = {}
    """Keyword arguments for the environment."""
    frame_stack: Count = 1
    """Observations that the network sees at once; 4 on Atari."""
    sticky_actions: bool = False
    """Atari: each frame repeats the previous action with probability 0.25."""
    life_loss_terminal: bool = False
    """A drop in `info["lives"]` cuts the bootstrap. Scores still cover whole games."""


class AlgorithmSection(Section):
    """Holds the algorithm's keys unread, so that the replay can load a config without torch."""

    model_config = ConfigDict(extra="allow")

    name: str = "apex"


class NetworkSettings(Section):
    torso: Literal["mlp", "nature"] = "mlp"
    """`nature` for images of 36x36 or more."""
    convolutions: tuple[tuple[Count, Count, Count], ...] = ()
    """The `nature` torso's layers, each as channels, kernel size and stride."""
    hidden: tuple[Count, ...] = (128, 128)
    """Widths of the torso's dense layers; 512 after convolutions."""
    head_hidden: tuple[Count, ...] = ()
    """Widths of the dense layers that each output has to itself."""
    recurrent: bool = False
    """An LSTM follows the torso."""
    lstm_size: Count = 128


class ActorSettings(Section):
    count: Count = 1
    """Processes that `train` starts."""
    envs: Count = 16
    """Environments in each process."""
    poll_seconds: Positive = 0.1
    """How often an actor looks for new parameters."""
    chunk_length: Count = 32
    """New rows of each environment in one message."""
    chunk_seconds: Positive = 2.0
    """A chunk that takes longer than this to fill is sent short."""


class ReplaySettings(Section):
    capacity: Count = 100_000
    """Environment steps. A queue holds its actors back at this size, by default one batch."""
    warmup_steps: Whole | None = None
    """Steps before the first update: 5% of the capacity, at most 50,000 and half the run."""
    samples_per_step: Positive | None = 8.0
    """Samples trained for each step after the warm-up. With null neither side waits."""
    alpha: Fraction = 0.6
    """Items are drawn in proportion to priority ** alpha; 0 is uniform."""
    beta: Fraction = 0.4
    """Importance weights are probability ** -beta, over the batch's largest."""


class LearnerSettings(Section):
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU where there is one."""
    batch_size: Count = 128
    """Transitions, or a recurrent network's sequences; for a queue, unrolls."""
    threads: Count | None = None
    """Torch's threads. With null, the cores that the other roles on this host leave."""
    mixed_precision: bool = True
    """Convolutions run in bfloat16 on a GPU that has it."""
    publish_seconds: Annotated[float, Field(ge=0)] = 0.1
    """How often new parameters go to the store."""
    metrics_seconds: Positive = 2.0
    """How often a line of metrics is written."""


class EvaluationSettings(Section):
    episodes: Count = 20
    """Greedy episodes in one evaluation; 5 on Atari."""
    confirm_episodes: Whole = 0
    """Further episodes that join an evaluation which reaches `stop.eval_return`."""
    max_steps: Count = 27_000
    """An episode is cut, and scored as it stands, after this many steps."""
    every_steps: Count = 2_000
    """Training steps between evaluations, at least; 20,000 on Atari."""
    cpu_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The evaluator rests so that it uses no more than this share of one core."""


class CheckpointSettings(Section):
    every_seconds: Positive = 60.0
    """How often the last checkpoint is saved."""
    replay: bool = False
    """The replay saves its contents as often, and at its end. Not for a queue."""


class RestartSettings(Section):
    """How `train` and `actor --processes` treat their children."""

    tries: Count = 5
    """A child that fails so many times in a row, each soon after its start, is given up."""
    hung_seconds: Annotated[float, Field(ge=1)] = 120.0
    """A child that is stuck this long in one step, reset or update is killed and started again."""


class StopSettings(Section):
    """The first limit that is reached ends the run."""

    env_steps: Count | None = None
    updates: Count | None = None
    seconds: Positive | None = None
    eval_return: float | None = None


def _dotted(data: dict[str, Any]) -> dict[str, Any]:
    sections = {name: keys for name, keys in data.items() if isinstance(keys, dict)}
    dotted = {f"{name}.{key}": keys[key] for name, keys in sections.items() for key in keys}
    return {name: data[name] for name in data if name not in sections} | dotted


class Config(Section):
    version: Literal[1] = 1
    seed: Whole = 0
    env: EnvSettings
    algorithm: AlgorithmSection = AlgorithmSection()
    network: NetworkSettings = NetworkSettings()
    actors: ActorSettings = ActorSettings()
    replay: ReplaySettings = ReplaySettings()
    learner: LearnerSettings = LearnerSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    restart: RestartSettings = RestartSettings()
    stop: StopSettings = StopSettings()

    @property
    def warmup_steps(self) -> int:
        if self.replay.warmup_steps is not None:
            return self.replay.warmup_steps
        return min(self.replay.capacity // 20, 50_000, (self.stop.env_steps or 2**63) // 2)

    @property
    def modules(self) -> list[str]:
        """The user's own, which acting on this config imports."""
        module = self.env.id.rpartition(":")[0]
        return [module] if module else []

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """Each dotted key that both have and do not agree on, with this value and the other."""
        ours, theirs = (_dotted(config.model_dump(mode="json")) for config in (self, other))
        return {k: (value, theirs[k]) for k, value in ours.items() if theirs.get(k, value) != value}

    def with_section_defaults(self, **sections: dict[str, Any]) -> Self:
        filled = {
            name: getattr(self, name).with_defaults(**keys) for name, keys in sections.items()
        }
        return self.model_copy(update=filled)

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        warmup, steps = self.warmup_steps, self.stop.env_steps
        if warmup > self.replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({warmup}) is above replay.capacity "
                f"({self.replay.capacity}), so the replay could never hold the warm-up"
            )
        if steps is not None and warmup >= steps:
            raise ValueError(
                f"replay.warmup_steps ({warmup}) is not below stop.env_steps ({steps}), "
                "so the run would end before its first update"
            )
        return self
