"""A checkpoint is a safetensors file with a JSON header, so reading it runs no code."""

import json
import logging
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from apex_zmq.config.schema import Config
from apex_zmq.config.secrets import hide_secrets, restore_secrets, shareable_config
from apex_zmq.config.validate import parse_config
from apex_zmq.config.variables import STAND_IN
from apex_zmq.errors import ConfigError
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import replacing

log = logging.getLogger(__name__)

VERSION = 1


class DamagedError(ConfigError):
    """A checkpoint file is truncated, corrupted, or no checkpoint at all."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    spaces: Spaces
    counters: dict[str, Any]
    arrays: dict[str, dict[str, np.ndarray]]  # "network"; `last` adds "target" and "optimizer"
    name: str = ""  # of the file that it was read from, without the suffix

    def describe(self, asked_for: str | None) -> str:
        """Names this checkpoint for the user, and says why if `asked_for` was a missing `best`."""
        text = f"the checkpoint {self.name}, of update {self.counters['updates']:,}"
        if self.name == "best":
            return f"{text}, which was evaluated at {self.counters['eval_score']:.4g}"
        if asked_for == "best":
            return f"{text}, since no evaluation of the run's later half has chosen a best"
        return text

    def save(self, path: Path, keep_as: Path | None = None) -> None:
        """Writes the checkpoint without the config's secrets. An old file moves to `keep_as`."""
        fields = {
            "version": VERSION,
            "config": shareable_config(self.config),
            "spaces": self.spaces.model_dump(mode="json"),
            "counters": {k: v for k, v in self.counters.items() if not _quotes_a_secret(v)},
        }
        flat = {
            f"{part}/{name}": array
            for part, arrays in self.arrays.items()
            for name, array in arrays.items()
        }
        header = json.dumps(fields)
        data = safetensors.numpy.save(flat, {"apex_zmq": header, "crc32": _checksum(header, flat)})
        with replacing(path, keep_as=keep_as) as file:
            file.write(data)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = file.metadata()
                flat = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (no dict)
            checksum = _checksum(metadata["apex_zmq"], flat)
            if metadata.get("crc32", checksum) != checksum:  # older files have no checksum
                raise ValueError("its checksum is wrong")
            header = json.loads(metadata["apex_zmq"])
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DamagedError(f"{path}: not a whole apex-zmq checkpoint ({error})") from None
        if header["version"] != VERSION:
            raise ConfigError(
                f"{path}: has format version {header['version']}, and this release reads "
                f"{VERSION}; upgrade apex-zmq"
            )
        arrays: dict[str, dict[str, np.ndarray]] = {}
        for key, array in flat.items():
            part, _, name = key.partition("/")
            arrays.setdefault(part, {})[name] = array
        spaces = Spaces.model_validate(header["spaces"])
        config, counters = header["config"], header["counters"]
        if "eval_return" in counters:  # the first release scored by the return alone
            counters.setdefault("eval_score", counters["eval_return"])
        if STAND_IN in metadata["apex_zmq"]:
            config = _with_secrets_of_its_run(config, path)
        return cls(parse_config(config), spaces, counters, arrays, path.stem)

    @classmethod
    def first_whole(cls, paths: Sequence[Path]) -> "Checkpoint":
        """Loads the first of these files that is not damaged."""
        faults: list[str] = []
        for path in paths:
            try:
                checkpoint = cls.load(path)
            except DamagedError as error:
                faults.append(str(error))
                continue
            for fault in faults:
                log.warning("%s; using %s", fault, path.name)
            return checkpoint
        raise DamagedError("\n".join(faults))


def read_counters(path: Path) -> dict[str, Any]:
    """Reads a checkpoint's counters without its weights. Returns {} for a damaged file."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(json.loads(file.metadata()["apex_zmq"])["counters"])
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return {}


def _quotes_a_secret(counter: Any) -> bool:
    """Returns whether a checkpoint's counter is JSON text that holds a secret, such as a password.

    The `task` counter, which quotes the environment's settings, can. It is then not saved.
    """
    with suppress(TypeError, ValueError):
        settings = json.loads(counter)
        return bool(hide_secrets(settings) != settings)
    return False


def _with_secrets_of_its_run(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """Puts the secrets back from config.yaml, if the checkpoint is still in its run directory."""
    for run_dir in map(RunDirectory, path.absolute().parents[1:3]):
        if path.absolute().parent in (run_dir.checkpoints, run_dir.pool):
            with suppress(ConfigError):
                return dict(restore_secrets(config, run_dir.read_config().model_dump(mode="json")))
    return config


def _checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return f"{crc:08x}"
