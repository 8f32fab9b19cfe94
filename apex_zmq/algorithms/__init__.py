"""The algorithms, by the name that a config gives them."""

from typing import Any

from apex_zmq.algorithms.a3c import A3c
from apex_zmq.algorithms.apex import Apex
from apex_zmq.algorithms.appo import Appo
from apex_zmq.algorithms.base import Algorithm
from apex_zmq.algorithms.dpg import Dpg
from apex_zmq.algorithms.impala import Impala
from apex_zmq.algorithms.iqn import Iqn
from apex_zmq.algorithms.r2d2 import R2d2
from apex_zmq.algorithms.rainbow import Rainbow
from apex_zmq.config.schema import Config
from apex_zmq.config.validate import nearest
from apex_zmq.envs.spaces import Spaces
from apex_zmq.errors import ConfigError

ALGORITHMS: dict[str, type[Algorithm[Any, Any]]] = {
    "apex": Apex,
    "rainbow": Rainbow,
    "iqn": Iqn,
    "r2d2": R2d2,
    "dpg": Dpg,
    "impala": Impala,
    "appo": Appo,
    "a3c": A3c,
}


def find(name: str) -> type[Algorithm[Any, Any]]:
    if name not in ALGORITHMS:
        suggestion = "apex" if "dqn" in name.lower() else nearest(name, [*ALGORITHMS])
        raise ConfigError(f"algorithm.name: unknown algorithm {name}; did you mean {suggestion}?")
    return ALGORITHMS[name]


def build(config: Config, spaces: Spaces) -> Algorithm[Any, Any]:
    return find(config.algorithm.name)(config, spaces)
