"""One game of either PettingZoo API, as a generator of the agents' turns.

The generator yields a list of turns, and is sent an action for each that does not end an episode.
"""

from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

from apex_zmq.envs.building.sources import game_classes
from apex_zmq.envs.stepping.checks import expect_result, show
from apex_zmq.errors import MalformedError
from apex_zmq.experience.rows import FINAL, FIRST, TERMINATED, TRUNCATED

ABSENT = -1  # these flags mark a `Turn` that only pays an agent that is not in the game


class Turn(NamedTuple):
    agent: Any
    observation: Any  # None if the environment has no final observation for it
    reward: Any  # all that the agent has earned since its last action
    flags: int
    info: Mapping[str, Any]


Turns = Generator[list[Turn], dict[Any, Any], None]


def play(env: Any, name: str, seed: int | None) -> Turns:
    is_turn_based = isinstance(env, game_classes()[0])
    return _in_turn(env, seed) if is_turn_based else _at_once(env, name, seed)


def _flags(is_first: bool, terminated: Any, truncated: Any) -> int:
    return FIRST * is_first | TERMINATED * bool(terminated) | TRUNCATED * bool(truncated)


def _in_turn(env: Any, seed: int | None) -> Turns:
    env.reset(seed=seed)
    is_playing: dict[Any, bool] = {}
    settled: dict[Any, Any] = {}  # each departed agent's cumulative reward as it left
    while env.agents:
        agent = env.agent_selection
        observation, reward, terminated, truncated, info = env.last()
        flags = _flags(not is_playing.get(agent), terminated, truncated)
        if flags & FINAL and is_playing.get(agent) is False:
            break  # the environment keeps its finished agents listed
        settled.pop(agent, None)  # it has joined again, and `reward` is all that it is owed
        is_playing[agent] = not flags & FINAL
        actions = yield [Turn(agent, observation, reward, flags, info)]
        env.step(actions.get(agent))
        if flags & FINAL:
            settled[agent] = accounts_of(env).get(agent, 0)
    accounts = accounts_of(env)
    owed = {agent: accounts.get(agent, paid) - paid for agent, paid in settled.items()}
    if late := [Turn(agent, None, reward, ABSENT, {}) for agent, reward in owed.items() if reward]:
        yield late


def accounts_of(env: Any) -> Mapping[Any, Any]:
    """Returns what each agent of a turn-based game has earned since its last action."""
    return getattr(env, "_cumulative_rewards", {})


def _at_once(env: Any, name: str, seed: int | None) -> Turns:
    observations, infos = expect_result(name, "reset", env.reset(seed=seed))
    rewards: Mapping[Any, Any] = {}
    terminations = truncations = rewards
    playing: list[Any] = []
    while True:
        for values in (observations, rewards, terminations, truncations):
            if not isinstance(values, Mapping):
                raise MalformedError(f"{name} returned {show(values)}; expected a dict by agent")
        turns, listed, known = [], {*env.agents}, {*playing}
        for agent in dict.fromkeys([*playing, *env.agents]):
            flags = _flags(agent not in known, terminations.get(agent), truncations.get(agent))
            if agent not in listed and not flags & FINAL:
                flags |= TERMINATED  # the game has dropped it without ending its episode
            if agent in known or not flags & FINAL:
                reward, info = rewards.get(agent, 0.0), infos.get(agent, {})
                turns.append(Turn(agent, observations.get(agent), reward, flags, info))
        playing = [turn.agent for turn in turns if not turn.flags & FINAL]
        shown = {turn.agent for turn in turns}
        turns += [
            Turn(agent, None, reward, ABSENT, infos.get(agent, {}))
            for agent, reward in rewards.items()
            if agent not in shown and reward is not None
        ]
        actions = yield turns
        if not playing:
            return
        result = expect_result(name, "step", env.step(actions))
        observations, rewards, terminations, truncations, infos = result
