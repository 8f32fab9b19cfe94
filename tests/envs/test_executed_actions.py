"""Where an environment overrides the policy, the executed action is the one that is stored."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from pettingzoo import ParallelEnv

from apex_zmq.experience.rows import is_step
from tests.pipeline import make_actor, play, resolve_config


class Guarded(gym.Env):
    """It overrides every second action, and observes the time and the action that it executed."""

    observation_space = gym.spaces.Box(-9, 9, (2,))

    def __init__(self, continuous=False, safe=2):
        self.safe = np.float32([safe]) if continuous else safe
        self.action_space = gym.spaces.Box(0, 4, (1,)) if continuous else gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0, 0]), {}

    def step(self, action):
        self.time += 1
        executed = self.safe if self.time % 2 else action
        info = {"executed_action": executed} if self.time != 2 else {}
        return np.float32([self.time, np.sum(executed)]), 0.0, self.time == 5, False, info


def batch_of(num_envs, mode):
    return gym.vector.SyncVectorEnv([Guarded] * num_envs, autoreset_mode=mode)


class Pair(ParallelEnv):
    possible_agents = ["a", "b"]

    def __init__(self):
        self.envs = {"a": Guarded(safe=1), "b": Guarded()}

    def observation_space(self, agent):
        return self.envs[agent].observation_space

    def action_space(self, agent):
        return self.envs[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return self.by_agent(env.reset() for env in self.envs.values())

    def step(self, actions):
        results = self.by_agent(env.step(actions[agent]) for agent, env in self.envs.items())
        self.agents = [] if results[2]["a"] else self.agents
        return results

    def by_agent(self, results):
        return [dict(zip(self.envs, column, strict=True)) for column in zip(*results, strict=True)]


def config(name, **kwargs):
    return {"env": {"id": f"{__name__}:{name}", "kwargs": kwargs}}


CASES = {
    "plain": config("Guarded"),
    "workers": config("Guarded") | {"actors": {"parallel": True}},
    "next step": config("batch_of", mode="NextStep"),
    "same step": config("batch_of", mode="SameStep"),
    "game": config("Pair"),
}


@pytest.mark.parametrize("algorithm", ["apex", "r2d2", "impala"])
@pytest.mark.parametrize("case", CASES)
def test_each_stored_action_is_the_one_that_the_next_observation_shows(case, algorithm):
    resolved = resolve_config(CASES[case], {"algorithm.name": algorithm})
    actor, window = make_actor(resolved, envs=2), resolved.algorithm().window
    chunks = play(actor, 120)
    actor.envs.close()
    for chunk in chunks:
        action, flags, shown = (chunk.columns[k] for k in ("action", "flags", "observation"))
        counts = is_step(flags[:, window.before : -1])
        executed = shown[:, window.before + 1 :, 1]
        np.testing.assert_array_equal(action[:, window.before : -1][counts], executed[counts])
    assert sum(chunk.steps for chunk in chunks) > 100


def test_a_policy_gradient_stores_its_probability_and_keeps_a_draw_that_was_only_clipped():
    resolved = resolve_config(config("Guarded", continuous=True, safe=3), {"algorithm.name": "ppo"})
    actor = make_actor(resolved, envs=8)
    rows, algorithm = play(actor, 70)[0].columns, actor._agent.algorithm
    action, time = rows["action"][:, :-1], rows["observation"][:, :-1, 0]
    assert (action[time % 2 == 0] == 0.5).all()
    assert abs(action[time == 3]).max() > 1
    first, state = torch.zeros(time.shape, dtype=torch.bool), torch.zeros(8, 0)
    policy = algorithm.network(torch.from_numpy(rows["observation"][:, :-1]), first, state).policy
    expected = algorithm.distribution.log_prob(policy, torch.from_numpy(action)).detach()
    np.testing.assert_allclose(rows["log_prob"][:, :-1], expected, atol=1e-5)


def test_a_recurrent_state_holds_the_executed_action():
    resolved = resolve_config(config("Guarded"), {"algorithm": {"name": "r2d2", "burn_in": 0}})
    chunk, window = play(make_actor(resolved, envs=4), 100)[0], resolved.algorithm().window
    time, executed = np.moveaxis(window.at_items(chunk.columns["observation"]), -1, 0)
    previous = chunk.items["state"][..., -3:].argmax(-1)
    np.testing.assert_array_equal(previous[time > 0], executed[time > 0])


def test_an_executed_action_outside_the_space_is_named():
    with pytest.raises(ValueError, match=r'outside its space, as info\["executed_action"\]'):
        resolve_config(config("Guarded", safe=7))
