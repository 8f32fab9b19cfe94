"""Atari with the standard preprocessing, on ale-py's vector environment.

Up to 30 no-ops and FIRE at each reset; four frames a step, of which the last two are max-pooled;
84x84 grey; at most 108,000 frames a game.
"""

from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from apex_zmq.config.environment import EnvSettings
from apex_zmq.config.variables import expand
from apex_zmq.errors import ConfigError

# What ale-py would do here either falsifies scores or is done later in the pipeline.
_FIXED: dict[str, tuple[Any, str]] = {
    "reward_clipping": (False, "use algorithm.clip_rewards"),
    "episodic_life": (False, "use env.life_loss_terminal"),
    "life_loss_info": (False, "use env.life_loss_terminal"),
    "stack_num": (1, "use env.frame_stack"),
    "autoreset_mode": ("NextStep", "rows need next-step autoreset"),
    "batch_size": (0, "an actor steps all its environments together"),
}
ENVPOOL_GAME = "EnvPoolAtari"  # the name in the spec of any of EnvPool's games
FRAME_STACK = 4  # by default
MOST_STEPS = 27_000  # the time limit of one game
_STICKY = 0.25
# Registered values that the standard preprocessing already stands for. An id with a frameskip of 1
# leaves the skipping to that preprocessing.
_USUAL = {
    "frameskip": (1, 4),
    "obs_type": ("rgb", "grayscale"),
    "full_action_space": (False,),
    "continuous": (False,),
    "max_num_frames_per_episode": (108_000,),
}
_PASSED_ON = {*_USUAL, "continuous_action_threshold"}


def is_atari(spec: EnvSpec) -> bool:
    """Returns whether this is a game of ale-py or of EnvPool. Both get Atari's defaults."""
    return is_ale(spec) or spec.name == ENVPOOL_GAME


def is_ale(spec: EnvSpec) -> bool:
    return spec.entry_point == "ale_py.env:AtariEnv"


def is_preprocessed(spec: EnvSpec, settings: EnvSettings) -> bool:
    """Returns whether this is an ale-py game seen as pixels. RAM gets no preprocessing."""
    return is_ale(spec) and settings.kwargs.get("obs_type") != "ram"


def as_registered(spec: EnvSpec, settings: EnvSettings) -> EnvSettings:
    """Returns the settings, with what Gymnasium registers for `env.id` filling any gaps."""
    registered, kwargs = dict(spec.kwargs), settings.kwargs
    stickiness = registered.pop("repeat_action_probability", _STICKY)
    if "sticky_actions" not in settings.model_fields_set:
        settings = settings.with_defaults(sticky_actions=stickiness > 0)
        if stickiness not in (0, _STICKY):
            kwargs = {"repeat_action_probability": stickiness, **kwargs}
    if kwargs.get("obs_type", registered.get("obs_type")) == "ram":
        return settings.model_copy(update={"kwargs": {"obs_type": "ram", **kwargs}})
    if spec.max_episode_steps and "max_num_frames_per_episode" not in kwargs:
        registered["max_episode_steps"] = spec.max_episode_steps
    if spec.additional_wrappers:
        registered["additional_wrappers"] = [each.name for each in spec.additional_wrappers]
    for key, value in registered.items():
        if key == "game" or key in kwargs or value is None or value in _USUAL.get(key, ()):
            continue
        if key not in _PASSED_ON or isinstance(value, tuple):
            advice = "set env.kwargs.frameskip, or " if key == "frameskip" else ""
            raise ConfigError(
                f"env.id: {settings.id} registers {key}={value}, which ale-py's vector "
                f"environment cannot do; {advice}use an id such as ALE/Pong-v5"
            )
        kwargs = {**kwargs, key: value}
    return settings.model_copy(update={"kwargs": kwargs})


def stickiness(settings: EnvSettings) -> dict[str, float]:
    return {"repeat_action_probability": _STICKY if settings.sticky_actions else 0.0}


def make_vector(spec: EnvSpec, settings: EnvSettings, count: int) -> VectorEnv[Any, Any, Any]:
    for key in settings.kwargs.keys() & _FIXED.keys():
        raise ConfigError(f"env.kwargs.{key}: cannot be set; {_FIXED[key][1]}")
    kwargs: dict[str, Any] = {
        "num_threads": 1,
        **stickiness(settings),
        **expand(settings.kwargs, "env.kwargs"),
        **{key: value for key, (value, _) in _FIXED.items()},
    }
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return _Unstacked(ale_py.AtariVectorEnv(spec.kwargs["game"], count, **kwargs))


class _Unstacked(gym.vector.VectorObservationWrapper):
    """Drops the axis of ale-py's frame stack, which has length 1, and adds `begin_step`."""

    def __init__(self, env: ale_py.AtariVectorEnv) -> None:
        super().__init__(env)
        self._games, self._is_stepping = env, False
        _, *shape = env.single_observation_space.shape or ()
        frame = gym.spaces.Box(0, 255, shape, np.uint8)
        self.single_observation_space = frame
        self.observation_space = gym.vector.utils.batch_space(frame, env.num_envs)

    def observations(self, observations: np.ndarray) -> np.ndarray:
        return observations[:, 0]

    def begin_step(self, actions: np.ndarray) -> None:
        """Starts a step on the emulator's threads. The next `step` returns its result."""
        self._games.send(actions)
        self._is_stepping = True

    def step(self, actions: Any) -> Any:
        if not self._is_stepping:
            return super().step(actions)
        self._is_stepping = False
        observations, *rest = self._games.recv()
        return self.observations(observations), *rest

    def reset(self, **arguments: Any) -> Any:
        if self._is_stepping:
            self.step(None)
        return super().reset(**arguments)

    def close(self, **arguments: Any) -> None:
        if self._is_stepping:
            self.step(None)
        super().close(**arguments)


class SingleGame(gym.Env[np.ndarray, Any]):
    """One game as a plain environment, whose frames are exactly those of training."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}

    def __init__(self, spec: EnvSpec, settings: EnvSettings, *, render: bool = False) -> None:
        self._game = make_vector(spec, settings, 1)
        self._twin = None
        if render:  # the vector environment cannot render, so a twin plays along in full colour
            whole = {"grayscale": False, "img_height": 210, "img_width": 160}
            coloured = settings.model_copy(update={"kwargs": {**settings.kwargs, **whole}})
            self._twin, self.render_mode = make_vector(spec, coloured, 1), "rgb_array"
        self.observation_space = self._game.single_observation_space
        self.action_space = self._game.single_action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31))
        frames, info = self._game.reset(seed=seed)
        if self._twin:
            self._picture = self._twin.reset(seed=seed)[0][0]
        return frames[0].copy(), {"lives": int(info["lives"][0])}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        actions = np.array([action], self.action_space.dtype)
        frames, reward, terminated, truncated, info = self._game.step(actions)
        if self._twin:
            self._picture = self._twin.step(actions)[0][0]
        lives = {"lives": int(info["lives"][0])}
        return frames[0].copy(), float(reward[0]), bool(terminated[0]), bool(truncated[0]), lives

    def render(self) -> Any:
        return self._picture.copy() if self._twin else None

    def close(self) -> None:
        self._game.close()
        if self._twin:
            self._twin.close()
