"""A trained policy, as users' own programs load and call it."""

import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from apex_zmq.acting.agent import Agent
from apex_zmq.algorithms import PolicyGradient, QLearning
from apex_zmq.config.load import load_config
from apex_zmq.envs.stepping.checks import as_number, find_glitches
from apex_zmq.errors import ConfigError
from apex_zmq.experience.rows import FINAL, FIRST, Columns, Step
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.spaces.policy_encoder import PolicyEncoder
from apex_zmq.storage.checkpoint import Checkpoint, read_counters
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.storage.saved_config import expect_torso_consent

log = logging.getLogger(__name__)


def load_checkpoint(path: Path, which: str | int) -> Checkpoint:
    """Loads the checkpoint file `path`, or a run's checkpoint by its name or its step count."""
    run_dir = RunDirectory(path)
    paths = [path] if path.is_file() else run_dir.checkpoints_for(which)
    if not paths:
        raise ConfigError(f"{path} holds no checkpoint{' named previous' * (which == 'previous')}")
    if which == "best" and paths[1:] and read_counters(paths[1]).get("best_is_stale"):
        paths = run_dir.checkpoints_for("last")
    return Checkpoint.first_whole(paths)


def load_to_act(path: Path, which: str | int) -> Checkpoint:
    """Loads a checkpoint, and refuses one that would import code which the user has not named.

    A user's torso or algorithm must be imported already, or be named in the run's config.yaml too.
    """
    checkpoint, config = load_checkpoint(path, which), RunDirectory(path).config
    for part, name in zip(("torso", "algorithm"), checkpoint.config.policy_names, strict=True):
        module = name.rpartition(":")[0]
        at_hand = not module or module in sys.modules
        if not (at_hand or (config.is_file() and name in load_config(config).policy_names)):
            raise ConfigError(f"{path}: its {part} is {name}; import {module} before you load it")
    expect_torso_consent(checkpoint.config, path)
    log.info("using %s", checkpoint.describe(None if path.is_file() else str(which)))
    return checkpoint


def agent_of(saved: Checkpoint, slots: int) -> Agent:
    agent = Agent(ResolvedConfig(saved.config, saved.spaces), slots)
    agent.load(saved.arrays["network"])
    return agent


