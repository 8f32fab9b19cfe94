"""Gives every `VectorEnv` one behaviour, whatever its autoreset mode and its kind of array."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from apex_zmq.config.environment import EnvSettings
from apex_zmq.envs.building import masks
from apex_zmq.envs.stepping.checks import expect_result, show
from apex_zmq.errors import ConfigError, MalformedError
from apex_zmq.nests import map_arrays
from apex_zmq.spaces.masks import KEY

Info = Mapping[str, Any]

# The second is the name in Gymnasium before 1.0, which some simulators have kept.
FINAL_KEYS = ("final_obs", "final_observation")
AUTORESET_MODES = {mode.name.lower(): mode for mode in AutoresetMode}  # by `env.autoreset`


def to_numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def declare_autoreset(env: VectorEnv[Any, Any, Any], settings: EnvSettings) -> None:
    if mode := AUTORESET_MODES.get(settings.autoreset):
        env.metadata = {**env.metadata, "autoreset_mode": mode}


class Simulator:
    """A `VectorEnv` that takes and gives NumPy arrays, and always gives final observations.

    If `resets_at_next_step` is true, the step after an episode's end begins the next episode, and
    ignores that environment's action. Otherwise the caller must take the new episodes' first
    observations from `restart`, before it steps again.

    If a same-step reset discards the final observation, the previous observation stands in for it.
    A time limit thus bootstraps from its own episode, and never from the next.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], settings: EnvSettings) -> None:
        self.env = env
        self.count = int(env.num_envs)
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.action_space = env.single_action_space
        self.observation_space = env.single_observation_space
        self._name, self._mask_source = settings.id, settings.action_mask
        self._adds_mask = self._mask_source in ("info", "method")
        if self._adds_mask:
            self._reader = masks.MaskReader(settings.id, self.action_space)
            self.observation_space = masks.beside_mask(self.observation_space, self._reader.size)
        self._mask_method = masks.method_of(env) if self._mask_source == "method" else None
        if self._mask_source == "method" and self._mask_method is None:
            raise ConfigError(f"env.action_mask: {settings.id} has no method action_masks()")
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        try:
            self.mode = AutoresetMode(mode)
        except ValueError:
            raise ConfigError(
                f'env.id: {settings.id} has metadata["autoreset_mode"] = {mode!r}; expected a '
                "gymnasium.vector.AutoresetMode"
            ) from None
        self.resets_at_next_step = self.mode == AutoresetMode.NEXT_STEP
        self._device: Any = None  # the device of the simulator's tensors, if it works in torch
        self._firsts: Any = None  # the observations and info that a same-step reset has given
        self._previous: Any = None  # the latest observations, in case the final ones are discarded
        self._reset_keys: set[str] = set()  # the keys of a reset's info

    def reset(self, seed: int | None) -> tuple[Any, Info]:
        observation, info = expect_result(self._name, "reset", self.env.reset(seed=seed))
        map_arrays(self._note_device, observation)
        self._reset_keys = {*info}
        return self._remembered(self._observed(observation, info)), info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        observation, reward, terminated, truncated, info = self.step_as_it_is(actions)
        ended, latest = terminated | truncated, observation
        if self.mode == AutoresetMode.SAME_STEP and ended.any():
            first_info, final_info = self._split(info)
            self._firsts = observation, first_info
            observation = self._with_finals(observation, info, ended)
            info = {**info, "final_info": final_info}
        elif self.resets_at_next_step and any(key in info for key in FINAL_KEYS):
            raise MalformedError(
                f"{self._name} returned a final observation in its info, so it resets within the "
                "step; set env.autoreset to same_step"
            )
        self._remembered(latest)
        return observation, reward, terminated, truncated, info

    def step_as_it_is(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Steps and checks the results, but does not recover any final observation."""
        if self._device is not None:
            torch = sys.modules["torch"]
            actions = map_arrays(lambda x: torch.as_tensor(x, device=self._device), actions)
        result = expect_result(self._name, "step", self.env.step(actions))
        reward = self._column(result[1], "rewards", np.float64)
        terminated = self._column(result[2], "terminations", np.bool_)
        truncated = self._column(result[3], "truncations", np.bool_)
        observation = self._observed(result[0], result[4], terminated | truncated)
        return observation, reward, terminated, truncated, result[4]

    def restart(self, ended: np.ndarray) -> tuple[Any, Info]:
        """Returns the observations and the info after the `ended` environments have been reset."""
        if self.mode == AutoresetMode.SAME_STEP:
            return self._firsts
        result = self.env.reset(options={"reset_mask": ended.copy()})
        observation, info = expect_result(self._name, "reset", result)
        return self._observed(observation, info), info

    def render(self) -> Any:
        """Returns the picture of the first environment."""
        pictures: Any = to_numpy(self.env.render())
        return pictures if getattr(pictures, "ndim", 4) == 3 else to_numpy(pictures[0])

    def close(self) -> None:
        self.env.close()

    def _note_device(self, array: Any) -> None:
        if hasattr(array, "detach"):
            self._device = array.device

    def _column(self, values: Any, name: str, dtype: Any) -> np.ndarray:
        column = np.asarray(to_numpy(values))
        if column.size != self.count or column.dtype.kind not in "biuf":
            raise MalformedError(
                f"{self._name} returned the {name} {show(values)}; expected {self.count} numbers"
            )
        return column.astype(dtype).reshape(self.count)

    def _observed(self, observation: Any, info: Info, ended: Any = False) -> Any:
        if self._device is not None:
            observation = map_arrays(to_numpy, observation)
        if not self._adds_mask:
            return observation
        mask = self._mask_method() if self._mask_method else info.get(KEY)
        return {"observation": observation, KEY: self._flat_masks(mask, np.all(ended))}

    def _flat_masks(self, mask: Any, may_lack: Any) -> np.ndarray:
        """Returns [environments, choices] action masks, given one array or a list of masks."""
        shape, mask = (self.count, self._reader.size), to_numpy(mask)
        if mask is None and may_lack:
            return np.ones(shape, np.int8)
        if _is_by_environment(mask) and len(mask) == self.count:
            return np.stack([self._reader.flatten(to_numpy(own)) for own in mask])
        if np.size(mask) != self.count * self._reader.size:
            raise MalformedError(
                f"{self._name} gave the action masks {show(mask)}; expected an array of the shape "
                f"{shape} (env.action_mask)"
            )
        return np.asarray(np.reshape(mask, shape) != 0, np.int8)

    def _remembered(self, observation: Any) -> Any:
        if self.mode == AutoresetMode.SAME_STEP:
            self._previous = copy.deepcopy(observation)  # the simulator may overwrite its arrays
        return observation

    def _split(self, info: Info) -> tuple[Info, Info]:
        """Splits a same-step autoreset's info into that of the new and that of the ended episodes.

        A key that `reset` also gives describes the new episode. Any other key beside `final_info`
        was added by a vector wrapper, and describes the step that ended the old episode.
        """
        first = {key: value for key, value in info.items() if key in self._reset_keys}
        if not isinstance(final := info.get("final_info"), Mapping):
            return first, info
        return first, {key: value for key, value in info.items() if key not in first} | {**final}

    def _with_finals(self, observation: Any, info: Info, ended: np.ndarray) -> Any:
        """Returns the observations, with the final one for each environment that has `ended`."""
        finals = next((info[key] for key in FINAL_KEYS if key in info), None)
        if finals is None:
            finals = map_arrays(lambda array: np.asarray(array)[ended], self._previous)
        else:
            finals = self._given_finals(finals, info, ended)

        def replace_rows(batch: Any, rows: np.ndarray) -> np.ndarray:
            batch = np.array(batch)
            batch[ended] = rows
            return batch

        return map_arrays(replace_rows, observation, finals)

    def _given_finals(self, finals: Any, info: Info, ended: np.ndarray) -> Any:
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.object_:
            each = [map_arrays(to_numpy, finals[row]) for row in np.flatnonzero(ended)]
            finals = map_arrays(lambda *arrays: np.stack(arrays), *each)
        else:
            finals = map_arrays(lambda array: to_numpy(array)[ended], finals)
        if not self._adds_mask:
            return finals
        final_info = info.get("final_info")
        mask = final_info.get(KEY) if isinstance(final_info, Mapping) else None
        return {"observation": finals, KEY: self._flat_masks(mask, may_lack=True)[ended]}


def _is_by_environment(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.object_


class FirstOfBatch(gym.Env[Any, Any]):
    """The first environment of a simulator, for callers that play one episode at a time."""

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self.metadata, self.render_mode = simulator.metadata, simulator.render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.simulator.reset(seed)
        return self._first(observation), self._first_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulator, count = self.simulator, self.simulator.count
        actions = map_arrays(lambda x: np.repeat(np.asarray(x)[None], count, axis=0), action)
        observation, reward, terminated, truncated, info = simulator.step(actions)
        observation, ended = self._first(observation), terminated | truncated
        if ended[0] and "final_info" in info:
            info = info["final_info"]
        info = self._first_info(info)
        if ended.any() and not simulator.resets_at_next_step:
            simulator.restart(ended)
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self.simulator.render()

    def close(self) -> None:
        self.simulator.close()

    def _first(self, batch: Any) -> Any:
        return map_arrays(lambda array: np.array(array)[0], batch)

    def _first_info(self, info: Info) -> dict[str, Any]:
        return {
            key: to_numpy(values)[0]
            for key, values in info.items()
            if getattr(values, "shape", ())[:1] == (self.simulator.count,)
            and not str(key).startswith("_")
            and to_numpy(info.get(f"_{key}", [True]))[0]
        }
