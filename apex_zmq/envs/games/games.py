"""PettingZoo environments: which agents learn, and what they observe."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import gymnasium as gym

from apex_zmq.config.environment import EnvSettings
from apex_zmq.envs.building import masks
from apex_zmq.errors import ConfigError, MalformedError
from apex_zmq.spaces.masks import KEY
from apex_zmq.spaces.spaces import Agents, Spaces, describe_spaces

AGENT_ID, STATE = "agent_id", "state"


def matching(patterns: Sequence[str], names: Sequence[str], key: str) -> list[str]:
    """Returns the names that fit any of the patterns, in which `*` stands for any text."""
    for pattern in patterns:
        if not any(name == pattern or fnmatchcase(name, pattern) for name in names):
            raise ConfigError(f"{key}: no agent is called {pattern}; there are {', '.join(names)}")
    return [name for name in names if any(name == p or fnmatchcase(name, p) for p in patterns)]


def learners_of(env: Any, settings: EnvSettings) -> list[Any]:
    """Returns the agents that the policy plays, as the environment names them."""
    if not getattr(env, "possible_agents", None):
        raise ConfigError(
            f"env.id: {settings.id} has no possible_agents, which lists every agent that can appear"
        )
    names = [str(agent) for agent in env.possible_agents]
    chosen = {*matching(settings.agents or ("*",), names, "env.agents")}
    return [agent for agent in env.possible_agents if str(agent) in chosen]


def shared_spaces(env: Any, settings: EnvSettings) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """Returns the observation and the action space that all learning agents have."""
    kinds: list[tuple[tuple[Any, Any], list[str]]] = []
    for agent in learners_of(env, settings):
        spaces = env.observation_space(agent), env.action_space(agent)
        if alike := [names for kind, names in kinds if kind == spaces]:
            alike[0].append(str(agent))
        else:
            kinds.append((spaces, [str(agent)]))
    if len(kinds) > 1:
        lines = [f"  {', '.join(names)}: {seen}, {acted}" for (seen, acted), names in kinds]
        raise ConfigError(
            f"env.agents: the agents of {settings.id} share a policy, but differ in their spaces:\n"
            + "\n".join(lines)
            + f"\nPick those that learn, as in env.agents=[{', '.join(kinds[0][1])}]"
        )
    return kinds[0][0]


def describe_game(env: Any, settings: EnvSettings) -> Spaces:
    spaces = describe_spaces(settings, *shared_spaces(env, settings))
    learners = learners_of(env, settings)
    chosen = {*learners}
    others = tuple(str(agent) for agent in env.possible_agents if agent not in chosen)
    agents = Agents(learners=tuple(map(str, learners)), others=others)
    return spaces.model_copy(update={"agents": agents})


def find_mask_source(env: Any, settings: EnvSettings, info: Mapping[str, Any]) -> masks.Source:
    """Returns where the game puts its action masks, given the `info` of the first agent to act."""
    observations, actions = shared_spaces(env, settings)
    return masks.find_source(settings.id, observations, actions, info, has_method=False)


def with_agent_ids(env: Any, settings: EnvSettings) -> Any:
    if not settings.agent_ids:
        return env
    from apex_zmq.envs.games.game_wrappers import AddedPart, with_part

    places = {agent: place for place, agent in enumerate(learners_of(env, settings))}
    spaces: dict[Any, gym.Space[Any]] = dict.fromkeys(places, gym.spaces.Discrete(len(places)))
    return with_part(env, AddedPart(AGENT_ID, spaces, lambda agent, *_: places[agent]))


def needs_state(env: Any, settings: EnvSettings, critic_only: Sequence[str]) -> bool:
    """Returns whether the critic asks for a part `state` that the observations lack."""
    parts = getattr(shared_spaces(env, settings)[0], "spaces", ())
    return any(name.partition(".")[0] == STATE for name in critic_only) and STATE not in parts


def with_state(env: Any, settings: EnvSettings) -> Any:
    if not settings.observe_state:
        return env
    from apex_zmq.envs.games.game_wrappers import AddedPart, with_part

    if not isinstance(space := getattr(env, "state_space", None), gym.Space):
        raise ConfigError(f"env.observe_state: {settings.id} has no state_space for its state()")
    spaces = dict.fromkeys(learners_of(env, settings), space)
    return with_part(env, AddedPart(STATE, spaces, lambda *_: env.state()))


def with_masks_observed(env: Any, settings: EnvSettings) -> Any:
    """Returns the environment with each agent's action mask in its observation, as a flat array."""
    source = settings.action_mask
    if source == "method":
        raise ConfigError(
            "env.action_mask: PettingZoo has no method for it; use info or observation"
        )
    if not masks.needs_wrapper(source, shared_spaces(env, settings)[0]):
        return env
    from apex_zmq.envs.games.game_wrappers import AddedPart, with_part

    readers = {
        agent: masks.MaskReader(settings.id, env.action_space(agent))
        for agent in learners_of(env, settings)
    }

    def mask(agent: Any, observation: Any, info: Mapping[str, Any]) -> Any:
        holder = observation if source == "observation" else info
        if KEY not in holder:
            raise MalformedError(f'{settings.id} gave {agent} no {source}["{KEY}"]')
        return readers[agent].flatten(holder[KEY])

    spaces: dict[Any, gym.Space[Any]] = {
        agent: gym.spaces.MultiBinary(reader.size) for agent, reader in readers.items()
    }
    return with_part(env, AddedPart(KEY, spaces, mask))
