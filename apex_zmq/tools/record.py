"""`record`: play episodes with a saved policy or the user's function, and write a dataset."""

import copy
import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from apex_zmq.acting.policy import Policy, load_to_act
from apex_zmq.config.environment import RANDOM
from apex_zmq.config.schema import Config
from apex_zmq.data.writer import Episode, Writer
from apex_zmq.envs.building import atari
from apex_zmq.envs.building.make import find_spec, make_single
from apex_zmq.envs.building.variants import expect_to_fit
from apex_zmq.envs.stepping.checks import as_number, expect_result
from apex_zmq.envs.stepping.probe import probe
from apex_zmq.envs.stepping.steppers import EXECUTED
from apex_zmq.errors import ConfigError, RunError, describe_error
from apex_zmq.imports import find_function
from apex_zmq.seeds import Stream, env_seed, seed_global_generators
from apex_zmq.spaces.masks import allows_the_actions
from apex_zmq.spaces.observations import Composite
from apex_zmq.spaces.spaces import Spaces, random_actions
from apex_zmq.system import watchdog
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads
from apex_zmq.system.timers import Every

log = logging.getLogger(__name__)


class Player(NamedTuple):
    name: str
    config: Config  # with what a probe of the environment finds
    spaces: Spaces
    act: Callable[[Any, float], Any]  # takes an observation, and the reward that came with it
    reset: Callable[[], None] = lambda: None


def saved_player(path: Path, config: Config, which: str, seed: int, *, sample: bool) -> Player:
    saved = load_to_act(path, which)
    expect_to_fit(config, saved.spaces, "env")
    policy = Policy(saved)
    policy.reset(seed=seed)

    def act(observation: Any, reward: float) -> Any:
        return policy.act(observation, reward, sample=sample)

    return Player(config.algorithm.name, config, saved.spaces, act, policy.reset)


def scripted_player(name: str, config: Config, seed: int) -> Player:
    """Returns a player for `random`, or for `module:function`, which takes an observation."""
    if name != RANDOM and not all(name.rpartition(":")):
        raise ConfigError(f"--policy: should be random or my_module:function, not {name!r}")
    function = None if name == RANDOM else find_function(name, "--policy")
    settings, spaces, _ = probe(config)
    if atari.is_atari(find_spec(settings.id)):
        settings = settings.with_defaults(frame_stack=atari.FRAME_STACK)
    rng = np.random.default_rng(seed)

    def act(observation: Any, _: float) -> Any:
        if function:
            return function(observation)
        row = spaces.observation.encode_copies([spaces.observation.copy_one(observation)])
        return spaces.action.decode_each(random_actions(spaces, row, rng))[0]

    return Player(name, config.model_copy(update={"env": settings}), spaces, act)


def record(player: Player, folder: Path, episodes: float, steps: float, seed: int) -> str:
    """Records whole episodes until there are enough of them or of steps, and says what it wrote.

    The episodes that are finished stay, also after Ctrl-C or an error.
    """
    if player.spaces.agents:
        raise ConfigError("record takes an environment with one agent, and not a PettingZoo game")
    seed_global_generators(2**63 + seed)
    first_seed, settings = env_seed(2**63 + seed, Stream.ENVIRONMENTS, 0, 1), player.config.env
    total, line_due = 0.0, Every(10.0, wait_first=True)
    with (
        torch_threads(1),
        closing(make_single(settings, disable_env_checker=True)) as env,
        closing(Writer(folder, env, settings, player.name)) as writer,
    ):
        while writer.episodes < episodes and writer.steps < steps:
            try:
                episode = _play(player, env, None if writer.episodes else first_seed)
            except KeyboardInterrupt:
                if not writer.episodes:
                    raise
                break
            except Exception as error:
                raise RunError(
                    f"episode {writer.episodes + 1} failed, and {folder} keeps those before it: "
                    f"{describe_error(error)}"
                ) from error
            # A signal waits until the file is whole again.
            with Interrupt(exit_when_stuck=True) as interrupt, watchdog.saving():
                writer.add(episode)
            total += sum(episode.rewards)
            if interrupt.requested:
                break
            if line_due():
                log.info("recorded %d episodes", writer.episodes)
    mean = total / writer.episodes
    return f"{writer.episodes:,} episodes, {writer.steps:,} steps, mean return {mean:.2f}"


def _play(player: Player, env: gym.Env[Any, Any], seed: int | None) -> Episode:
    name, space, episode = player.config.env.id, player.spaces.action, Episode()
    seen = player.spaces.observation
    kept = ("lives", *player.config.env.info_metrics)
    observation, info = expect_result(name, "reset", env.reset(seed=seed))
    reward, is_over = 0.0, False
    player.reset()
    while True:
        row = seen.encode_copies([seen.copy_one(observation)])
        episode.observations.append(copy.deepcopy(observation))
        episode.infos.append({key: as_number(info[key], key) for key in kept if key in info})
        if is_over or len(episode.actions) == player.config.evaluation.max_steps:
            return episode
        action = player.act(observation, reward)
        space.encode_one(action)
        chosen, result = copy.deepcopy(action), expect_result(name, "step", env.step(action))
        observation, reward, terminated, truncated, info = result
        executed = chosen if info.get(EXECUTED) is None else copy.deepcopy(info[EXECUTED])
        stored = space.encode_one(executed)[None]
        is_masked = isinstance(seen, Composite) and seen.mask is not None
        if is_masked and not allows_the_actions(seen, space, row, stored).all():  # type: ignore[arg-type]
            raise ValueError(f"the action {executed!r:.80} is one that its mask forbids")
        episode.actions.append(executed)
        episode.rewards.append(reward := as_number(reward, "reward"))
        episode.is_terminated, is_over = bool(terminated), terminated or truncated
