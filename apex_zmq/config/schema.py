"""A whole config, and the keys of its network, actors, replay and learner.

The text below each key, here and in the other sections, goes into docs/reference.md.
"""

from os import PathLike, fspath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from apex_zmq.config.environment import (
    DATASET,
    EXTERNAL,
    CurriculumSettings,
    EnvSettings,
    is_scripted,
)
from apex_zmq.config.evaluation import (
    EvaluationEnvSettings,
    EvaluationSettings,
    SelfPlaySettings,
    StopSettings,
)
from apex_zmq.config.operations import CheckpointSettings, RestartSettings, WandbSettings
from apex_zmq.config.section import Count, Fraction, Positive, Section, Whole

# Where a config leaves these out, they are chosen for the machine.
FITTED_KEYS = (
    *("learner.device", "actors.device", "actors.count", "actors.envs", "actors.threads"),
    "evaluation.cpu_share",
)

RESNETS = ("resnet", "wide_resnet")
IMAGE_TORSOS = ("nature", *RESNETS)


class AlgorithmSection(Section, extra="allow"):
    """Holds the algorithm's keys unchecked, so that the replay can load a config without torch."""

    name: str = "apex"


class NetworkSettings(Section):
    torso: str = "mlp"
    """`mlp`, `nature`, `resnet`, `wide_resnet` or `my_module:MyTorso`. Images of 36x36 or more
    get `nature`."""
    torso_kwargs: dict[str, JsonValue] = {}
    """Keyword arguments for your own torso, or the options of a built-in one."""
    convolutions: tuple[tuple[Count, Count, Count], ...] = ()
    """The `nature` torso's layers, each as channels, kernel size and stride."""
    hidden: tuple[Count, ...] = (128, 128)
    """Widths of the torso's dense layers: `[512]` after `nature`, `[256]` after a ResNet, and none
    after your own."""
    head_hidden: tuple[Count, ...] = ()
    """Widths of the dense layers that each output has to itself."""
    recurrent: bool = False
    """An LSTM follows the torso. Not for DPG or SAC."""
    lstm_size: Count = 128
    """The LSTM's width."""
    critic_only: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] = ()
    """Parts of a nested observation that the critic sees and the policy never does. In a PettingZoo
    game, `state` is what `state()` returns (MAPPO)."""

    @property
    def is_own(self) -> bool:
        """Returns whether the torso is the user's own class."""
        return ":" in self.torso

    @field_validator("torso")
    @classmethod
    def _is_a_torso(cls, torso: str) -> str:
        if torso not in ("mlp", *IMAGE_TORSOS) and not all(torso.rpartition(":")):
            raise ValueError(
                f"should be mlp, nature, resnet, wide_resnet or my_module:MyTorso, not {torso!r}"
            )
        return torso


class ActorSettings(Section):
    count: Count = 1
    """Actor processes that `train` starts. Left out, it is fitted to the machine."""
    envs: Count = 16
    """Environments in each actor. Left out, it is fitted to the machine. For `external` it is the
    most clients, by default 256."""
    device: str = "cpu"
    """Where actors run the network: `cpu`, `cuda` or `cuda:N`. The evaluator follows them if it
    can. Left out, it is fitted to the machine."""
    threads: Count = 1
    """The cores that one actor's environments may use, as threads of ale-py or EnvPool, or else as
    worker processes. Left out, it is fitted to the machine."""
    parallel: bool | None = None
    """The environments step in worker processes, and none waits for another. With null they do if
    a step takes over 2 ms, a reset over 0.25 s, or building one over 1 s."""
    chunk_length: Count = 32
    """New rows of each environment in one message: by default one unroll, or 8 sequence strides."""
    port: Annotated[int, Field(ge=1, le=65535)] = 5600
    """For `external`: where an actor takes clients. Several on a host take the ports from here
    up."""
    bind: str = "127.0.0.1"
    """The address of that port. Beyond loopback it needs `actors.key_file`."""
    key_file: str | None = None
    """A key from `keygen`, on the actor's host. Clients then need its `--for-clients` file."""


class ReplaySettings(Section):
    count: Count = 1
    """Replay shards that `train` starts."""
    capacity: Count = 100_000
    """Steps in each shard. A table evicts its oldest. A queue holds the actors back, by default at
    one batch."""
    warmup_steps: Whole | None = None
    """Steps before the first update: 5% of the capacity, at most 50,000 and half the run."""
    samples_per_step: Positive | None = 8.0
    """The replay ratio: steps trained on for each new step after the warm-up. With null
    neither side waits."""
    alpha: Fraction = 0.6
    """Items are drawn in proportion to priority^alpha; 0 is uniform."""
    beta: Fraction = 1.0
    """Importance weights are probability^-beta, with a mean of 1. Below 1 they are divided by the
    batch's largest, as in the papers; surprising steps then count for too much."""
    recent_steps: Count | None = None
    """Three draws in four come from about so many of a shard's newest steps. That suits n-step
    returns, which old steps bias. Importance weights do not undo it."""
    hindsight: Annotated[float, Field(ge=0, le=0.95)] = 0.0
    """The share of samples whose goal is replaced by one that their episode went on to achieve
    (HER). These copies count towards the capacity and the warm-up."""


class DataSettings(Section):
    datasets: tuple[str, ...] = ()
    """Minari datasets, each by its folder or its local id. They are demonstrations for an online
    algorithm, and all that an offline one learns from. Only the learner reads them."""
    share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The demonstrations' share of each batch."""

    @field_validator("datasets", mode="before")
    @classmethod
    def _may_be_one(cls, datasets: Any) -> Any:
        listed = [datasets] if isinstance(datasets, str | PathLike) else datasets
        if not isinstance(listed, list | tuple):
            return listed
        return [fspath(each) if isinstance(each, PathLike) else each for each in listed]


