"""Where a network looks: Grad-CAM (Selvaraju et al., 2017) of its value, at the last convolution.

Each position keeps its own gradient. The paper averages them, which suits a network that averages
its features too, but these torsos flatten them. Evidence for and against the value counts alike.
"""

import re

import numpy as np
import torch
from torch import Tensor, nn

from apex_zmq.acting.agent import Agent
from apex_zmq.algorithms.base import PolicyInput
from apex_zmq.errors import ConfigError
from apex_zmq.networks.images import ImageLayers


class Saliency:
    def __init__(self, agent: Agent) -> None:
        self._algorithm = agent.algorithm
        layers = [
            (n, m) for n, m in agent.algorithm.network.named_modules() if isinstance(m, nn.Conv2d)
        ]
        if not layers:
            raise ConfigError("--grad-cam: this run's network has no convolutions")
        # Of two torsos use the critic's, which gives the value. Of several images use the first.
        layers = [(n, m) for n, m in layers if not n.startswith(("policy.", "average."))]
        branch = re.match(r".*\.branches\.\d+\.", layers[0][0])
        self._layer = [m for n, m in layers if not branch or n.startswith(branch[0])][-1]
        self._stretch = [1.0, 1.0]  # the map also covers any padding, which is cut off again
        for owner in agent.algorithm.network.modules():
            if isinstance(owner, ImageLayers) and self._layer in owner.children():
                pairs = zip(owner.sides, owner.padding, strict=True)
                self._stretch = [1 + padding / side for side, padding in pairs]

    def of(self, inputs: PolicyInput, size: tuple[int, ...]) -> np.ndarray:
        """Returns the [height, width] saliency of the first environment, from 0 to 1."""
        kept: list[Tensor] = []

        def keep(_: nn.Module, __: object, output: Tensor) -> Tensor:
            kept.append(output if output.requires_grad else output.requires_grad_())
            return output.clone()  # the next layer may work in place

        with self._layer.register_forward_hook(keep):
            value = self._algorithm.greedy(PolicyInput(*(x[:1].clone() for x in inputs))).value
        (gradient,) = torch.autograd.grad(value.sum(), kept[-1], materialize_grads=True)
        heat = (gradient * kept[-1].detach()).sum(1, keepdim=True).abs()
        padded = [round(side * by) for side, by in zip(size, self._stretch, strict=True)]
        heat = nn.functional.interpolate(heat, padded, mode="bilinear")[0, 0, : size[0], : size[1]]
        return (heat / heat.max().clamp(min=1e-12)).numpy()


def overlay(picture: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Dims the picture, and adds a glow from red to yellow."""
    glow = 255 * np.stack([(2 * heat).clip(0, 1), heat**2, np.zeros_like(heat)], axis=-1)
    share = 0.7 * heat[..., None]
    return (0.75 * picture * (1 - share) + glow * share).astype(np.uint8)
