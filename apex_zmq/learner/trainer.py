"""Runs an algorithm's updates on a device, and holds its optimizers and its target network."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from apex_zmq.algorithms.base import Algorithm, UpdateContext
from apex_zmq.algorithms.diagnosis import Diagnosis
from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.algorithms.schedules import ScheduleValues, value_at
from apex_zmq.nests import leaves, map_leaves
from apex_zmq.networks.torsos import use_bfloat16
from apex_zmq.networks.weights import Weights, load_weights, to_arrays
from apex_zmq.spaces.observations import images_of
from apex_zmq.system.devices import gpu_kernels

_LEAST_GAP, _MOST_GAP = 50, 2_000  # in updates, from one that is diagnosed to the next


class Trainer:
    """Makes gradient updates without waiting for a GPU. A second thread may call `prepare`."""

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
            with torch.no_grad():  # or the copy of a TorchScript module would track gradients
                target = copy.deepcopy(self.network).requires_grad_(False).eval()
        optimizers = algorithm.make_optimizers()
        self.context = UpdateContext(algorithm.rng, self._schedule, target, optimizers, group)
        self._sums: dict[str, Tensor] = {}
        self._summed = 0
        # What the update first does with its batch. For a GPU, that gathers and prepares the rows.
        self.first_step: Callable[[Any], Any] = lambda batch: batch
        # A user's module may replace its buffers, so a function that writes to them stays eager.
        config, is_alone = algorithm.config, group.size == 1
        is_plain = is_alone and (bool(config.learner.capture) or not config.has_own_policy)
        capture = functools.partial(algorithm.captured, device=device, allowed=is_alone)
        update = self._update if algorithm.updates.per_batch > 1 else self._only_update
        may_capture = is_plain if algorithm.trains_on_actors else is_alone
        self._begin = capture(self._begin_batch, "a batch's start")
        self._eager_step, self._diagnosis = update, Diagnosis()
        self._watch_at = _LEAST_GAP // 5  # updates; the first ones are for the recording
        self._step = capture(update, "the update", allowed=may_capture)
        self._move = capture(self._move_target, "the target's update", allowed=is_plain)
        self._has_own_policy = config.has_own_policy
        self._moves_within_step = is_plain and algorithm.updates.target_every == 1

    @property
    def path(self) -> str:
        """Returns how updates run: `eager`, or replayed from a recorded `tape` or `cuda graph`."""
        return self._step.path

    def kernels(self, *, repeats: bool = False) -> AbstractContextManager[None]:
        """Returns a context that picks fast GPU kernels, or with `repeats` deterministic ones."""
        if self.device.type == "cpu":
            return nullcontext()
        config = self.algorithm.config
        rounds = config.learner.mixed_precision and bool(
            images_of(self.algorithm.spaces.observation)
        )
        return gpu_kernels(rounds=rounds, repeats=repeats)

    def prepare(self, batch: Any) -> Any:
        with torch.no_grad():
            return self.algorithm.prepare(batch)

    def train(self, batch: Any, env_steps: int = 0) -> Iterator[Tensor | None]:
        """Makes the updates of a batch, and yields the new priorities of each, if any."""
        updates = self.algorithm.updates
        self._schedule.advance_to(env_steps)
        for part in self._parts(batch) if updates.per_batch > 1 else [batch]:
            if self._has_own_policy:
                self._follow_freezing()
            priorities = self._step(part) if self.updates < self._watch_at else self._watched(part)
            self.updates += 1
            self._summed += 1
            is_due = updates.target_every and self.updates % updates.target_every == 0
            if is_due and not self._moves_within_step:
                self._move()
            yield None if priorities is None else priorities.clone()

    def minibatches(self, rows: int) -> list[slice]:
        count = self.algorithm.updates.minibatches
        edges = [rows * i // count for i in range(count + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    @property
    def loss_sum(self) -> Tensor:
        """Returns the sum of the losses since `take_statistics`. One NaN makes it NaN."""
        return self._sums["loss"].clone() if self._sums else torch.zeros(())

    def take_statistics(self) -> dict[str, float]:
        """Returns the means of the loss and other statistics since the last call, or {}."""
        if not self._summed:
            return {}
        means = {name: float(total) / self._summed for name, total in self._sums.items()}
        torch._foreach_zero_([*self._sums.values()])
        self._summed, rate = 0, self.algorithm.settings.learning_rate
        return {
            **means,
            **self._diagnosis.results(),
            "learning_rate": value_at(rate, self._schedule.env_steps),
        }

    def state(self) -> dict[str, Weights]:
        """Returns the network, the target network and the optimizers' state, for a checkpoint."""
        state = {"network": self.network.state_dict(), "optimizer": self._optimizer_state()}
        if self.context.target is not None:
            state["target"] = self.context.target.state_dict()
        return {group: to_arrays(tensors) for group, tensors in state.items()}

    def restore(self, state: dict[str, Weights], updates: int) -> None:
        """Loads what `state` returned. Given only a network, the target becomes its copy."""
        self.updates = updates
        load_weights(self.network, state["network"])
        if self.context.target is not None:
            load_weights(self.context.target, state.get("target", state["network"]))
        if "optimizer" in state:
            for name, tensor in self._optimizer_state().items():
                tensor.copy_(torch.from_numpy(state["optimizer"][name]))

    def _watched(self, part: Any) -> Tensor | None:
        """Makes an update that is diagnosed. They are counted out, so that a seed still repeats."""
        self._watch_at = self.updates + min(max(self.updates // 4, _LEAST_GAP), _MOST_GAP)
        with Diagnosis() as self._diagnosis:
            return self._eager_step(part)

    def _follow_freezing(self) -> None:
        """Discards the recorded update if a user's code has frozen or unfrozen a layer."""
        if sum(each.follow_freezing() for each in self.context.optimizers.values()):
            self._step.forget()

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
            return self.algorithm.begin_batch(self.first_step(batch), self.context)

    def _only_update(self, batch: Any) -> Tensor | None:
        return self._update(self._begin_batch(batch))

    def _update(self, batch: Any) -> Tensor | None:
        loss = self.algorithm.update(batch, self.context)
        values = {"loss": loss.total, **loss.statistics}
        for name, value in values.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros((), device=self.device)
            self._sums[name] += value.detach().reshape(())
        if self._moves_within_step:
            self._move_target()
        return None if loss.priorities is None else loss.priorities.detach().float()

    def _move_target(self) -> None:
        self.algorithm.update_target(self.context.target)

    def _optimizer_state(self) -> dict[str, Tensor]:
        """Returns the optimizers' tensors, named by parameter, and by optimizer if ambiguous."""
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        state: dict[str, Tensor] = {}
        for owner, optimizer in self.context.optimizers.items():
            for parameter, kind, tensor in optimizer.state():
                name = f"{names[parameter]}.{kind}"  # type: ignore[index]
                state[f"{name}.{owner}" if name in state else name] = tensor
        return state


def _select(batch: Any, rows: slice | Tensor) -> Any:
    return map_leaves(lambda x: x[rows] if x.ndim else x, batch, Tensor)
