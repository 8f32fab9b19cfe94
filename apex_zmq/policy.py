"""Acting with a network: for several environments in the roles, and for one in users' code."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.base import Decision, Exploration, Seen
from apex_zmq.checkpoint import Checkpoint
from apex_zmq.config.load import load_config
from apex_zmq.errors import ConfigError
from apex_zmq.experience.rows import FIRST, Step
from apex_zmq.networks.stacking import extend_history, join
from apex_zmq.networks.weights import Weights, load_weights
from apex_zmq.resolve import Plan
from apex_zmq.run_dir import RunDirectory


def load_checkpoint(path: Path, which: str) -> Checkpoint:
    """A run's "best" or "last" checkpoint, or the one in a file."""
    paths = [path] if path.is_file() else RunDirectory(path).checkpoints_for(which)
    if not paths:
        raise ConfigError(f"{path} holds no checkpoint")
    return Checkpoint.first_whole(paths)


def load_to_act(path: Path, which: str) -> Checkpoint:
    """Its torso's module must be imported already, or be named by the run's config.yaml too."""
    checkpoint, config = load_checkpoint(path, which), RunDirectory(path).config
    module = (torso := checkpoint.config.network.torso).rpartition(":")[0]
    at_hand = not module or module in sys.modules
    if not (at_hand or (config.is_file() and load_config(config).network.torso == torso)):
        raise ConfigError(f"{path}: its torso is {torso}; import {module} before you load it")
    return checkpoint


class Agent:
    """An algorithm's network on the CPU, and what it remembers of each environment's episode."""

    def __init__(self, plan: Plan) -> None:
        with torch.random.fork_rng(devices=[]):
            self.algorithm = algorithms.build(*plan)
        self.algorithm.network.eval()
        self.seen: Seen | None = None  # at the latest decision
        self._stack = plan.config.env.frame_stack
        self._history: np.ndarray | None = None
        self._state: np.ndarray | None = None

    def load(self, weights: Weights) -> None:
        load_weights(self.algorithm.network, weights)

    def forget(self) -> None:
        self._history = self._state = None

    def decide(
        self, step: Step, exploration: Exploration | None = None, *, remember: bool = True
    ) -> Decision:
        """Without `exploration`, greedy."""
        history = extend_history(self._history, step, self._stack)
        state = self._state
        # Always a new array: an empty one comes back as a view, which would keep all before it.
        if state is None or not state.size:
            state = np.zeros((len(history), self.algorithm.state_size), np.float32)
        else:
            state = state * ((step.flags & FIRST) == 0)[:, None]
        with torch.inference_mode():
            stacked = join(torch.from_numpy(history))
            reward = torch.from_numpy(step.reward.astype(np.float32))
            seen = self.seen = Seen(stacked, reward, torch.from_numpy(state))
            if exploration:
                decision = self.algorithm.act(seen, exploration)
            else:
                action, value, after = (x.numpy() for x in self.algorithm.greedy(seen))
                decision = Decision(action, value, {}, after)
        if remember:
            self._history, self._state = history, decision.state
        decision.notes["state"] = state
        return decision


class Policy:
    """A trained, greedy policy for one environment. `apex_zmq.load_policy` makes it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._spaces = checkpoint.spaces
        self._agent = Agent(Plan(checkpoint.config, checkpoint.spaces))
        self._agent.load(checkpoint.arrays["network"])

    def reset(self) -> None:
        """Call at each episode's start."""
        self._agent.forget()

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        """The action, as the environment takes it. `reward` came with the observation."""
        decision = self._agent.decide(self._step(observation, reward))
        actions = self._spaces.action.decode(decision.action)
        return actions.item() if self._spaces.action.kind == "Discrete" else actions[0]

    def value(self, observation: Any, reward: float = 0.0) -> float:
        """The estimated discounted return. The frame stack and recurrent state are untouched."""
        return float(self._agent.decide(self._step(observation, reward), remember=False).value[0])

    def _step(self, observation: Any, reward: float) -> Step:
        encoded = self._spaces.observation.encode_one(observation)
        return Step(encoded, np.array([reward], np.float64), np.zeros(1, np.uint8))
