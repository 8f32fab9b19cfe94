"""Estimates what a step costs an actor and the learner.

The network's cost is counted and not timed, so a busy moment cannot change the choice of a device.
The rates only have to be right within a factor of about two.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from apex_zmq import algorithms
from apex_zmq.algorithms import Algorithm, PolicyInput
from apex_zmq.flows import FLOWS, Flow
from apex_zmq.resolve import ResolvedConfig

_CPU_PRODUCTS, _GPU_PRODUCTS = 25e9, 40e12  # multiplications a second, on one core and on a GPU
_CPU_UPDATE_SECONDS = 0.0005  # that an update takes however small it is
_GRAPH_UPDATE_SECONDS, _EAGER_UPDATE_SECONDS = 0.001, 0.01  # the same on a GPU
_ROW_SECONDS = 10e-6  # that an actor spends on a step besides the environment and the network


class Costs(NamedTuple):
    flow: Flow
    env_seconds: float  # of one step
    products: int  # multiplications in the network, for one observation
    update_products: float
    updates_per_step: float  # that the learner makes for each step of the actors
    most_envs: float  # of all actors, whose chunks under way the run can take
    is_captured_on_gpu: bool
    trains_on_actors: bool

    @classmethod
    def of(cls, resolved: ResolvedConfig) -> "Costs":
        with torch.random.fork_rng(devices=[]):
            algorithm = algorithms.build(*resolved)
            products = _products(algorithm)
        config, flow, updates = resolved.config, FLOWS[algorithm.flow], algorithm.updates
        steps = config.learner.batch_size * algorithm.window.trained / updates.minibatches
        uses = flow.uses_per_step(config, updates.passes)
        lag = math.inf if updates.max_policy_lag is None else updates.max_policy_lag
        in_flight = flow.most_steps_in_flight(config, lag * steps / uses)
        in_flight = min(in_flight, (config.stop.env_steps or math.inf) / 10)
        return cls(
            flow,
            resolved.measured.step_seconds,
            products,
            flow.network_passes * steps * products,
            uses / steps,
            in_flight / (flow.chunks_in_flight * config.actors.chunk_length),
            config.captures("cuda"),
            algorithm.trains_on_actors,
        )

    @property
    def inference_seconds(self) -> float:
        """Returns the time of one observation's forward pass, on one core."""
        return self.products / _CPU_PRODUCTS

    def actor_seconds(self, *, on_gpu: bool) -> float:
        """Returns the CPU time that an actor spends on one environment step."""
        return self.env_seconds + _ROW_SECONDS + (0 if on_gpu else self.inference_seconds)

    def cpu_update_seconds(self, threads: int) -> float:
        return _CPU_UPDATE_SECONDS + self.update_products / (_CPU_PRODUCTS * threads**0.7)

    @property
    def gpu_update_seconds(self) -> float:
        least = _GRAPH_UPDATE_SECONDS if self.is_captured_on_gpu else _EAGER_UPDATE_SECONDS
        return least + self.update_products / _GPU_PRODUCTS


@torch.no_grad()
def _products(algorithm: Algorithm[Any]) -> int:
    """Counts the multiplications of one forward pass, for one observation.

    A weight counts once, and in a convolution or a dense layer once for each of its uses.
    """
    network = algorithm.network.eval()
    dtype, (*sides, channels) = algorithm.spaces.observation.stored
    uses = dict.fromkeys(network.parameters(), 0)

    def count(layer: Any, _: Any, output: Tensor) -> None:
        if layer.weight in uses:
            uses[layer.weight] += output.numel() // len(layer.weight)

    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            layer.register_forward_hook(count)
    shape = (1, *sides, channels * algorithm.config.env.frame_stack)
    blank = torch.zeros(shape, dtype=getattr(torch, dtype))
    algorithm.greedy(PolicyInput(blank, torch.zeros(1), torch.zeros(1, algorithm.state_size)))
    return sum(weight.numel() * max(1, times) for weight, times in uses.items())