class LearnerSettings(Section):
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU where there is one. Left out, it is a GPU only
    where that is faster."""
    batch_size: Count = 128
    """The items in a batch: transitions, sequences for a recurrent network, or unrolls for a
    queue. Each of several learners takes so many."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Torch's threads. With null: one for `mlp`, or else up to 8 of the cores that this host's
    other roles leave."""
    capture: bool | None = None
    """Updates and acting are recorded once, and then run as a tape or CUDA graph.
    With null, your own torso or algorithm always runs as Python. With true it is recorded too, so
    its Python state must never change: `check` compares the two."""
    mixed_precision: bool = True
    """Convolutions, and the dense layer after them, run in bfloat16 on a GPU or CPU that has
    instructions for it, in actors too. Evaluation is in float32."""
    metrics_seconds: Positive = 2.0
    """How often a line of metrics is written."""


class Config(Section):
    version: Literal[3] = 3
    """The version of the config format. An earlier one is migrated as it is read, and keeps the
    defaults of its release."""
    seed: Whole = 0
    """Every random stream derives from it, as do the global generators of `random`, NumPy and
    torch. Only `--serial` repeats exactly."""
    env: EnvSettings
    algorithm: AlgorithmSection = AlgorithmSection()
    network: NetworkSettings = NetworkSettings()
    actors: ActorSettings = ActorSettings()
    replay: ReplaySettings = ReplaySettings()
    data: DataSettings = DataSettings()
    learner: LearnerSettings = LearnerSettings()
    curriculum: CurriculumSettings = CurriculumSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    self_play: SelfPlaySettings = SelfPlaySettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    restart: RestartSettings = RestartSettings()
    wandb: WandbSettings = WandbSettings()
    stop: StopSettings = StopSettings()

    @property
    def title(self) -> str:
        return f"{self.algorithm.name} on {self.env.id}"

    @property
    def has_clients(self) -> bool:
        """Returns whether the environments are other programs, which connect to the actors."""
        return self.env.id == EXTERNAL

    @property
    def env_names(self) -> tuple[str, ...]:
        """Returns the names of the environment, its wrappers and its scripted players."""
        players = filter(is_scripted, (self.env.other_agents, *self.self_play.fixed_opponents))
        return self.env.id, *(wrapper.id for wrapper in self.env.wrappers), *players

    @property
    def own_names(self) -> list[str]:
        """Returns each `module:Name` of the user's own code."""
        held_out = (wrapper.id for wrapper in self.evaluation.env.wrappers or ())
        names = (*self.env_names, *self.policy_names, *held_out, self.env.compute_reward or "")
        return [name for name in names if ":" in name]

    @property
    def policy_names(self) -> tuple[str, str]:
        """Returns the names of the torso and the algorithm, which a saved policy needs."""
        return self.network.torso, self.algorithm.name

    @property
    def open_keys(self) -> tuple[str, ...]:
        """Returns the keys that the config leaves out, and that are chosen to suit the machine."""
        keys = ((key, *key.split(".")) for key in FITTED_KEYS)
        return tuple(
            key for key, at, name in keys if name not in getattr(self, at).model_fields_set
        )

    def captures(self, device_type: str) -> bool:
        """Returns whether updates and acting replay recorded torch calls on this device type."""
        if self.learner.capture is not None:
            return self.learner.capture
        own_algorithm = ":" in self.algorithm.name  # which could change whatever the package reads
        return not self.has_own_policy or (device_type == "cpu" and not own_algorithm)

    @property
    def has_own_policy(self) -> bool:
        return any(":" in name for name in self.policy_names)

    @property
    def modules(self) -> list[str]:
        return sorted({name.rpartition(":")[0] for name in self.own_names})

    @property
    def warmup_steps(self) -> int:
        if self.replay.warmup_steps is not None:
            return self.replay.warmup_steps
        return min(self.replay.capacity // 20, 50_000, (self.stop.env_steps or 2**63) // 2)

    def for_evaluation(self) -> Self:
        """Returns the config whose `env` is the one that evaluation plays."""
        own = self.evaluation.env
        env = self.env.with_kwargs(own.kwargs)
        if own.wrappers is not None:
            env = env.model_copy(update={"wrappers": own.wrappers})
        evaluation = self.evaluation.model_copy(update={"env": EvaluationEnvSettings()})
        return self.model_copy(update={"env": env, "evaluation": evaluation})

    def dotted(self) -> dict[str, Any]:
        data = self.model_dump(mode="json")
        sections = {name: keys for name, keys in data.items() if isinstance(keys, dict)}
        dotted = {f"{name}.{key}": keys[key] for name, keys in sections.items() for key in keys}
        return {name: data[name] for name in data if name not in sections} | dotted

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """Returns each dotted key whose values differ, with this config's value and the other's."""
        ours, theirs = self.dotted(), other.dotted()
        return {k: (value, theirs[k]) for k, value in ours.items() if theirs.get(k, value) != value}

    def with_section_defaults(self, **sections: dict[str, Any]) -> Self:
        filled = {
            name: getattr(self, name).with_defaults(**keys) for name, keys in sections.items()
        }
        return self.model_copy(update=filled)

    @model_validator(mode="before")
    @classmethod
    def _may_have_only_data(cls, keys: Any) -> Any:
        data, env = (keys.get("data"), keys.get("env") or {}) if type(keys) is dict else (0, 0)
        if isinstance(data, dict) and data.get("datasets") and isinstance(env, dict):
            return {**keys, "env": {"id": DATASET, **env}}
        return keys

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        warmup = self.warmup_steps
        if warmup > self.replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({warmup}) is above replay.capacity "
                f"({self.replay.capacity}), so the replay could never hold the warm-up"
            )
        return self
