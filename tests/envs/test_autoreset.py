"""A simulator that does not say when it resets loses no step, and mixes no two episodes."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, VectorEnv

import apex_zmq
from apex_zmq.experience.rows import FIRST, TRUNCATED
from tests.pipeline import resolve_config


class Hidden(VectorEnv):
    """A batch of Gymnasium environments that gives neither its mode nor any final observation."""

    def __init__(self, num_envs, task, mode, paid=True, blind=False, declares=None):
        self.inner = gym.make_vec(task, num_envs, "sync", {"autoreset_mode": mode})
        self.num_envs, self.paid, self.blind = num_envs, paid, blind
        self.metadata = {"autoreset_mode": AutoresetMode(declares)} if declares else {}
        self.single_observation_space = self.inner.single_observation_space
        self.single_action_space = self.inner.single_action_space

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)[0] * (not self.blind), {}

    def step(self, actions):
        observations, rewards, *flags, _ = self.inner.step(actions)
        return observations * (not self.blind), rewards * self.paid, *flags, {}


class Robots(gym.Env):
    """Isaac Lab's conventions: an `Env` of tensors in named groups, that resets within the step.

    An episode is cut after three steps, which pay 1 each.
    """

    is_vector_env = True
    single_observation_space = gym.spaces.Dict(policy=gym.spaces.Box(0, 9, (1,)))
    single_action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, num_envs):
        self.num_envs, self.time, self.extras = num_envs, torch.zeros(num_envs, 1), {}

    def reset(self, seed=None, options=None):
        return {"policy": self.time.zero_()}, self.extras

    def step(self, actions):
        assert actions.size() == (self.num_envs, 2)
        self.time += 1
        self.extras["log"] = {"time": self.time.mean()}
        is_cut = self.time[:, 0] == 3
        self.time[is_cut] = 0
        rewards = torch.ones(self.num_envs)
        return {"policy": self.time}, rewards, torch.zeros_like(is_cut), is_cut, self.extras


class VectorRobots(Robots, VectorEnv):
    metadata = {}


gym.register("Robots-v0", f"{__name__}:Robots")


def hidden(task="CartPole-v1", **kwargs):
    return {"env": {"id": f"{__name__}:Hidden", "kwargs": {"task": task, **kwargs}}}


@pytest.mark.parametrize("name", ["Robots", "Robots-v0", "VectorRobots"])
def test_no_step_is_lost_and_a_time_limit_bootstraps_from_its_own_episode(name):
    env = {"id": f"{__name__}:{name}", "info_metrics": ["log.time"]}
    resolved, rows = resolve_config({"env": env, "algorithm.name": "appo"}), []
    with closing(resolved.environments(2)) as envs:
        step = envs.reset(0)
        for _ in range(12):
            rows.append((step.observation[1, 0], step.reward[1], step.flags[1]))
            assert step.flags[1] != TRUNCATED or step.info[1, 0] == 3
            step = envs.step(step.envs, np.zeros((2, 2), np.float32))
    assert rows == 3 * [(0, 0, FIRST), (1, 1, 0), (2, 1, 0), (2, 1, TRUNCATED)]


def test_the_run_keeps_the_mode_and_scores_whole_episodes(tmp_path):
    config = {"env.id": f"{__name__}:VectorRobots", "algorithm.name": "appo", "stop.updates": 1}
    summary = apex_zmq.train(config, tmp_path, serial=True)
    assert (summary["episode_return"], summary["eval_return"]) == (3, 3)
    assert "autoreset: same_step" in (tmp_path / "config.yaml").read_text()


@pytest.mark.parametrize(("mode", "found"), [("SameStep", "same_step"), ("NextStep", "next_step")])
@pytest.mark.parametrize(
    "kwargs",
    [
        {"paid": False},  # only its observations tell
        {"task": "MountainCar-v0", "paid": False, "blind": True},  # only its lengths do
    ],
)
def test_the_mode_is_found_from_what_the_simulator_does(mode, found, kwargs):
    assert resolve_config(hidden(mode=mode, **kwargs)).config.env.autoreset == found


def test_a_step_that_pays_nothing_gives_a_reset_away():
    assert resolve_config(hidden(mode="NextStep", blind=True)).config.env.autoreset == "next_step"


@pytest.mark.parametrize(
    "kwargs", [{"mode": "Disabled"}, {"mode": "SameStep", "paid": False, "blind": True}]
)
def test_a_mode_that_nothing_shows_is_asked_for(kwargs):
    with pytest.raises(apex_zmq.ConfigError, match=r"env\.autoreset: .* Set this key to same_step"):
        resolve_config(hidden(**kwargs))


def test_a_false_declaration_is_refused_unless_the_config_corrects_it(monkeypatch):
    monkeypatch.setattr("apex_zmq.envs.stepping.autoreset._SECONDS_TO_CONFIRM", 60)
    config = hidden(mode="SameStep", declares="NextStep")
    with pytest.raises(apex_zmq.ConfigError, match=r"declares .*NEXT_STEP, but behaves as same_"):
        resolve_config(config)
    with closing(resolve_config(config, {"env.autoreset": "same_step"}).environments(1)) as envs:
        envs.reset(0)
        assert envs.first.mode == AutoresetMode.SAME_STEP
