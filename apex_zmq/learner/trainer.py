"""Runs an algorithm's updates on a device, and holds its optimizers and its target network."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from apex_zmq.algorithms.base import Algorithm, UpdateContext
from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.algorithms.schedules import ScheduleValues, value_at
from apex_zmq.capture.captured import Captured
from apex_zmq.capture.nests import leaves, map_leaves
from apex_zmq.networks.torsos import use_bfloat16
from apex_zmq.networks.weights import Weights, load_weights, to_arrays


class Trainer:
    """One thread may `prepare` while another calls the rest. `train` never waits for a GPU."""

    def __init__(
        self, algorithm: Algorithm[Any], device: torch.device, group: LearnerGroup = ALONE
    ) -> None:
        self.algorithm = algorithm
        self.group = group
        self.device = algorithm.rng.device = device
        if device.type != "cpu":
            torch.cuda.set_device(device)  # or autocast and NCCL would touch GPU 0
        self.network = algorithm.network.to(device)
        self.updates = 0
        if algorithm.config.learner.mixed_precision:
            use_bfloat16(self.network, device)
        self._schedule, target = ScheduleValues(algorithm.settings, device), None
        if algorithm.updates.target_every:
            target = copy.deepcopy(self.network).requires_grad_(False).eval()
        optimizers = algorithm.make_optimizers()
        self.context = UpdateContext(algorithm.rng, self._schedule, target, optimizers, group)
        self._sums: dict[str, Tensor] = {}
        self._summed = 0
        enabled = algorithm.config.captures(device.type) and group.size == 1
        self._begin = Captured(self._begin_batch, algorithm, "a batch's start", enabled=enabled)
        update = self._update if algorithm.updates.per_batch > 1 else self._only_update
        self._step = Captured(update, algorithm, "the update", enabled=enabled)

    @property
    def path(self) -> str:
        """Returns how updates run: `eager`, `tape` or `cuda graph`."""
        return self._step.path

    def prepare(self, batch: Any) -> Any:
        with torch.no_grad():
            return self.algorithm.prepare(batch)

    def train(self, batch: Any, env_steps: int = 0) -> Iterator[Tensor | None]:
        """Makes the updates of a prepared batch, and yields the new priorities of each, if any."""
        updates = self.algorithm.updates
        self._schedule.advance_to(env_steps)
        for part in self._parts(batch) if updates.per_batch > 1 else [batch]:
            priorities = self._step(part)
            self.updates += 1
            self._summed += 1
            if updates.target_every and self.updates % updates.target_every == 0:
                self.algorithm.update_target(self.context.target)
            yield None if priorities is None else priorities.clone()

    def minibatches(self, rows: int) -> list[slice]:
        count = self.algorithm.updates.minibatches
        edges = [rows * i // count for i in range(count + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    @property
    def loss_sum(self) -> Tensor:
        """Returns the sum since the statistics were taken. It is finite only if each loss was."""
        return self._sums["loss"].clone() if self._sums else torch.zeros(())

    def take_statistics(self) -> dict[str, float]:
        """Returns the means since the last call, or nothing if there was no update."""
        if not self._summed:
            return {}
        means = {name: float(total) / self._summed for name, total in self._sums.items()}
        torch._foreach_zero_([*self._sums.values()])
        self._summed, rate = 0, self.algorithm.settings.learning_rate
        return {**means, "learning_rate": value_at(rate, self._schedule.env_steps)}

    def state(self) -> dict[str, Weights]:
        """Returns all that the next update depends on, but `updates`."""
        state = {"network": self.network.state_dict(), "optimizer": self._optimizer_state()}
        if self.context.target is not None:
            state["target"] = self.context.target.state_dict()
        return {group: to_arrays(tensors) for group, tensors in state.items()}

    def restore(self, state: dict[str, Weights], updates: int) -> None:
        """Loads a state. If it has only a network, the target is its copy."""
        self.updates = updates
        load_weights(self.network, state["network"])
        if self.context.target is not None:
            load_weights(self.context.target, state.get("target", state["network"]))
        if "optimizer" in state:
            for name, tensor in self._optimizer_state().items():
                tensor.copy_(torch.from_numpy(state["optimizer"][name]))

    def _parts(self, batch: Any) -> Iterator[Any]:
        batch, updates = self._begin(batch), self.algorithm.updates
        rows = len(leaves(batch)[0])
        for _ in range(updates.passes):
            ordered = batch
            if updates.shuffles:
                order = torch.from_numpy(self.context.rng.generator.permutation(rows))
                ordered = _select(batch, order.to(self.device, non_blocking=True))
            for part in self.minibatches(rows):
                yield _select(ordered, part) if updates.minibatches > 1 else ordered

    def _begin_batch(self, batch: Any) -> Any:
        with torch.no_grad():
            return self.algorithm.begin_batch(batch, self.context)

    def _only_update(self, batch: Any) -> Tensor | None:
        return self._update(self._begin_batch(batch))

    def _update(self, batch: Any) -> Tensor | None:
        loss = self.algorithm.update(batch, self.context)
        values = {"loss": loss.total, **loss.statistics}
        for name, value in values.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros((), device=self.device)
            self._sums[name] += value.detach().reshape(())
        return None if loss.priorities is None else loss.priorities.detach().float()

    def _optimizer_state(self) -> dict[str, Tensor]:
        """Names each tensor by its parameter, and by its optimizer too where two share one."""
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        state: dict[str, Tensor] = {}
        for owner, optimizer in self.context.optimizers.items():
            for parameter, kind, tensor in optimizer.state():
                name = f"{names[parameter]}.{kind}"  # type: ignore[index]
                state[f"{name}.{owner}" if name in state else name] = tensor
        return state


def _select(batch: Any, rows: slice | Tensor) -> Any:
    return map_leaves(lambda x: x[rows] if x.ndim else x, batch)
