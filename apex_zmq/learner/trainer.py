"""What every algorithm's update shares: the optimizer, the target network and the precision."""

import copy
import itertools
from typing import Any

import torch
from torch import Tensor, nn

from apex_zmq.algorithms.base import Algorithm, Loss, Settings
from apex_zmq.algorithms.learner_group import ALONE, LearnerGroup
from apex_zmq.algorithms.optimizers import Optimizer, take_gradients
from apex_zmq.algorithms.schedules import value_at
from apex_zmq.networks.torsos import use_bfloat16
from apex_zmq.networks.weights import Weights, load_weights, to_arrays


class _Objective(nn.Module):
    """The loss as a module's forward pass, which is what DistributedDataParallel watches."""

    def __init__(self, algorithm: Algorithm[Any, Any]) -> None:
        super().__init__()
        self.network, self._algorithm = algorithm.network, algorithm

    def forward(self, prepared: Any) -> tuple[Any, ...]:
        return tuple(vars(self._algorithm.loss(prepared)).values())


class Trainer:
    """One thread may `prepare` while another calls the rest. `update` never waits for a GPU."""

    def __init__(
        self, algorithm: Algorithm[Any, Any], device: torch.device, group: LearnerGroup = ALONE
    ) -> None:
        self.algorithm = algorithm
        self.group = algorithm.group = group
        self.device = device
        if device.type != "cpu":
            torch.cuda.set_device(device)  # or autocast and NCCL would touch GPU 0
        self.network = algorithm.network.to(device)
        self.updates = 0
        if algorithm.config.learner.mixed_precision:
            use_bfloat16(self.network, device)
        self._settings: Settings = algorithm.settings
        self._optimizer = Optimizer(self.network, self._settings)
        self._target_every = algorithm.updates.target_every
        self._target = self._copy_network() if self._target_every else None
        self._objective: nn.Module | None = None
        self._sums: dict[str, Tensor] = {}
        self._summed = 0

    def prepare(self, batch: Any) -> Any:
        with torch.no_grad():
            return self.algorithm.prepare(batch, self._target)

    def parts(self, items: int) -> list[slice]:
        """Returns the items that each of a batch's updates trains on."""
        count, passes = self.algorithm.updates.minibatches, self.algorithm.updates.passes
        edges = [items * i // count for i in range(count + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)] * passes

    def update(self, prepared: Any, part: slice = slice(None)) -> Tensor | None:
        """One optimizer step. Returns the items' new priorities, where they have any."""
        if self.algorithm.updates.minibatches > 1:
            prepared = _take(prepared, part)
        loss = self._loss(prepared)
        self.algorithm.backward(loss, prepared)
        self._optimizer.step(take_gradients(self._optimizer.parameters), self._learning_rate)
        self.updates += 1
        if self._target_every and self.updates % self._target_every == 0:
            self._target = self._copy_network()  # a new object: `prepare` may be using the old
        for name, value in {"loss": loss.total.detach(), **loss.statistics}.items():
            self._sums[name] = self._sums[name] + value if name in self._sums else value
        self._summed += 1
        return loss.priorities

    @property
    def loss_sum(self) -> Tensor:
        """Since the statistics were last taken. Not finite if any of those losses was not."""
        return self._sums.get("loss", torch.zeros(()))

    def take_statistics(self) -> dict[str, float]:
        """Means since the last call; empty if there was no update."""
        means = {name: float(total) / self._summed for name, total in self._sums.items()}
        self._sums, self._summed = {}, 0
        return {**means, "learning_rate": self._learning_rate} if means else {}

    def state(self) -> dict[str, Weights]:
        """Returns all that the next update depends on, but `updates`."""
        state = {"network": self.network.state_dict(), "optimizer": self._optimizer.state()}
        if self._target is not None:
            state["target"] = self._target.state_dict()
        return {group: to_arrays(tensors) for group, tensors in state.items()}

    def restore(self, state: dict[str, Weights], updates: int) -> None:
        """Where `state` has only a network, the target is its copy and the optimizer is new."""
        self.updates = updates
        load_weights(self.network, state["network"])
        if self._target is not None:
            load_weights(self._target, state.get("target", state["network"]))
        if "optimizer" in state:
            for name, tensor in self._optimizer.state().items():
                tensor.copy_(torch.from_numpy(state["optimizer"][name]))

    def _loss(self, prepared: Any) -> Loss:
        if self.group.size == 1:
            return self.algorithm.loss(prepared)
        # Made here, since making it is a collective call, and all must have their weights first.
        self._objective = self._objective or nn.parallel.DistributedDataParallel(
            _Objective(self.algorithm), static_graph=True
        )
        return Loss(*self._objective(prepared))

    @property
    def _learning_rate(self) -> float:
        return value_at(self._settings.learning_rate, self.algorithm.env_steps)

    def _copy_network(self) -> nn.Module:
        return copy.deepcopy(self.network).requires_grad_(False).eval()


def _take(value: Any, part: slice) -> Any:
    """Of a tensor, or of every tensor in nested named tuples."""
    if isinstance(value, Tensor):
        return value[part]
    return type(value)(*(_take(field, part) for field in value))
