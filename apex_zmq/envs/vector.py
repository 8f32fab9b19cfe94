"""Gives every `VectorEnv` one behaviour, whatever its autoreset mode and its kind of array."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs import masks
from apex_zmq.envs.checks import expect_result, show
from apex_zmq.envs.nests import map_arrays, row_of
from apex_zmq.errors import ConfigError, MalformedError

Info = Mapping[str, Any]

# The second is the name in Gymnasium before 1.0, which some simulators have kept.
_FINAL_KEYS = ("final_obs", "final_observation")


def to_numpy(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


class Simulator:
    """It takes and gives NumPy arrays, and `step` always gives an episode's final observation.

    If it `resets_at_next_step`, the next step begins the new episodes, and ignores their actions.
    Otherwise the caller takes their first observations from `restart`, before it steps again.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], settings: EnvSettings) -> None:
        self.env = env
        self.count = int(env.num_envs)
        self.metadata, self.render_mode = env.metadata, env.render_mode
        self.action_space = env.single_action_space
        self.observation_space = env.single_observation_space
        self._name, self._mask_source = settings.id, settings.action_mask
        if self._mask_source in ("info", "method"):
            self._choices = masks.count_choices(settings.id, self.action_space)
            self.observation_space = masks.beside_mask(self.observation_space, self._choices)
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        try:
            self.mode = AutoresetMode(mode)
        except ValueError:
            raise ConfigError(
                f'env.id: {settings.id} has metadata["autoreset_mode"] = {mode!r}; expected a '
                "gymnasium.vector.AutoresetMode"
            ) from None
        self.resets_at_next_step = self.mode == AutoresetMode.NEXT_STEP
        self._device: Any = None  # of its tensors, if it works in torch
        self._firsts: Any = None  # what a same-step reset has given already

    def reset(self, seed: int | None) -> tuple[Any, Info]:
        observation, info = expect_result(self._name, "reset", self.env.reset(seed=seed))
        map_arrays(self._note_device, observation)
        return self._observed(observation, info), info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        if self._device is not None:
            torch = sys.modules["torch"]
            actions = map_arrays(lambda x: torch.as_tensor(x, device=self._device), actions)
        result = expect_result(self._name, "step", self.env.step(actions))
        reward = self._column(result[1], "rewards", np.float64)
        terminated = self._column(result[2], "terminations", np.bool_)
        truncated = self._column(result[3], "truncations", np.bool_)
        info, ended = result[4], terminated | truncated
        observation = self._observed(result[0], info, ended)
        if self.mode == AutoresetMode.SAME_STEP and ended.any():
            self._firsts = observation, info
            observation, info = self._with_finals(observation, info, ended)
        elif self.resets_at_next_step and any(key in info for key in _FINAL_KEYS):
            raise MalformedError(
                f"{self._name} returned a final observation in its info, so it resets within the "
                'step; set its metadata["autoreset_mode"] to AutoresetMode.SAME_STEP'
            )
        return observation, reward, terminated, truncated, info

    def restart(self, ended: np.ndarray) -> tuple[Any, Info]:
        """Returns a batch in which the environments that have ended are at their next start."""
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
        if self._mask_source == "method":
            mask = masks.method_of(self.env)()
        elif self._mask_source == "info":
            mask = info.get(masks.KEY)
        else:
            return observation
        if mask is None and np.all(ended):
            mask = np.ones((self.count, self._choices))
        if np.size(mask := to_numpy(mask)) != self.count * self._choices:
            raise MalformedError(
                f"{self._name} gave the action masks {show(mask)}; expected an array of the shape "
                f"({self.count}, {self._choices}) (env.action_mask)"
            )
        flat = (np.reshape(mask, (self.count, -1)) != 0).astype(np.int8)
        return {"observation": observation, masks.KEY: flat}

    def _with_finals(self, observation: Any, info: Info, ended: np.ndarray) -> tuple[Any, Info]:
        """Returns the batch and its info as they were before the simulator reset these rows."""
        finals = next((info[key] for key in _FINAL_KEYS if key in info), None)
        if finals is None:
            raise MalformedError(
                f'{self._name} resets within the step, and returned no info["final_obs"] at an '
                "episode's end; a time limit needs it to bootstrap from"
            )
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.object_:
            each = [map_arrays(to_numpy, finals[row]) for row in np.flatnonzero(ended)]
            finals = map_arrays(lambda *arrays: np.stack(arrays), *each)
        else:
            finals = map_arrays(lambda array: to_numpy(array)[ended], finals)
        final_info = info.get("final_info")
        final_info = final_info if isinstance(final_info, Mapping) else {}
        if self._mask_source in ("info", "method"):
            mask = final_info.get(masks.KEY, np.ones((self.count, self._choices)))
            flat = np.reshape(to_numpy(mask), (self.count, -1))[ended] != 0
            finals = {"observation": finals, masks.KEY: flat}

        def replace_rows(batch: Any, rows: np.ndarray) -> np.ndarray:
            batch = np.array(batch)
            batch[ended] = rows
            return batch

        return map_arrays(replace_rows, observation, finals), {**info, "final_info": final_info}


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
        return row_of(map_arrays(np.array, batch), 0)

    def _first_info(self, info: Info) -> dict[str, Any]:
        return {
            key: to_numpy(values)[0]
            for key, values in info.items()
            if getattr(values, "shape", ())[:1] == (self.simulator.count,)
            and not str(key).startswith("_")
            and to_numpy(info.get(f"_{key}", [True]))[0]
        }
