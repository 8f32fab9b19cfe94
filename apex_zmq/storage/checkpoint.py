"""Checkpoints: safetensors files with a JSON header. Reading one unpickles and imports nothing."""

import json
import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from apex_zmq.config.schema import Config
from apex_zmq.config.validate import parse_config
from apex_zmq.envs.spaces import Spaces
from apex_zmq.errors import ConfigError
from apex_zmq.system.files import replacing

log = logging.getLogger(__name__)

VERSION = 1


class DamagedError(ConfigError):
    """The file is not what was written."""


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    spaces: Spaces
    counters: dict[str, Any]
    arrays: dict[str, dict[str, np.ndarray]]  # "network"; in the last also "target", "optimizer"
    name: str = ""  # of the file that it was read from, without the suffix

    def describe(self, asked_for: str | None) -> str:
        """Says which checkpoint this is, and why it stands in for the one that was asked for."""
        text = f"the checkpoint {self.name}, of update {self.counters['updates']:,}"
        if self.name == "best":
            score = self.counters.get("eval_score", self.counters["eval_return"])
            return f"{text}, which was evaluated at {score:.4g}"
        if asked_for == "best":
            return f"{text}, since no evaluation of the run's later half has chosen a best"
        return text

    def save(self, path: Path, keep_as: Path | None = None) -> None:
        """Writes the checkpoint. What was at `path` moves to `keep_as`."""
        fields = {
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
            if metadata.get("crc32", checksum) != checksum:  # it is optional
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
            group, _, name = key.partition("/")
            arrays.setdefault(group, {})[name] = array
        spaces = Spaces.model_validate(header["spaces"])
        return cls(parse_config(header["config"]), spaces, header["counters"], arrays, path.stem)

    @classmethod
    def first_whole(cls, paths: Sequence[Path]) -> "Checkpoint":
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
    """Reads the header alone. A damaged file has no counters."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(json.loads(file.metadata()["apex_zmq"])["counters"])
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return {}


def _checksum(header: str, arrays: dict[str, np.ndarray]) -> str:
    crc = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array).data, crc)
    return f"{crc:08x}"
