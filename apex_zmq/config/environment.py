"""The keys that say what the environment is, and how it changes during a run."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, JsonValue, field_validator, model_validator

from apex_zmq.config.section import Count, Section, Whole
from apex_zmq.nests import map_leaves

UNWRAPPED_RETURN = "unwrapped_return"  # an info metric of every environment that has wrappers
RANDOM = "random"  # a player
DATASET = "dataset"  # the `env.id` of a run that has no environment, and only its data's spaces
EXTERNAL = "external"  # the `env.id` of environments that connect to an actor as its clients
AgentName = Annotated[str, Field(coerce_numbers_to_str=True)]
_INFINITE = (math.inf, -math.inf, "inf", "-inf")  # which JSON cannot hold
Axes = Literal["vector", "HW", "HWC", "CHW", "THWC", "TCHW"]


def is_scripted(player: str) -> bool:
    """Returns whether a game's player is `random` or `module:function`, and not a saved policy."""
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
    ids. Left out beside `data.datasets`, it is `dataset`: there is no environment. With
    `external`, other programs connect to the actors."""
    observation_space: dict[str, JsonValue] | None = None
    """For `external`: a Gymnasium space's `type` and arguments, as in `{type: Box, shape: [3]}`."""
    action_space: dict[str, JsonValue] | None = None
    """For `external`, in the same form."""
    kwargs: dict[str, JsonValue] = {}
    """Keyword arguments for the environment."""
    wrappers: tuple[WrapperSettings, ...] = ()
    """Innermost first, each a name or `{id: NAME, kwargs: {...}}`. A name is `my_module:MyWrapper`,
    or one of `gymnasium.wrappers`; for a `VectorEnv` of `gymnasium.wrappers.vector`, and for a
    PettingZoo environment of `pettingzoo.utils.wrappers`."""
    allow: tuple[Literal["stateful_wrappers", "envpool_preprocessing", "standard_atari"], ...] = ()
    """What is otherwise refused. `stateful_wrappers` keep state from one episode to the next, which
    no checkpoint holds. `envpool_preprocessing` leaves EnvPool's `stack_num`, `episodic_life` and
    `reward_clip` to it, so that scores may be clipped or cover one life. `standard_atari` gives
    a game the standard preprocessing, whatever its id registers."""
    origin: tuple[float, ...] | None = None
    """Subtracted from the observation's float64 and wide integer vectors before they become
    float32, with one entry for each of their numbers. By default it is measured, and is 0 but where
    float32 would lose a number's changes, as a timestamp's. Your own torso or algorithm gets none
    without `algorithm.normalize_observations`."""
    autoreset: Literal["auto", "declared", "next_step", "same_step", "disabled"] = "auto"
    """When a `VectorEnv` begins the next episode. By default that is found from random play, and
    must agree with its `metadata["autoreset_mode"]`. `declared` trusts that metadata, and means
    `next_step` where there is none."""
    action_mask: Literal["auto", "observation", "info", "method", "none"] = "auto"
    """Where the mask is: under `action_mask` in the `observation` or the `info`, from the `method`
    `action_masks()`, or `none`. By default each is looked for."""
    info_metrics: tuple[str, ...] = ()
    """Keys of `info` whose last value in each episode becomes a metric. A dot leads into a dict."""
    layout: Axes | dict[str, Axes] | None = None
    """The axes of an observation that has several: `HW`, `HWC` or `CHW` for an image, `THWC` or
    `TCHW` for a stack of images, or `vector` for a table. For a nested observation, one for each
    part by its name. By default they are guessed, and `check` shows the guess."""
    frame_stack: Count = 1
    """Observations that the network sees at once. An episode's first fills the gaps."""
    sticky_actions: bool = False
    """Atari: each frame repeats the previous action with probability 0.25. By default as the id
    registers it: on for `ALE/Pong-v5`, and for `envpool:Pong-v5`."""
    life_loss_terminal: bool = False
    """A drop in `info["lives"]` cuts the bootstrap. Scores still cover whole games."""
    compute_reward: str | None = None
    """For `replay.hindsight`, where the environment has no method of this name:
    `my_module:function`, which is called with achieved goals, desired goals and an empty info."""
    agents: tuple[AgentName, ...] = ()
    """PettingZoo: the agents that share the policy, by names in which `*` stands for any text. By
    default all do."""
    other_agents: str = RANDOM
    """PettingZoo: what plays the rest: `random`, or `my_module:function`, which is called with the
    observation and the agent."""
    agent_ids: bool = False
    """PettingZoo: each observation gets the part `agent_id`, which tells the policy whom it
    plays."""
    observe_state: bool = False
    """PettingZoo: each observation gets the part `state`, from `state()`. By default it does where
    `network.critic_only` needs that."""

    @field_validator("observation_space", "action_space", mode="before")
    @classmethod
    def _has_null_for_no_bound(cls, space: Any) -> Any:
        return map_leaves(lambda x: None if x in _INFINITE else x, space, (float, str))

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
            if layout is not None and layout not in get_args(Axes):
                raise ValueError(f"should be one of {', '.join(get_args(Axes))}, not {layout!r}")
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
        """Returns a copy in which `kwargs` add to or replace the environment's arguments."""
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
