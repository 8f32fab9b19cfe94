"""A trained policy, as users' own programs load and call it."""

import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq.agent import Agent
from apex_zmq.config.load import load_config
from apex_zmq.envs.checks import as_number, find_glitches
from apex_zmq.errors import ConfigError
from apex_zmq.experience.rows import FINAL, FIRST, Step
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint, read_counters
from apex_zmq.storage.run_dir import RunDirectory

log = logging.getLogger(__name__)


def load_checkpoint(path: Path, which: str | int) -> Checkpoint:
    """Returns a run's checkpoint, by its name or its steps, or the one in a file."""
    run_dir = RunDirectory(path)
    paths = [path] if path.is_file() else run_dir.checkpoints_for(which)
    if not paths:
        raise ConfigError(f"{path} holds no checkpoint{' named previous' * (which == 'previous')}")
    if which == "best" and paths[1:] and read_counters(paths[1]).get("best_is_stale"):
        paths = run_dir.checkpoints_for("last")
    return Checkpoint.first_whole(paths)


def load_to_act(path: Path, which: str | int) -> Checkpoint:
    """Loads a checkpoint whose own modules are imported, or named by the run's config.yaml too."""
    checkpoint, config = load_checkpoint(path, which), RunDirectory(path).config
    for part, name in zip(("torso", "algorithm"), checkpoint.config.policy_names, strict=True):
        module = name.rpartition(":")[0]
        at_hand = not module or module in sys.modules
        if not (at_hand or (config.is_file() and name in load_config(config).policy_names)):
            raise ConfigError(f"{path}: its {part} is {name}; import {module} before you load it")
    log.info("using %s", checkpoint.describe(None if path.is_file() else str(which)))
    return checkpoint


class Policy:
    """A trained, greedy policy for one environment. `apex_zmq.load_policy` makes it.

    Its methods raise ValueError for an observation that its space rules out, or that is not finite.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._spaces = checkpoint.spaces
        self._agent = Agent(ResolvedConfig(checkpoint.config, checkpoint.spaces), 1)
        self._agent.load(checkpoint.arrays["network"])
        self._is_first = True

    def reset(self) -> None:
        """Clears the frame stack and the recurrent state. Call it at each episode's start."""
        self._is_first = True

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        """Returns the action, as the environment takes it. `reward` came with the observation."""
        decision = self._agent.decide(self._step(observation, reward, 0))
        self._is_first, action = False, self._spaces.action.decode_each(decision.action)[0]
        return action.item() if isinstance(action, np.integer) else action

    def value(self, observation: Any, reward: float = 0.0) -> float:
        """Returns the estimated discounted return. The frame stack and recurrent state stay."""
        step = self._step(observation, reward, FINAL)  # which may mask every action
        return float(self._agent.decide(step, remember=False).value[0])

    def _step(self, observation: Any, reward: float, flags: int) -> Step:
        try:
            step = Step(
                self._spaces.observation.encode_one(observation),
                np.array([as_number(reward, "reward")], np.float64),
                np.array([flags | FIRST * self._is_first], np.uint8),
                np.zeros(1, np.int64),
                np.empty((1, 0)),
            )
            for glitch in find_glitches(self._spaces, step).values():
                raise ValueError(glitch)
        except ValueError as error:
            raise ValueError(
                f"the policy was given {error}. Give it what make_env's environment returns"
            ) from None
        return step
