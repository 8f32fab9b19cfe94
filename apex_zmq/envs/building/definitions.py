"""Copies a script's or a notebook's definitions to a process that could not import them.

They are pickled, so they may pass only from a parent to its own child, and never over the network.
"""

import pickle
import sys
from collections.abc import Iterable

import cloudpickle
import gymnasium as gym

from apex_zmq.envs.building.make import find_spec
from apex_zmq.errors import ConfigError

_MAIN = "__main__:"


def dump(config_env_id: str, own_names: Iterable[str]) -> bytes:
    """Pickles the environment's registration, and the named objects that `__main__` defines."""
    spec = find_spec(config_env_id)
    is_imported = ":" in config_env_id and not config_env_id.startswith(_MAIN)
    specs = [] if is_imported or spec.id not in gym.registry else [spec]
    names = [config_env_id, *own_names, *(str(spec.entry_point) for spec in specs)]
    defined = vars(sys.modules["__main__"])
    needed = {name.removeprefix(_MAIN) for name in names if name.startswith(_MAIN)} & defined.keys()
    try:
        return cloudpickle.dumps((specs, {name: defined[name] for name in needed}))
    except (TypeError, pickle.PicklingError) as error:
        raise ConfigError(
            f"{config_env_id} cannot be handed to other processes ({error}); put your classes in "
            "a module, and name them as my_module:Name"
        ) from error


def load(data: bytes) -> None:
    """Registers and defines in this process what `dump` found in its parent."""
    specs, defined = pickle.loads(data)
    gym.registry.update({spec.id: spec for spec in specs})
    vars(sys.modules["__main__"]).update(defined)
