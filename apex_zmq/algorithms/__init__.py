"""The algorithms, and the public names from which users write their own."""

from typing import Any

from apex_zmq.algorithms.a3c import A3c
from apex_zmq.algorithms.adaptive_sac import AdaptiveSac
from apex_zmq.algorithms.apex import Apex, ApexSettings
from apex_zmq.algorithms.appo import Appo
from apex_zmq.algorithms.base import (
    Algorithm,
    Decision,
    Exploration,
    Greedy,
    Loss,
    PolicyInput,
    StoredBatch,
    UpdateContext,
)
from apex_zmq.algorithms.bc import Bc
from apex_zmq.algorithms.btr import Btr
from apex_zmq.algorithms.cql import Cql
from apex_zmq.algorithms.dpg import Dpg
from apex_zmq.algorithms.impala import Impala
from apex_zmq.algorithms.iqn import Iqn, quantile_loss
from apex_zmq.algorithms.optimizers import Optimizer
from apex_zmq.algorithms.policy_gradient import PolicyGradient, PolicyGradientSettings, Rollouts
from apex_zmq.algorithms.ppo import Ppo
from apex_zmq.algorithms.q_learning import QLearning, QSettings, double_q, masked, of_action
from apex_zmq.algorithms.r2d2 import R2d2
from apex_zmq.algorithms.rainbow import Rainbow
from apex_zmq.algorithms.returns import NStep, n_step, rescale, unscale, v_trace
from apex_zmq.algorithms.sac import Sac
from apex_zmq.algorithms.sac_bc import SacBc
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.algorithms.settings import Settings
from apex_zmq.algorithms.transitions import Transitions
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count
from apex_zmq.config.validate import nearest
from apex_zmq.errors import ConfigError
from apex_zmq.imports import find_class
from apex_zmq.networks.noise import Noise
from apex_zmq.spaces.spaces import Spaces

__all__ = [
    "Algorithm",
    "Apex",
    "ApexSettings",
    "Count",
    "Decision",
    "Exploration",
    "Greedy",
    "Loss",
    "NStep",
    "Noise",
    "Optimizer",
    "PolicyGradient",
    "PolicyGradientSettings",
    "PolicyInput",
    "QLearning",
    "QSettings",
    "Rollouts",
    "Schedule",
    "Settings",
    "StoredBatch",
    "Transitions",
    "UpdateContext",
    "double_q",
    "masked",
    "n_step",
    "of_action",
    "quantile_loss",
    "rescale",
    "unscale",
    "v_trace",
]

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {
    "apex": Apex,
    "rainbow": Rainbow,
    "iqn": Iqn,
    "btr": Btr,
    "r2d2": R2d2,
    "dpg": Dpg,
    "sac": Sac,
    "adaptive_sac": AdaptiveSac,
    "impala": Impala,
    "appo": Appo,
    "ppo": Ppo,
    "a3c": A3c,
}
OFFLINE: dict[str, type[Algorithm[Any]]] = {"bc": Bc, "cql": Cql, "sac_bc": SacBc}
BUILT_IN = ALGORITHMS | OFFLINE


def find(name: str) -> type[Algorithm[Any]]:
    """Returns a built-in algorithm by its name, or the user's by `my_module:MyAlgorithm`."""
    if ":" in name:
        kind: type[Algorithm[Any]] = find_class(name, Algorithm, "algorithm.name")  # type: ignore[type-abstract]
        if kind.__abstractmethods__:
            missing = ", ".join(sorted(kind.__abstractmethods__))
            raise ConfigError(f"algorithm.name: {name} does not define {missing}")
        if kind.loss is Algorithm.loss and kind.update is Algorithm.update:
            raise ConfigError(f"algorithm.name: {name} defines neither loss nor update")
        return kind
    if name not in BUILT_IN:
        suggestion = "apex" if "dqn" in name.lower() else nearest(name, [*BUILT_IN])
        raise ConfigError(
            f"algorithm.name: unknown algorithm {name}; did you mean {suggestion}? Name one of "
            "your own as my_module:MyAlgorithm"
        )
    return BUILT_IN[name]


def build(config: Config, spaces: Spaces) -> Algorithm[Any]:
    return find(config.algorithm.name)(config, spaces)