class Policy:
    """A trained policy. `apex_zmq.load_policy` makes it.

    Its methods raise ValueError for an observation that its space rules out, or that is not finite.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, self._spaces = checkpoint, checkpoint.spaces
        space, critic_only = self._spaces.observation, checkpoint.config.network.critic_only
        self._for_policy, self._for_critic = (
            PolicyEncoder(space, critic_only),
            PolicyEncoder(space, ()),
        )
        self._rng = np.random.default_rng()
        self._agent = agent_of(checkpoint, 1)
        self._batch: Agent | None = None
        self._batch_size = 0
        self._is_first = self._batch_is_first = True

    def reset(self, *, seed: int | None = None) -> None:
        """Clears the frame stack and the recurrent state. Call it at each episode's start.

        A `seed` makes the samples from then on repeatable.
        """
        self._is_first = self._batch_is_first = True
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, reward: float | None = None, *, sample: bool = False) -> Any:
        """Returns the action, as the environment takes it. `reward` came with the observation.

        The action is the greedy one, or with `sample` a draw from the policy's distribution.
        """
        step = self._step(
            [observation], [self._or_zero(reward, self._is_first)], FIRST * self._is_first
        )
        actions = self._choose(self._agent, step, sample=sample)
        self._is_first, action = False, self._spaces.action.decode_each(actions)[0]
        return action.item() if isinstance(action, np.integer) else action

    def act_batch(
        self, observations: Any, rewards: Any = None, first: Any = False, *, sample: bool = False
    ) -> Any:
        """Acts in several environments, each with its own frame stack and recurrent state.

        `observations` is a batch as a `VectorEnv` gives it, and the result suits its `step`.
        A list of observations gives a sequence of actions. `first` is true where an episode starts.
        """
        step = self._step(
            observations, 0.0 if rewards is None else rewards, FIRST * np.asarray(first, bool)
        )
        if self._batch is None or self._batch_size != len(step.envs):
            self._batch_size, self._batch_is_first = len(step.envs), True
            self._batch = agent_of(self._checkpoint, self._batch_size)
        step.flags[:] |= FIRST * self._batch_is_first
        self._or_zero(rewards, bool((step.flags & FIRST).all()))
        actions = self._choose(self._batch, step, sample=sample)
        self._batch_is_first, space = False, self._spaces.action
        return (space.decode_each if isinstance(observations, list) else space.decode)(actions)

    def value(self, observation: Any, reward: float | None = None) -> float:
        """Estimates the discounted return, without advancing the frame stack or LSTM state."""
        return float(self._look(observation, reward, for_critic=True)["value"][0])

    @torch.no_grad()
    def action_values(self, observation: Any, reward: float | None = None) -> np.ndarray:
        """Returns each action's Q-value, -inf if masked, without advancing the policy's state."""
        if not isinstance(algorithm := self._agent.algorithm, QLearning):
            raise ValueError(
                f"{algorithm.settings.name} has no value for each action; use `value`, or "
                "`probabilities` for a policy gradient"
            )
        self._look(observation, reward)
        assert self._agent.inputs
        return algorithm.action_values(self._agent.inputs)[0][0].numpy()

    @torch.no_grad()
    def probabilities(self, observation: Any, reward: float | None = None) -> np.ndarray:
        """Returns the action probabilities, without advancing the policy's state.

        For an action with several discrete parts, those of each part follow one another.
        """
        algorithm, choices = self._agent.algorithm, sum(self._spaces.action.mask_counts)
        if not (isinstance(algorithm, PolicyGradient) and choices):
            raise ValueError(
                f"{algorithm.settings.name} has no probability for each action here; that takes a "
                "policy gradient and discrete actions. Q-learning has `action_values`"
            )
        self._look(observation, reward)
        assert self._agent.inputs
        return algorithm.outputs(self._agent.inputs).policy[0, :choices].exp().numpy()

    def _choose(self, agent: Agent, step: Step, *, sample: bool) -> np.ndarray:
        return (agent.act(step, self._rng) if sample else agent.greedy(step))["action"]

    def _look(self, observation: Any, reward: float | None, *, for_critic: bool = False) -> Columns:
        flags = FINAL | FIRST * self._is_first  # a final observation may mask every action
        step = self._step([observation], [self._or_zero(reward, self._is_first)], flags, for_critic)
        return self._agent.greedy(step, remember=False)

    def _or_zero(self, reward: Any, is_first: bool) -> Any:
        if reward is None and self._agent.algorithm.sees_reward and not is_first:
            raise ValueError(
                "this policy's memory sees rewards: pass the reward that came with the "
                "observation, or call reset() if an episode has begun"
            )
        return 0.0 if reward is None else reward

    def _step(self, observations: Any, rewards: Any, flags: Any, for_critic: bool = False) -> Step:
        try:
            rows = (self._for_critic if for_critic else self._for_policy).encode(observations)
            if isinstance(rewards, list):
                rewards = [as_number(reward, "reward") for reward in rewards]
            step = Step(
                rows,
                _for_each(rewards, len(rows), "rewards").astype(np.float64),
                _for_each(flags, len(rows), "values of `first`").astype(np.uint8),
                np.arange(len(rows)),
                np.empty((len(rows), 0)),
            )
            for glitch in find_glitches(self._spaces, step).values():
                raise ValueError(glitch)
        except ValueError as error:
            raise ValueError(
                f"the policy was given {error}. Give it what make_env's environment returns"
            ) from None
        return step


def _for_each(values: Any, count: int, name: str) -> np.ndarray:
    if np.shape(values) not in ((), (count,)):
        raise ValueError(f"{name} of the shape {np.shape(values)}, for {count} observations")
    return np.broadcast_to(values, count)
