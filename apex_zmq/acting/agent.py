"""Chooses actions with an algorithm's network, in several environments at once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from apex_zmq.acting.frame_stacks import FrameStacks
from apex_zmq.algorithms.base import Exploration, PolicyInput, UpdateContext
from apex_zmq.algorithms.schedules import ScheduleValues
from apex_zmq.experience.rows import FIRST, Columns, Step
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.weights import Weights, load_weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.system.devices import mark_stream
from apex_zmq.system.host_memory import host_memory

_CPU = torch.device("cpu")


class Agent:
    """Keeps each environment's frame stack and recurrent state, and clears both at a reset."""

    def __init__(self, resolved: ResolvedConfig, envs: int, device: torch.device = _CPU) -> None:
        self.algorithm = algorithm = resolved.algorithm()
        if device != _CPU:
            torch.cuda.set_device(device)
        algorithm.network.eval().to(device)
        algorithm.rng.device = self._device = device
        self._schedule = ScheduleValues(algorithm.settings, device)
        self._context = UpdateContext(algorithm.rng, self._schedule)
        self._noise = Noise(algorithm.rng.generator, device, per_row=True)
        stack, stored = resolved.config.env.frame_stack, resolved.spaces.observation.stored
        self._stacks = FrameStacks(envs, stack, stored, device)
        self._state = np.zeros((envs, algorithm.state_size), np.float32)
        self._memory = np.zeros((envs, algorithm.exploration_size), np.float32)
        # The inputs of the environments that are ready fill these from the top.
        places, numbers = np.zeros((envs, stack), np.int64), np.zeros(envs, np.float32)
        blanks = (places, numbers, self._state, numbers, self._memory)
        self._on_host = [host_memory(device).tensor(blank.copy()) for blank in blanks]
        self._inputs = [tensor.numpy() for tensor in self._on_host]
        self._on_device = [tensor.to(device, non_blocking=True) for tensor in self._on_host]
        self._tensors: dict[int, list[Tensor]] = {}
        self._count = 0
        self.stand_in: Callable[[Step], np.ndarray] | None = None  # acts in place of `greedy`
        self._act, self._greedy = (
            algorithm.captured(function, name, device, copies_inputs=False)
            for function, name in ((self._act_on, "acting"), (self._greedy_on, "greedy acting"))
        )

    @property
    def inputs(self) -> PolicyInput | None:
        """Returns the network's inputs at the latest step."""
        if not self._count:
            return None
        places, reward, state = (tensor[: self._count] for tensor in self._on_device[:3])
        return PolicyInput(self._stacks.stacked(places), reward, state)

    def load(self, weights: Weights) -> None:
        load_weights(self.algorithm.network, weights)

    def describe_items(self, rows: Columns, env_steps: int) -> Columns:
        self._schedule.advance_to(env_steps)
        return self.algorithm.describe_items(rows, self._context)

    def greedy(self, step: Step, *, remember: bool = True) -> Columns:
        """Returns the best `action` in each of the step's environments, and its `value`."""
        if self.stand_in:
            return {"action": self.stand_in(step)}
        self._take_in(step, remember=remember)
        results = self._run(self._greedy, len(step.envs))
        if remember:
            self._state[step.envs] = results["state"]
        return {name: results[name].copy() for name in ("action", "value")}

    def act(
        self,
        step: Step,
        rng: np.random.Generator,
        rank: np.ndarray | None = None,
        env_steps: int = 0,
    ) -> Columns:
        """Returns each environment's exploring `action`, prior `state`, and other outputs.

        `rank` is each environment's position in the run, from 0 to 1, and sets its epsilon or noise
        scale; None makes that 0. The next call overwrites all results but the actions.
        """
        envs, count = self._take_in(step, remember=True), len(step.envs)
        _, _, state, scale, _ = self._inputs
        self._noise.generator = rng
        scale[:count] = 0 if rank is None else self.algorithm.exploration_scale(rank, env_steps)
        results = self._run(self._act, count)
        self._state[envs], self._memory[envs] = results["state"], results.pop("memory")
        return results | {"action": results["action"].copy(), "state": state[:count]}

    def correct(self, executed: Mapping[int, np.ndarray]) -> None:
        """Tells a recurrent state which actions were executed in place of the chosen ones."""
        if executed and self._state.size:
            envs, actions = [*executed], np.stack([*executed.values()])
            self._state[envs] = self.algorithm.correct_state(self._state[envs], actions)

    def _take_in(self, step: Step, *, remember: bool) -> np.ndarray | slice:
        """Fills the network's inputs from a step, and returns an index of its environments."""
        count = self._count = len(step.envs)
        envs = slice(None) if count == len(self._state) else step.envs
        places, reward, state, _, memory = (array[:count] for array in self._inputs)
        self._stacks.add(step, places, remember=remember)
        reward[:] = step.reward
        for given, kept in ((state, self._state), (memory, self._memory)):
            if kept.size:
                given[:] = np.where((step.flags & FIRST)[:, None], 0, kept[envs])
        return envs

    def _run(self, function: Callable[..., dict[str, Tensor]], count: int) -> Columns:
        """Calls `function` on `count` inputs, padded to a power of two so that shapes are few."""
        rows = min(1 << (count - 1).bit_length(), len(self._state))
        if rows not in self._tensors:
            self._tensors[rows] = [tensor[:rows] for tensor in self._on_device]
        if self._device == _CPU:
            return {name: x.numpy()[:count] for name, x in function(*self._tensors[rows]).items()}
        for there, here in zip(self._on_device, self._on_host, strict=True):
            there.copy_(here, non_blocking=True)
        results = function(*self._tensors[rows])
        results = {name: x.to("cpu", non_blocking=True) for name, x in results.items()}
        if (done := mark_stream(self._device)) is not None:
            done.synchronize()
        return {name: x.numpy()[:count] for name, x in results.items()}

    @torch.no_grad()
    def _act_on(self, places: Tensor, reward: Tensor, state: Tensor, *rest: Tensor) -> Any:
        inputs = PolicyInput(self._stacks.stacked(places), reward, state)
        action, extras, state, memory = self.algorithm.act(inputs, Exploration(self._noise, *rest))
        return {**extras, "action": action, "state": state, "memory": memory}

    @torch.no_grad()
    def _greedy_on(self, places: Tensor, reward: Tensor, state: Tensor, *_: Tensor) -> Any:
        inputs = PolicyInput(self._stacks.stacked(places), reward, state)
        return self.algorithm.greedy(inputs)._asdict()
