"""The keys of evaluation and self-play, and those that end a run."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from apex_zmq.config.environment import RANDOM, AgentName, WrapperSettings
from apex_zmq.config.section import Count, Positive, Section, Whole

CURRENT, POOL = "current", "pool"  # opponents in self-play
# The info metrics of a self-play evaluation that are not about one opponent.
RATING, WIN_MARGIN, POOL_RETURN = "rating", "win_margin", "pool_return"


def is_game_metric(name: str) -> bool:
    """Returns whether evaluations of a PettingZoo game always have this metric in their `info`."""
    prefixes = ("return/", "win_rate/", "draw_rate/", "loss_rate/")
    return name in (RATING, WIN_MARGIN, POOL_RETURN) or name.startswith(prefixes)


class EvaluationEnvSettings(Section):
    kwargs: dict[str, JsonValue] = {}
    wrappers: tuple[WrapperSettings, ...] | None = None


class EvaluationSettings(Section):
    episodes: Whole = 20
    """Greedy episodes in one evaluation. With 0 there is no evaluator."""
    confirm_episodes: Whole | None = None
    """Further episodes that join an evaluation, for as long as its mean reaches
    `stop.eval_return` or `stop.eval_score`. With null, 10 to 480: fewer if they are long, or if
    the result is clear."""
    max_steps: Count = 27_000
    """An episode is cut, and scored as it stands, after this many steps."""
    every_steps: Count = 2_000
    """Training steps between evaluations, at least."""
    cpu_share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The evaluator rests so that it uses no more than this share of one core. With `--serial` or
    clients it takes no more than this many steps for each training step. Left out, `train` raises
    it on a machine with cores to spare."""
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
    """A lower `evaluation.metric` is better. Where that is `return`, so is a lower `--metric` of
    `sweep` and `report`."""

    @field_validator("metric")
    @classmethod
    def _is_a_metric(cls, metric: str) -> str:
        is_info = metric.startswith("info.") and metric != "info."
        if metric not in ("return", "length") and not is_info:
            raise ValueError(f"should be return, length or info.NAME, not {metric!r}")
        return metric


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
    opening_moves: Whole | None = None
    """In evaluation against a network, each agent begins with this many random moves. Two greedy
    policies would otherwise repeat one game. With null, one move, where that varies the games and
    does not decide them."""

    @model_validator(mode="after")
    def _has_opponents(self) -> Self:
        if not self.current + self.pool + self.fixed:
            raise ValueError("current, pool and fixed are all 0, so no game has an opponent")
        for name in {CURRENT, POOL} & {*self.opponents, *self.evaluation_opponents}:
            raise ValueError(f"{name} is no fixed opponent; its weight is self_play.{name}")
        return self

    @property
    def fixed_opponents(self) -> list[str]:
        """Returns the fixed opponents of training and of evaluation."""
        names = (*self.opponents, *self.evaluation_opponents) if self.enabled else ()
        return [*dict.fromkeys(names)]

    @property
    def task(self) -> list[object]:
        """Returns the self-play settings that an evaluation's score depends on."""
        opponents = self.evaluation_opponents or self.opponents
        return [[opponents, self.teams, self.opening_moves]] if self.enabled else []


class StopSettings(Section):
    env_steps: Count | None = None
    """The run ends at this many steps, and can overshoot by the chunks under way."""
    updates: Count | None = None
    """The run ends at this many optimizer steps."""
    seconds: Positive | None = None
    """The run ends this long after the command's start. A resumed run's earlier time counts. The
    last evaluation comes on top: see `evaluation.final_seconds`."""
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
        """Returns whether only an evaluation's score can end the run."""
        return bool(self.target_key) and not (self.env_steps or self.updates or self.seconds)
