"""Opens a Minari dataset, and reads its episodes as rows. Nothing that it names is imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.schema import Config
from apex_zmq.envs.building import masks
from apex_zmq.envs.stepping.checks import find_glitches
from apex_zmq.envs.stepping.probe import Measurements, Probe, with_measured_origin
from apex_zmq.envs.stepping.steppers import EXECUTED
from apex_zmq.errors import ConfigError
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED, Columns, Step
from apex_zmq.imports import require
from apex_zmq.nests import map_arrays
from apex_zmq.spaces import axes
from apex_zmq.spaces.actions import describe_actions
from apex_zmq.spaces.masks import KEY, allows_the_actions, choices_of
from apex_zmq.spaces.observations import Composite, parts_of
from apex_zmq.spaces.spaces import Spaces, describe_spaces

# `record` notes these keys of `env` in the metadata, for a run that has no environment.
HINTS, HINTED_KEYS = "apex_zmq", ("frame_stack", "action_mask")
_MASK_ADVICE = "if the task does not enforce its masks, set env.action_mask=none"


class _MisfitError(ValueError):
    """The episode is sound, but not for this run."""


def find_folder(name: str) -> Path:
    """Returns the absolute folder of a dataset that is given by its folder or by its local id."""
    given = Path(name).expanduser()
    local = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for folder in (given, local / name, *([given.parent] if given.name == "data" else [])):
        if (folder / "data/metadata.json").is_file():
            return folder.absolute()
    raise ConfigError(
        f"data.datasets: {name} is no folder that holds data/metadata.json, and no id in {local}"
    )


class Dataset:
    """Its methods raise ConfigError, with its name, if it is damaged or does not fit the run."""

    def __init__(self, name: str) -> None:
        require("data", "data.datasets", "minari", "h5py", "PIL")
        import minari
        from minari.dataset.minari_storage import MinariStorage

        self.name, self.folder = name, find_folder(name)
        with self._refusing("is damaged"):
            metadata = MinariStorage.read_raw_metadata(self.folder / "data")
            self.episodes, self.steps = (
                int(metadata["total_episodes"]),
                int(metadata["total_steps"]),
            )
            if not {"observation_space", "action_space"} <= metadata.keys():
                raise ValueError("it lacks its spaces, and Minari would run its code to find them")
            if (version := metadata["minari_version"]) not in minari.supported_dataset_versions:
                raise ValueError(f"it is of Minari {version}, and this is {minari.__version__}")
            hints = metadata.get(HINTS, {})
            self._hints = EnvSettings(id=name, **{k: hints[k] for k in HINTED_KEYS if k in hints})
            self._storage = MinariStorage.read(self.folder / "data")
        if not (self.episodes > 0 and self.steps > 0):
            raise ConfigError(f"data.datasets: {name} has no steps")

    def probe(self, config: Config) -> Probe:
        """Does for a run without an environment what `probe` does with one."""
        hints = self._hints.model_dump(include={*HINTED_KEYS}, exclude_unset=True)
        settings, storage = config.env.with_defaults(**hints), self._storage
        with self._refusing("is damaged"):
            first = next(iter(storage.get_episodes([0])))
        if settings.action_mask == "auto":
            found = (storage.observation_space, storage.action_space, first["infos"] or {})
            source = masks.find_source(settings.id, *found, has_method=False)
            settings = settings.model_copy(update={"action_mask": source})
        observations = self._observation_space(settings)
        settings = axes.with_guesses(settings, observations, config.network)
        spaces = describe_spaces(settings, observations, storage.action_space)
        with self._refusing("is damaged in episode 0"):
            rows = self._rows(first, settings, spaces)["observation"]
        return Probe(*with_measured_origin(config, settings, spaces, rows), Measurements())

    def read(self, settings: EnvSettings, spaces: Spaces) -> Iterator[Columns]:
        """Yields each episode's [T + 1, ...] observations, rewards, flags and actions."""
        self._expect_to_fit(settings, spaces)
        episodes, steps = iter(self._storage.get_episodes(range(self.episodes))), 0
        for number in range(self.episodes):
            with self._refusing(f"is damaged in episode {number}"):
                rows = self._rows(next(episodes), settings, spaces)
            steps += len(rows["flags"]) - 1
            yield rows
        if steps != self.steps:
            raise ConfigError(
                f"data.datasets: {self.name} is damaged: it has {steps:,} steps, and its metadata "
                f"says {self.steps:,}"
            )

    def _has_mask_in_info(self, settings: EnvSettings) -> bool:
        is_observed = KEY in getattr(self._storage.observation_space, "spaces", ())
        return settings.action_mask in ("info", "method") and not is_observed

    def _observation_space(self, settings: EnvSettings) -> gym.Space[Any]:
        space = self._storage.observation_space
        if not self._has_mask_in_info(settings):
            return space
        actions = describe_actions(self.name, self._storage.action_space)
        return masks.beside_mask(space, choices_of(actions))

    def _expect_to_fit(self, settings: EnvSettings, spaces: Spaces) -> None:
        with self._refusing("does not fit the run"):
            plain = settings.model_copy(
                update={"id": self.name, "origin": (), "action_mask": "none"}
            )
            own = describe_spaces(
                plain, self._observation_space(settings), self._storage.action_space
            )
            for what, text in (("observation", _describe_parts), ("action", _describe_choices)):
                if text(own) != text(spaces):
                    raise ValueError(
                        f"its {what} is {text(own):.300}, and the run's is {text(spaces):.300}"
                    )

    def _rows(self, episode: dict[str, Any], settings: EnvSettings, spaces: Spaces) -> Columns:
        infos, observations = episode["infos"] or {}, episode["observations"]
        reward = np.append(0.0, episode["rewards"])
        steps = len(reward) - 1
        if self._has_mask_in_info(settings):
            if KEY not in infos:
                raise _MisfitError(f"it has no {KEY} in its observations or infos; {_MASK_ADVICE}")
            observations = {"observation": observations, KEY: infos[KEY] != 0}
        actions = episode["actions"]
        if EXECUTED in infos:  # with or without an entry for the reset
            actions = map_arrays(lambda x: x[-steps:], infos[EXECUTED])
        observation, action = spaces.observation.encode(observations), spaces.action.encode(actions)
        ends = [np.asarray(episode[name], bool) for name in ("terminations", "truncations")]
        if not steps or {len(observation) - 1, len(action), *map(len, ends)} != {steps}:
            raise ValueError(
                f"it has {len(observation)} observations, {len(action)} actions and {steps} "
                "rewards; there must be one observation more than of the others"
            )
        if any(each[:-1].any() for each in ends):
            raise ValueError("it terminates or is truncated before its last step")
        flags = np.zeros(steps + 1, np.uint8)
        flags[0], flags[-1] = FIRST, TERMINATED if ends[0][-1] else TRUNCATED
        if settings.life_loss_terminal and "lives" in infos:
            flags[1:][np.diff(infos["lives"].astype(float)) < 0] |= LIFE_LOST
        numbered = Step(observation, reward, flags, np.arange(steps + 1), np.empty((steps + 1, 0)))
        for row, glitch in find_glitches(spaces, numbered).items():
            raise ValueError(f"step {row} has {glitch}")
        space = spaces.observation
        if isinstance(space, Composite) and space.mask is not None:
            is_allowed = allows_the_actions(space, spaces.action, observation[:-1], action)
            for row in np.flatnonzero(~is_allowed).tolist():
                raise _MisfitError(f"step {row} takes a masked action; {_MASK_ADVICE}")
        action = np.concatenate([action, action[-1:]])
        return {"observation": observation, "reward": reward, "flags": flags, "action": action}

    @contextmanager
    def _refusing(self, verdict: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Minari and HDF5 raise nearly every kind for a bad file
            if isinstance(error, _MisfitError):
                verdict = verdict.replace("is damaged", "does not fit the run")
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise ConfigError(f"data.datasets: {self.name} {verdict}: {cause}") from None


def _describe_parts(spaces: Spaces) -> str:
    """Describes what must agree. The precision and the bounds of an observation need not."""
    texts = []
    for part in parts_of(spaces.observation):
        leaf = part.leaf
        values = leaf.ranges or ((leaf.start, leaf.stored.shape[0]),)
        detail = (
            f"with the starts and counts {[*values]}"
            if leaf.kind == "discrete"
            else "of bytes" * leaf.is_bytes
        )
        texts.append(f"{part.name} {leaf.kind} {list(leaf.shape)} {detail}".strip())
    return ", ".join(texts)


def _describe_choices(spaces: Spaces) -> str:
    action = spaces.action
    discrete, box = getattr(action, "discrete", action), getattr(action, "box", action)
    texts = [f"parts {[part.name for part in action.nest.parts]}"] if action.nest else []
    if action.mask_counts:
        texts.append(f"{list(action.mask_counts)} choices from {list(discrete.starts)}")  # type: ignore[union-attr]
    if action.floats:
        low, high = ([x and float(f"{x:.6g}") for x in each] for each in (box.low, box.high))  # type: ignore[union-attr]
        texts.append(f"{action.floats} floats from {low} to {high}")
    return ", ".join(texts)
