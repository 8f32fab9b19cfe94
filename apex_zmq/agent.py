"""Acts with an algorithm's network in several environments, and remembers their episodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from apex_zmq import algorithms
from apex_zmq.algorithms.base import Exploration, PolicyInput, UpdateContext
from apex_zmq.algorithms.schedules import ScheduleValues
from apex_zmq.capture.captured import Captured
from apex_zmq.experience.rows import FIRST, Columns, Step
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.stacking import extend_history, join
from apex_zmq.networks.weights import Weights, load_weights
from apex_zmq.resolve import ResolvedConfig

_CPU = torch.device("cpu")


class Exploring(NamedTuple):
    generator: np.random.Generator
    # [N] each environment's place among all the run's, from 0 to 1. Without it, only the policy's
    # own randomness is left.
    rank: np.ndarray | None = None
    env_steps: int = 0  # of the whole run


class Choice(NamedTuple):
    action: np.ndarray  # [N, ...] as stored
    value: np.ndarray  # [N] the estimated return, of a greedy choice
    extras: Columns  # each [N, ...]; they last until the next choice


class Agent:
    """It keeps each environment's frame stack and recurrent state. A FIRST row clears both."""

    def __init__(self, resolved: ResolvedConfig, envs: int, device: torch.device = _CPU) -> None:
        with torch.random.fork_rng(devices=[]):
            self.algorithm = algorithm = algorithms.build(*resolved)
        algorithm.network.eval().to(device)
        algorithm.rng.device = self._device = device
        self._schedule = ScheduleValues(algorithm.settings, device)
        self._context = UpdateContext(algorithm.rng, self._schedule)
        self._noise = Noise(algorithm.rng.generator, device, per_row=True)
        self._stack, stored = resolved.config.env.frame_stack, resolved.spaces.observation.stored
        self._history = np.zeros((envs, self._stack, *stored.shape), stored.dtype)
        self._state = np.zeros((envs, algorithm.state_size), np.float32)
        self._memory = np.zeros((envs, algorithm.exploration_size), np.float32)
        # The inputs of the environments that are ready fill these from the top.
        reward, scale = np.zeros((2, envs), np.float32)
        self._inputs = [
            self._history.copy(),
            reward,
            self._state.copy(),
            scale,
            self._memory.copy(),
        ]
        self._tensors: dict[int, list[Tensor]] = {}
        self._count = 0
        self._act, self._greedy = (
            Captured(
                function,
                algorithm,
                name,
                enabled=device == _CPU and resolved.config.captures("cpu"),
                copies_inputs=False,
            )
            for function, name in ((self._act_on, "acting"), (self._greedy_on, "greedy acting"))
        )

    @property
    def inputs(self) -> PolicyInput | None:
        """Returns what the latest choice was made from."""
        if not self._count:
            return None
        history, reward, state = (torch.from_numpy(x[: self._count]) for x in self._inputs[:3])
        return PolicyInput(join(history), reward, state)

    def load(self, weights: Weights) -> None:
        load_weights(self.algorithm.network, weights)

    def describe_items(self, rows: Columns, env_steps: int) -> Columns:
        self._schedule.advance_to(env_steps)
        return self.algorithm.describe_items(rows, self._context)

    def decide(
        self, step: Step, exploring: Exploring | None = None, *, remember: bool = True
    ) -> Choice:
        """Chooses an action in each of the step's environments, greedily unless `exploring`."""
        count = self._count = len(step.envs)
        envs = slice(None) if count == len(self._state) else step.envs
        history, reward, state, scale, memory = (array[:count] for array in self._inputs)
        if self._stack == 1:
            history[:, 0] = step.observation
        else:
            history[:] = extend_history(self._history[envs], step, self._stack)
        reward[:] = step.reward
        for given, kept in ((state, self._state), (memory, self._memory)):
            if kept.size:
                given[:] = np.where((step.flags & FIRST)[:, None], 0, kept[envs])
        if exploring:
            self._noise.generator, rank, env_steps = exploring
            scale[:] = 0 if rank is None else self.algorithm.exploration_scale(rank, env_steps)
        results = self._run(self._act if exploring else self._greedy, count)
        action, after = results.pop("action").copy(), results.pop("state")
        if remember and self._stack > 1:
            self._history[envs] = history
        if remember and state.size:
            self._state[envs] = after
        if not exploring:
            return Choice(action, results["value"].copy(), {})
        self._memory[envs] = results.pop("memory")
        return Choice(action, np.empty(0), results | {"state": state})

    def _run(self, function: Callable[..., dict[str, Tensor]], count: int) -> Columns:
        """Rounds the rows up to a power of two, so that few shapes need recording."""
        rows = min(1 << (count - 1).bit_length(), len(self._state))
        if rows not in self._tensors:
            self._tensors[rows] = [torch.from_numpy(array[:rows]) for array in self._inputs]
        if self._device == _CPU:
            return {name: x.numpy()[:count] for name, x in function(*self._tensors[rows]).items()}
        results = function(*(x.to(self._device, non_blocking=True) for x in self._tensors[rows]))
        return {name: x.cpu().numpy()[:count] for name, x in results.items()}

    @torch.no_grad()
    def _act_on(self, history: Tensor, reward: Tensor, state: Tensor, *rest: Tensor) -> Any:
        inputs = PolicyInput(join(history), reward, state)
        action, extras, state, memory = self.algorithm.act(inputs, Exploration(self._noise, *rest))
        return {**extras, "action": action, "state": state, "memory": memory}

    @torch.no_grad()
    def _greedy_on(self, history: Tensor, reward: Tensor, state: Tensor, *_: Tensor) -> Any:
        return self.algorithm.greedy(PolicyInput(join(history), reward, state))._asdict()
