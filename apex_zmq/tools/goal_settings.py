"""What `init` writes for a goal environment: hindsight, and the success rate as the score."""

import logging
from contextlib import closing
from typing import Any

from apex_zmq.envs.building.make import is_built_here, make_single
from apex_zmq.errors import ConfigError
from apex_zmq.resolve import ResolvedConfig, expect_goals

log = logging.getLogger(__name__)

GOAL_LAYERS = [256, 256]  # one network serves every goal
_SUCCESS_KEYS = ("is_success", "success")


def for_goals(plain: ResolvedConfig) -> dict[str, Any]:
    """Returns dotted keys. Hindsight is among them only where it can compute the rewards."""
    chosen: dict[str, Any] = {}
    if key := _success_key(plain):
        chosen |= {"evaluation.metric": f"info.{key}", "evaluation.episodes": 50}
        chosen |= {"stop.eval_return": None, "stop.eval_score": 0.95}
    if "algorithm.n_step" not in plain.config.dotted():  # it is no Q-learning, DPG or SAC
        return chosen
    try:
        expect_goals(plain)
    except ConfigError as error:
        log.warning("the observation has goals, but hindsight stays off. %s", error)
        return chosen
    horizon = min(max(plain.measured.time_limit or 50, 20), 200)
    return chosen | {
        "replay.hindsight": 0.8,
        "replay.recent_steps": None,
        "algorithm.n_step": 1,  # the later actions were aimed at another goal
        "algorithm.gamma": round(1 - 1 / horizon, 4),
    }


def _success_key(plain: ResolvedConfig) -> str | None:
    if not is_built_here(plain.config.env.id) or plain.spaces.agents:
        return None
    with closing(make_single(plain.config.env, disable_env_checker=True)) as env:
        env.reset(seed=0)
        for _ in range(1_000):  # some give it only at an episode's end
            *_, terminated, truncated, info = env.step(env.action_space.sample())
            if found := [key for key in _SUCCESS_KEYS if key in info]:
                return found[0]
            if terminated or truncated:
                break
    return None
