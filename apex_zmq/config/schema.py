"""Every config key but the algorithm's own. The text below each key goes into docs/reference.md."""

import itertools
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, field_validator, model_validator

from apex_zmq.config.section import Count, Fraction, Positive, Section, Whole

UNWRAPPED_RETURN = "unwrapped_return"  # an info metric of every environment that has wrappers

CURRENT, POOL, RANDOM = "current", "pool", "random"  # opponents in self-play
RATING = "rating"  # an info metric of its evaluations

AgentName = Annotated[str, Field(coerce_numbers_to_str=True)]
Layout = Literal["vector", "HW", "HWC", "CHW", "THWC", "TCHW"]


def is_game_metric(name: str) -> bool:
    """Returns whether evaluations of a PettingZoo game add this to their `info` by themselves."""
    return name == RATING or name.startswith(("return/", "win_rate/", "draw_rate/", "loss_rate/"))


def is_scripted(player: str) -> bool:
    """Returns whether a player is `random` or `module:function`. Any other is a run's path."""
    return player == RANDOM or re.fullmatch(r"[\w.]+:\w+", player) is not None


class WrapperSettings(Section):
    id: str
    kwargs: dict[str, JsonValue] = {}

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_name(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value


class EnvSettings(Section):
    id: str
    """A Gymnasium id. `my_module:MyEnv-v0` imports `my_module` first, and `my_module:MyEnv` is a
    class of that module, or a function that it defines. Either may also give a `VectorEnv` or a
    PettingZoo environment. `envpool:Pong-v5` and `pettingzoo:classic/go-v6` are those libraries'
    ids."""
    kwargs: dict[str, JsonValue] = {}
    """Keyword arguments for the environment."""
    wrappers: tuple[WrapperSettings, ...] = ()
    """Innermost first, each a name or `{id: NAME, kwargs: {...}}`. A name is `my_module:MyWrapper`,
    or one of `gymnasium.wrappers`; for a `VectorEnv` of `gymnasium.wrappers.vector`, and for a
    PettingZoo environment of `pettingzoo.utils.wrappers`."""
    action_mask: Literal["auto", "observation", "info", "method", "none"] = "auto"
    """Where the mask is: under `action_mask` in the `observation` or the `info`, from the `method`
    `action_masks()`, or `none`. By default each is looked for."""
    info_metrics: tuple[str, ...] = ()
    """Keys of `info` whose last value in each episode becomes a metric. A dot leads into a dict."""
    layout: Layout | dict[str, Layout] | None = None
    """The axes of an observation that has several: `HW`, `HWC` or `CHW` for an image, `THWC` or
    `TCHW` for a stack of images, or `vector` for a table. For a nested observation, one for each
    part by its name. By default they are guessed, and `check` shows the guess."""
    frame_stack: Count = 1
    """Observations that the network sees at once. An episode's first fills the gaps."""
    sticky_actions: bool = False
    """Atari: each frame repeats the previous action with probability 0.25. By default as the id
    registers it: on for `ALE/Pong-v5`."""
    life_loss_terminal: bool = False
    """A drop in `info["lives"]` cuts the bootstrap. Scores still cover whole games."""
    agents: tuple[AgentName, ...] = ()
    """PettingZoo: the agents that share the policy, by names in which `*` stands for any text. By
    default all do."""
    other_agents: str = RANDOM
    """PettingZoo: what plays the rest: `random`, or `my_module:function`, which is called with the
    observation and the agent."""
    agent_ids: bool = False
    """PettingZoo: each observation gets the part `agent_id`, which tells the policy whom it
    plays."""

    @field_validator("other_agents")
    @classmethod
    def _is_scripted(cls, player: str) -> str:
        if not is_scripted(player):
            raise ValueError(f"should be random or my_module:function, not {player!r}")
        return player

    @field_validator("layout", mode="before")
    @classmethod
    def _names_parts_with_dots(cls, layout: Any) -> Any:
        if not isinstance(layout, dict):
            if layout is not None and layout not in get_args(Layout):
                raise ValueError(f"should be one of {', '.join(get_args(Layout))}, not {layout!r}")
            return layout
        flat: dict[str, Any] = {}
        for name, value in layout.items():
            inner = cls._names_parts_with_dots(value)
            pairs = inner.items() if isinstance(inner, dict) else [("", inner)]
            flat |= {f"{name}.{part}".rstrip("."): each for part, each in pairs}
        return flat

    @property
    def metrics(self) -> tuple[str, ...]:
        """Returns the keys of `info` that become metrics."""
        unwrapped = [UNWRAPPED_RETURN] if self.wrappers else []
        return tuple(dict.fromkeys([*self.info_metrics, *unwrapped]))

    @property
    def is_masked(self) -> bool:
        return self.action_mask not in ("auto", "none")

    def with_kwargs(self, kwargs: Mapping[str, JsonValue]) -> Self:
        """Returns the settings with these keyword arguments over their own."""
        return self.model_copy(update={"kwargs": {**self.kwargs, **kwargs}})


class Stage(Section):
    env_steps: Whole
    kwargs: dict[str, JsonValue] = {}


class CurriculumSettings(Section):
    stages: tuple[Stage, ...] = ()
    """Each is `{env_steps: N, kwargs: {...}}`. From step N on, the actors' environments are built
    with these over `env.kwargs` and the earlier stages'. Evaluation is not affected."""

    @field_validator("stages")
    @classmethod
    def _are_in_order(cls, stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
        for earlier, later in itertools.pairwise(stage.env_steps for stage in stages):
            if later <= earlier:
                raise ValueError(f"env_steps must rise, and {later} follows {earlier}")
        return stages

    def kwargs_at(self, env_steps: int) -> dict[str, JsonValue]:
        begun = (stage for stage in self.stages if stage.env_steps <= env_steps)
        return {key: value for stage in begun for key, value in stage.kwargs.items()}


class AlgorithmSection(Section, extra="allow"):
    """Holds the algorithm's keys unread, so that the replay can load a config without torch."""

    name: str = "apex"


class NetworkSettings(Section):
    torso: str = "mlp"
    """`mlp`, `nature`, `resnet` or `my_module:MyTorso`. Images of 36x36 or more get `nature`."""
    torso_kwargs: dict[str, JsonValue] = {}
    """Keyword arguments for a torso of your own."""
    convolutions: tuple[tuple[Count, Count, Count], ...] = ()
    """The `nature` torso's layers, each as channels, kernel size and stride."""
    padding: bool = False
    """Images are padded at the bottom and the right, so that the strides of `convolutions` skip no
    pixel. It is on where the convolutions are the default ones."""
    motion_gain: Positive | None = None
    """The first convolution sees the newest frame, and the changes between the stack's frames times
    this. Try 3 where the camera is still and small things move."""
    subtract_background: bool = False
    """Images lose their background, which is the median of the first batch. For a still camera."""
    cosines: Count | None = None
    """Each channel of the last convolution is pooled into this many cosine waves down by as many
    across, at most its longer side. Try 8 of 20, with `subtract_background`, for a few things on a
    plain ground."""
    hidden: tuple[Count, ...] = (128, 128)
    """Widths of the torso's dense layers: `[512]` after `nature`, `[256]` after `resnet`, and none
    after your own."""
    head_hidden: tuple[Count, ...] = ()
    """Widths of the dense layers that each output has to itself."""
    recurrent: bool = False
    """An LSTM follows the torso. Not for DPG or SAC."""
    lstm_size: Count = 128
    """The LSTM's width."""

    @field_validator("torso")
    @classmethod
    def _is_a_torso(cls, torso: str) -> str:
        if torso not in ("mlp", "nature", "resnet") and not all(torso.rpartition(":")):
            raise ValueError(f"should be mlp, nature, resnet or my_module:MyTorso, not {torso!r}")
        return torso


class ActorSettings(Section):
    count: Count = 1
    """Actor processes that `train` starts."""
    envs: Count = 16
    """Environments in each."""
    device: str = "cpu"
    """Where actors run the network: `cpu`, `cuda` or `cuda:N`. A GPU pays for a large network."""
    parallel: bool | None = None
    """The environments step in worker processes, and none waits for another. With null they do if
    a step takes over 2 ms, a reset over 0.25 s, or building one over 1 s."""
    envs_per_process: Count | None = None
    """The environments in each worker process; by default one. Setting it turns `parallel` on."""
    poll_seconds: Positive = 0.1
    """How often an actor looks for new parameters. A3C also looks after each rollout."""
    chunk_length: Count = 32
    """New rows of each environment in one message: by default one unroll, or 8 sequence strides."""
    chunk_seconds: Positive = 2.0
    """A chunk that takes longer than this to fill is sent short."""


class ReplaySettings(Section):
    count: Count = 1
    """Shards that `train` starts."""
    capacity: Count = 100_000
    """Steps in each shard. A table evicts its oldest. A queue holds the actors back, by default at
    one batch."""
    warmup_steps: Whole | None = None
    """Steps before the first update: 5% of the capacity, at most 50,000 and half the run."""
    samples_per_step: Positive | None = 8.0
    """Steps trained on, repeats counted, for each step after the warm-up. With null neither side
    waits."""
    alpha: Fraction = 0.6
    """Items are drawn in proportion to priority^alpha; 0 is uniform."""
    beta: Fraction = 0.4
    """Importance weights are probability^-beta, over the batch's largest."""
    recent_steps: Count | None = None
    """Three draws in four come from about so many of a shard's newest steps. That suits n-step
    returns, which old steps bias. Importance weights do not undo it."""


class LearnerSettings(Section):
    device: str = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU where there is one."""
    batch_size: Count = 128
    """Transitions; for a recurrent network 16 sequences; for a queue, unrolls. Each of several
    learners takes so many."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Torch's threads. With null: one for `mlp`, or else up to 8 of the cores that this host's
    other roles leave."""
    loaders: Count = 1
    """Threads that fetch and unpack batches, each with a request under way. Raise it for a GPU that
    waits."""
    batches_per_request: Annotated[int, Field(ge=1, le=512)] | None = None
    """The most batches that one request to the replay brings. With null it follows the round trip,
    and is 1 with `--serial`."""
    capture: bool | None = None
    """Updates and acting are recorded once and then replayed, which gives the same results faster.
    With null that is done on a CPU. With true the update on a GPU becomes a CUDA graph too."""
    mixed_precision: bool = True
    """Convolutions, and the dense layer after them, run in bfloat16 on a GPU or CPU that has
    instructions for it, in actors too. Evaluation is in float32."""
    publish_seconds: Annotated[float, Field(ge=0)] = 0.1
    """The least time between two sets of parameters. Raise it for large networks or many hosts."""
    metrics_seconds: Positive = 2.0
    """How often a line of metrics is written."""


class EvaluationEnvSettings(Section):
    kwargs: dict[str, JsonValue] = {}
    wrappers: tuple[WrapperSettings, ...] | None = None


class EvaluationSettings(Section):
    episodes: Whole = 20
    """Greedy episodes in one evaluation. With 0 there is no evaluator."""
    confirm_episodes: Whole = 0
    """Further episodes that join an evaluation, for as long as its mean reaches
    `stop.eval_return` or `stop.eval_score`."""
    max_steps: Count = 27_000
    """An episode is cut, and scored as it stands, after this many steps."""
    every_steps: Count = 2_000
    """Training steps between evaluations, at least."""
    cpu_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The evaluator rests so that it uses no more than this share of one core. With `--serial` it
    takes no more than this many steps for each training step."""
    final_seconds: Annotated[float, Field(ge=0)] | None = None
    """The longest that the evaluation at a run's limit may take; 0 leaves it out. With null, a
    fifth of the run's time, but from 10 s to 5 minutes."""
    env: EvaluationEnvSettings = EvaluationEnvSettings()
    """Where evaluation differs from training. `evaluation.env.kwargs` go over `env.kwargs`, and
    `evaluation.env.wrappers`, unless null, replace `env.wrappers`. The spaces must not change."""
    metric: str = "return"
    """What an evaluation scores: the mean `return`, the mean episode `length`, or the mean of an
    info metric, as `info.NAME`. The score chooses `best`, and decides `stop.eval_score`."""
    minimize: bool = False
    """A lower score is better."""

    @field_validator("metric")
    @classmethod
    def _is_a_metric(cls, metric: str) -> str:
        is_info = metric.startswith("info.") and metric != "info."
        if metric not in ("return", "length") and not is_info:
            raise ValueError(f"should be return, length or info.NAME, not {metric!r}")
        return metric

    def reaches(self, score: float, other: float) -> bool:
        """Returns whether `score` is at least as good as `other`."""
        return score <= other if self.minimize else score >= other


class SelfPlaySettings(Section):
    enabled: bool = False
    """The agents of a PettingZoo game compete. In each game the policy plays one side, and an
    opponent the others."""
    current: Annotated[float, Field(ge=0)] = 0.5
    """The weight of games against the current policy, in which every side learns."""
    pool: Annotated[float, Field(ge=0)] = 0.4
    """The weight of games against the pool of its earlier versions."""
    fixed: Annotated[float, Field(ge=0)] = 0.1
    """The weight of games against `opponents`, which share it equally."""
    opponents: Annotated[tuple[str, ...], Field(min_length=1)] = (RANDOM,)
    """The fixed opponents. Each is `random`, `my_module:function`, or the path of another run or of
    a checkpoint."""
    evaluation_opponents: tuple[str, ...] = ()
    """The fixed opponents in evaluation; by default `opponents`. Each gets `evaluation.episodes`
    games, as does the pool."""
    teams: tuple[tuple[AgentName, ...], ...] = ()
    """The agents of each side, by names in which `*` stands for any text. An agent that is in no
    team is a side of its own."""
    pool_size: Annotated[int, Field(ge=2, le=1000)] = 16
    """The versions in the pool. A full pool is thinned, so that it stays spread over the run."""
    every_steps: Count = 20_000
    """Training steps between two versions that join the pool."""
    opening_moves: Whole = 1
    """In evaluation against a network, each agent's first moves are random, so many of them. Two
    greedy policies would otherwise repeat one game."""

    @model_validator(mode="after")
    def _has_opponents(self) -> Self:
        if not self.current + self.pool + self.fixed:
            raise ValueError("current, pool and fixed are all 0, so no game has an opponent")
        for name in {CURRENT, POOL} & {*self.opponents, *self.evaluation_opponents}:
            raise ValueError(f"{name} is no fixed opponent; its weight is self_play.{name}")
        return self

    @property
    def fixed_opponents(self) -> list[str]:
        """Returns those of training and of evaluation."""
        return [*dict.fromkeys((*self.opponents, *self.evaluation_opponents))] * self.enabled


class CheckpointSettings(Section):
    every_seconds: Positive = 60.0
    """How often the last checkpoint is saved."""
    replay: bool = False
    """The replay saves its contents as often, and at its end. Not for a queue."""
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
    """Its team; by default your own."""


class StopSettings(Section):
    env_steps: Count | None = None
    """The run ends at so many steps, and can overshoot by the chunks under way."""
    updates: Count | None = None
    """The run ends at so many optimizer steps."""
    seconds: Positive | None = None
    """The run ends so long after the command's start. A resumed run's earlier time counts. The last
    evaluation comes on top: see `evaluation.final_seconds`."""
    eval_return: float | None = None
    """The run ends when an evaluation's mean reaches this."""
    eval_score: float | None = None
    """The run ends when an evaluation's `evaluation.metric` is at least as good as this."""

    @property
    def target_key(self) -> str | None:
        """Returns the key that lets an evaluation end the run, if one is set."""
        keys = ("eval_return", "eval_score")
        return next((key for key in keys if getattr(self, key) is not None), None)

    @property
    def needs_evaluation(self) -> bool:
        """Returns whether the run has a target, and no other limit."""
        return bool(self.target_key) and not (self.env_steps or self.updates or self.seconds)


class Config(Section):
    version: Literal[1, 2] = 2
    """The version of the config format. Version 1 reads Atari ids, `env.layout`, `network.padding`
    and the word `no` as the first release did, so that its runs keep their behaviour."""
    seed: Whole = 0
    """Every random stream derives from it, as do the global generators of `random`, NumPy and
    torch. Only `--serial` repeats exactly."""
    env: EnvSettings
    algorithm: AlgorithmSection = AlgorithmSection()
    network: NetworkSettings = NetworkSettings()
    actors: ActorSettings = ActorSettings()
    replay: ReplaySettings = ReplaySettings()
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
    def own_names(self) -> list[str]:
        """Returns each `module:Name` of the user's own code."""
        names = (self.env.id, *(wrapper.id for wrapper in self.env.wrappers), *self.policy_names)
        held_out = (wrapper.id for wrapper in self.evaluation.env.wrappers or ())
        players = filter(is_scripted, (self.env.other_agents, *self.self_play.fixed_opponents))
        return [name for name in (*names, *held_out, *players) if ":" in name]

    @property
    def policy_names(self) -> tuple[str, str]:
        """Returns the names of the torso and the algorithm, which a saved policy needs."""
        return self.network.torso, self.algorithm.name

    def captures(self, device_type: str) -> bool:
        """Returns whether functions on this kind of device are recorded and replayed."""
        return device_type == "cpu" if self.learner.capture is None else self.learner.capture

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
        """Returns each dotted key that both have and do not agree on, with this value and the
        other.
        """
        ours, theirs = self.dotted(), other.dotted()
        return {k: (value, theirs[k]) for k, value in ours.items() if theirs.get(k, value) != value}

    def with_section_defaults(self, **sections: dict[str, Any]) -> Self:
        filled = {
            name: getattr(self, name).with_defaults(**keys) for name, keys in sections.items()
        }
        return self.model_copy(update=filled)

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        warmup = self.warmup_steps
        if warmup > self.replay.capacity:
            raise ValueError(
                f"replay.warmup_steps ({warmup}) is above replay.capacity "
                f"({self.replay.capacity}), so the replay could never hold the warm-up"
            )
        return self
