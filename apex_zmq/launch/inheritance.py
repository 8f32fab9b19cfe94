"""What a script or a notebook has defined or registered, and its roles could not import.

It is pickled, but only from parent to child, in a folder that no other user can enter.
"""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError

VARIABLE = "APEX_INHERITANCE"

_MAIN = "__main__:"


def bequeath(config: Config, path: Path) -> dict[str, str]:
    """Returns the variables that a child needs."""
    import cloudpickle
    import gymnasium as gym

    from apex_zmq.envs.make import find_spec

    spec = find_spec(config.env.id)
    is_imported = ":" in config.env.id and not config.env.id.startswith(_MAIN)
    specs = [] if is_imported or spec.id not in gym.registry else [spec]
    names = [*config.own_names, *(str(spec.entry_point) for spec in specs)]
    defined = vars(sys.modules["__main__"])
    needed = {name.removeprefix(_MAIN) for name in names if name.startswith(_MAIN)} & defined.keys()
    try:
        path.write_bytes(cloudpickle.dumps((specs, {name: defined[name] for name in needed})))
    except (TypeError, pickle.PicklingError) as error:
        raise ConfigError(
            f"{config.env.id} cannot be handed to other processes ({error}); put your classes in "
            "a module, and name them as my_module:Name"
        ) from error
    return {VARIABLE: str(path)}


def inherit() -> None:
    if path := os.environ.pop(VARIABLE, None):
        import gymnasium as gym

        specs: list[Any]
        specs, defined = pickle.loads(Path(path).read_bytes())
        gym.registry.update({spec.id: spec for spec in specs})
        vars(sys.modules["__main__"]).update(defined)
