"""Checkpoints: safetensors files with a JSON header. Reading one unpickles and imports nothing."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from apex_zmq.config.schema import Config
from apex_zmq.config.validate import parse_config
from apex_zmq.envs.spaces import Spaces
from apex_zmq.errors import ConfigError
from apex_zmq.files import write_atomically

VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    spaces: Spaces
    counters: dict[str, Any]
    arrays: dict[str, dict[str, np.ndarray]]  # "network"; in the last also "target", "optimizer"

    def save(self, path: Path) -> None:
        header = {
            "version": VERSION,
            "config": self.config.model_dump(mode="json"),
            "spaces": self.spaces.model_dump(mode="json"),
            "counters": self.counters,
        }
        flat = {
            f"{group}/{name}": array
            for group, arrays in self.arrays.items()
            for name, array in arrays.items()
        }
        write_atomically(path, safetensors.numpy.save(flat, {"apex_zmq": json.dumps(header)}))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        arrays: dict[str, dict[str, np.ndarray]] = {}
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads(file.metadata()["apex_zmq"])
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group, _, name = key.partition("/")
                    arrays.setdefault(group, {})[name] = file.get_tensor(key)
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ConfigError(f"{path}: not a whole apex-zmq checkpoint ({error})") from None
        if header["version"] != VERSION:
            raise ConfigError(
                f"{path}: has format version {header['version']}, and this release reads "
                f"{VERSION}; upgrade apex-zmq"
            )
        spaces = Spaces.model_validate(header["spaces"])
        return cls(parse_config(header["config"]), spaces, header["counters"], arrays)
