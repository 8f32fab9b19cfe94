"""Acts with an algorithm's network in several environments, and remembers their episodes."""

import numpy as np
import torch

from apex_zmq import algorithms
from apex_zmq.algorithms.base import Decision, Exploration, PolicyInput
from apex_zmq.experience.rows import FIRST, Step
from apex_zmq.networks.stacking import extend_history, join
from apex_zmq.networks.weights import Weights, load_weights
from apex_zmq.resolve import ResolvedConfig


class Agent:
    """It keeps each environment's frame stack and recurrent state. A FIRST row clears both."""

    def __init__(self, resolved: ResolvedConfig, envs: int) -> None:
        with torch.random.fork_rng(devices=[]):
            self.algorithm = algorithms.build(*resolved)
        self.algorithm.network.eval()
        self.inputs: PolicyInput | None = None  # at the latest decision
        self._stack, stored = resolved.config.env.frame_stack, resolved.spaces.observation.stored
        self._history = np.zeros((envs, self._stack, *stored.shape), stored.dtype)
        self._state = np.zeros((envs, self.algorithm.state_size), np.float32)

    def load(self, weights: Weights) -> None:
        load_weights(self.algorithm.network, weights)

    def decide(
        self, step: Step, exploration: Exploration | None = None, *, remember: bool = True
    ) -> Decision:
        """Chooses an action in each of the step's environments.

        Without `exploration`, it is greedy.
        """
        envs = slice(None) if len(step.envs) == len(self._state) else step.envs
        history = extend_history(self._history[envs], step, self._stack)
        state = self._state[envs]
        if state.size:
            state = state * ((step.flags & FIRST) == 0)[:, None]
        with torch.inference_mode():
            stacked = join(torch.from_numpy(history))
            reward = torch.from_numpy(step.reward.astype(np.float32))
            inputs = self.inputs = PolicyInput(stacked, reward, torch.from_numpy(state))
            if exploration:
                decision = self.algorithm.act(inputs, exploration)
            else:
                action, value, after = (x.numpy() for x in self.algorithm.greedy(inputs))
                decision = Decision(action, value, {}, after)
        if remember and self._stack > 1:
            self._history[envs] = history
        if remember and state.size:
            self._state[envs] = decision.state
        decision.extras["state"] = state
        return decision
