"""Writes episodes as a new Minari dataset, with no loss."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.secrets import hide_secrets
from apex_zmq.config.variables import variables_in
from apex_zmq.data.dataset import HINTED_KEYS, HINTS
from apex_zmq.errors import ConfigError
from apex_zmq.nests import walk
from apex_zmq.spaces.axes import inner_spaces


@dataclass
class Episode:
    """Lists of what an environment gave and took. There is one more observation than actions."""

    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[dict[str, Any]] = field(default_factory=list)  # one for each observation
    is_terminated: bool = False  # or else it is truncated


def expect_new(folder: Path) -> None:
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise ConfigError(f"{folder} exists, so it stays; remove it, or pick another --output")


class Writer:
    """The dataset is whole after each episode. Closed without any, it leaves nothing behind."""

    def __init__(
        self, folder: Path, env: gym.Env[Any, Any], settings: EnvSettings, by: str
    ) -> None:
        import minari
        from minari.dataset.minari_storage import MinariStorage

        self.episodes = self.steps = 0
        self._folder, self._spaces = folder, (env.observation_space, env.action_space)
        _expect_plain_keys(self._spaces)
        name = re.sub(r"[^\w-]", "_", folder.absolute().name)
        name = name if re.search(r".-v\d+$", name) else f"{name}-v0"
        try:
            (folder / "data").mkdir(parents=True)
        except OSError as error:
            raise ConfigError(f"cannot write {folder}: {error.strerror}") from None
        spec = _shareable_spec(env, settings)
        self._storage = MinariStorage.new(
            folder.absolute() / "data", *self._spaces, spec, jpeg_encoding=False
        )
        self._storage.update_metadata(
            {"dataset_id": name, "minari_version": minari.__version__, "algorithm_name": by}
        )
        hints = settings.model_dump(include={*HINTED_KEYS})
        self._storage.update_metadata({HINTS: {"version": 1, **hints}})

    def add(self, episode: Episode) -> None:
        from minari.data_collector import EpisodeBuffer

        is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
        keys = dict.fromkeys(key for info in episode.infos for key in info)
        buffer: dict[str, Any] = {
            "observations": _stack(self._spaces[0], episode.observations),
            "actions": _stack(self._spaces[1], episode.actions),
            "rewards": np.array(episode.rewards, float),
            "terminations": is_last & episode.is_terminated,
            "truncations": is_last & (not episode.is_terminated),
            "infos": {k: np.array([info.get(k, np.nan) for info in episode.infos]) for k in keys},
        }
        self._storage.update_episodes([EpisodeBuffer(**buffer)])
        self.episodes, self.steps = self.episodes + 1, self.steps + len(episode.rewards)

    def close(self) -> None:
        if not self.episodes:
            shutil.rmtree(self._folder / "data")


def _expect_plain_keys(spaces: Sequence[gym.Space[Any]]) -> None:
    for space in spaces:
        for _, node in walk(space, inner_spaces):
            for key in node.spaces if isinstance(node, gym.spaces.Dict) else ():
                if not isinstance(key, str) or "/" in key or key in ("", "."):
                    raise ConfigError(
                        f"Minari cannot store the part {key!r}, since it makes a folder of each "
                        "name; rename it with a wrapper, to text without a slash"
                    )


def _stack(space: gym.Space[Any], values: Sequence[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stack(part, [x[key] for x in values]) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stack(part, [x[i] for x in values]) for i, part in enumerate(space.spaces))
    stacked = np.array(values).reshape(len(values), *space.shape or ())
    # An environment may give finer floats than its space declares, and the policy saw those.
    return (
        stacked
        if stacked.dtype.kind == "f" == np.dtype(space.dtype).kind
        else stacked.astype(space.dtype)
    )


def _shareable_spec(env: gym.Env[Any, Any], settings: EnvSettings) -> EnvSpec | None:
    """Returns the spec from which Minari builds the environment, if that is true and no secret."""
    own = {"env": settings.model_dump(mode="json")}
    is_changed = settings.wrappers or env.observation_space != env.unwrapped.observation_space
    if is_changed or variables_in(own) or hide_secrets(own) != own or not (spec := env.spec):
        return None
    if isinstance(kind := spec.entry_point, type):
        spec = replace(spec, entry_point=f"{kind.__module__}:{kind.__qualname__}")
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec
