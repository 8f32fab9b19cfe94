"""What every algorithm's update shares: the optimizer, the target network and the precision."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from apex_zmq.algorithms.base import Algorithm, Batch, Settings
from apex_zmq.algorithms.optimizers import Optimizer, take_gradients
from apex_zmq.errors import ConfigError
from apex_zmq.networks.weights import Weights, to_arrays


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [] if name == "cpu" else [f"cuda:{i}" for i in range(torch.cuda.device_count())]
    if name == "cuda" and gpus:
        name = gpus[0]
    if name not in ("cpu", *gpus):
        raise ConfigError(
            f"learner.device: no device {name} here; use {', '.join(['auto', 'cpu', *gpus])}"
        )
    return torch.device(name)


class Trainer:
    """One thread may `prepare` while another calls the rest. `update` never waits for a GPU."""

    def __init__(self, algorithm: Algorithm[Any, Any], device: torch.device) -> None:
        self.algorithm = algorithm
        self.device = device
        self.network = algorithm.network.to(device)
        self.updates = 0
        self.mixed_precision = (
            algorithm.config.learner.mixed_precision
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        self._settings: Settings = algorithm.settings
        self._optimizer = Optimizer(self.network, self._settings)
        self._target = self._copy_network()
        self._sums: dict[str, Tensor] = {}
        self._summed = 0

    def prepare(self, batch: Batch) -> Any:
        with torch.no_grad(), self._precision():
            return self.algorithm.prepare(batch, self._target)

    def update(self, prepared: Any) -> Tensor:
        """One optimizer step. Returns the batch's new priorities."""
        with self._precision():
            loss = self.algorithm.loss(prepared)
        loss.total.backward()
        self._optimizer.step(
            take_gradients(self._optimizer.parameters), self._settings.learning_rate
        )
        self.updates += 1
        if self.updates % self._settings.target_every_updates == 0:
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
        return means

    def state(self) -> dict[str, Weights]:
        """All that the next update depends on, but `updates`."""
        return {
            "network": to_arrays(self.network.state_dict()),
            "target": to_arrays(self._target.state_dict()),
            "optimizer": to_arrays(self._optimizer.state()),
        }

    def _copy_network(self) -> nn.Module:
        return copy.deepcopy(self.network).requires_grad_(False)

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision)
