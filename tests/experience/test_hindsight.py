"""Copies with another goal are steps that the environment could have made for that goal."""

import gymnasium as gym
import numpy as np
import pytest

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.config.load import load_config
from apex_zmq.experience.rows import TERMINATED
from apex_zmq.tools.init import write_config
from tests.pipeline import every_item, is_discrete, make_actor, play, resolve_config

OFF_POLICY = [name for name, kind in ALGORITHMS.items() if kind.is_off_policy()]
CLIFF, LIMIT = -2, 8


class Line(gym.Env):
    """A walk that terminates at a cliff, and at its goal if it `stops`. It observes the time."""

    def __init__(self, stops=True, continuous=False, offset=0.0):
        self.stops, self.offset = stops, offset
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        parts = ("achieved_goal", "desired_goal", "observation")
        self.observation_space = gym.spaces.Dict({p: gym.spaces.Box(-9, 9, (1,)) for p in parts})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal, self.time = 0, self.np_random.choice([-1, 2, 3]), 0
        return self.show(), {}

    def step(self, action):
        self.at, self.time = self.at + (1 if np.sum(action) > 0 else -1), self.time + 1
        is_there = self.at == self.goal
        ends = self.at == CLIFF or (is_there and self.stops), self.time == LIMIT
        return self.show(), is_there - 1.0 + self.offset, *ends, {"is_success": is_there}

    def compute_reward(self, achieved, desired, info):
        return float(np.array_equal(achieved, desired)) - 1  # it cannot take a batch

    def show(self):
        values = (self.at, self.goal, self.time)
        return {
            part: np.float32([x]) for part, x in zip(self.observation_space, values, strict=True)
        }


class LineThatSays(Line):
    def compute_terminated(self, achieved, desired, info):
        return self.stops and np.array_equal(achieved, desired)


def line(name="Line", **kwargs):
    return {"env": {"id": f"{__name__}:{name}", "kwargs": kwargs}}


@pytest.mark.parametrize("name", ["Line", "LineThatSays"])
@pytest.mark.parametrize("stops", [True, False])
def test_every_stored_return_is_that_of_its_own_goal(name, stops):
    overrides = {"replay.hindsight": 0.75, "env.frame_stack": 2, "algorithm.gamma": 0.5}
    resolved = resolve_config(line(name, stops=stops), overrides)
    actor = make_actor(resolved, envs=4)
    chunks = play(actor, 200)
    assert sum(chunk.steps for chunk in chunks) == pytest.approx(4 * actor.env_steps, rel=0.02)
    stored = every_item(resolved, chunks)
    batch, goals = resolved.algorithm().prepare(stored), set()
    for item, (*_, at, goal, time) in enumerate(batch.s_t.tolist()):
        goals.add(goal)
        assert batch.s_t[item, 1] == goal == batch.s_next[item, 4]
        total, discount = 0.0, 1.0
        for action in stored.action[item, 1 : 1 + batch.returns.steps[item]].tolist():
            assert discount
            at, time = at + 2 * action - 1, time + 1
            total += discount * ((at == goal) - 1)
            discount *= 0.5 * (at != CLIFF and not (stops and at == goal))
        assert batch.s_next[item, [3, 5]].tolist() == [at, time]
        assert (batch.returns.reward[item], batch.returns.discount[item]) == (total, discount)
    assert goals >= {CLIFF, -1, 0, 1, 2, 3, 4}


@pytest.mark.parametrize("name", OFF_POLICY)
def test_every_off_policy_algorithm_keeps_its_replay_ratio(tmp_path, name):
    overrides = {"algorithm.name": name, "network.hidden": [8], "evaluation.episodes": 0}
    overrides["replay"] = {"hindsight": 0.8, "warmup_steps": 1, "samples_per_step": 2}
    config = line(continuous=not is_discrete(name))
    summary = apex_zmq.train(config, tmp_path, overrides | {"stop.env_steps": 8_000}, serial=True)
    assert summary["replay_size"] == pytest.approx(5 * summary["env_steps"], rel=0.03)
    assert summary["samples_trained"] == pytest.approx(2 * summary["env_steps"], rel=0.2)


def test_init_turns_it_on_and_bits_are_learnt_only_with_it(tmp_path):
    write_config("examples.goals:Bits", {"env.kwargs.bits": 10}, path := tmp_path / "config.yaml")
    assert load_config(path).evaluation.metric == "info.is_success"
    summary = apex_zmq.train(path, tmp_path / "with", {"stop.env_steps": 60_000}, serial=True)
    assert summary["stop_reason"] == "eval_score"
    plain = {"replay.hindsight": 0, "stop.env_steps": summary["env_steps"]}
    assert apex_zmq.train(path, tmp_path / "without", plain, serial=True)["best_eval_score"] < 0.5


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"env": {"id": "CartPole-v1"}}, "the parts achieved_goal and desired_goal"),
        (line(offset=0.5), "compute_reward gives .* for a step that paid"),
        (
            {"env": {"id": "envpool:FetchReach-v4"}, "algorithm": {"name": "sac"}},
            "env.compute_reward",
        ),
        (line() | {"algorithm": {"name": "ppo"}}, "ppo does not use it"),
    ],
)
def test_it_is_refused_where_it_would_be_wrong(config, said):
    with pytest.raises(apex_zmq.ConfigError, match=f"replay.hindsight: .*{said}"):
        resolve_config(config, {"replay.hindsight": 0.8})


class Dense(Line):
    """It never terminates, and pays more the nearer it is."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        observation["desired_goal"] += 0.5
        goals = observation["achieved_goal"], observation["desired_goal"]
        return observation, self.compute_reward(*goals, info), False, truncated, info

    def compute_reward(self, achieved, desired, info):
        return np.exp(-abs(achieved - desired).sum(-1))


def test_a_dense_reward_gets_no_termination_that_the_task_lacks():
    resolved = resolve_config(line("Dense"), {"replay.hindsight": 0.8})
    flags = every_item(resolved, play(make_actor(resolved, envs=4), 100)).flags
    assert len(flags) > 1_000
    assert not (flags & TERMINATED).any()


class LikeStableBaselines3(Line):
    """Its goals are integers, and its reward needs a reset, a batch, and an info for each goal."""

    def __init__(self, bonus=0):
        super().__init__()
        self.bonus, box = bonus, gym.spaces.Box(-9, 9, (1,), int)
        self.observation_space = gym.spaces.Dict(dict.fromkeys(self.observation_space, box))

    def reset(self, **arguments):
        self.rewards, self.episodes = np.array([-1, 0]), getattr(self, "episodes", 0) + 1
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.bonus * (reward == 0 and self.episodes > 80), *rest

    def compute_reward(self, achieved, desired, infos):
        triples = zip(achieved[:, 0], desired[:, 0], infos, strict=True)
        return np.array([[self.rewards[int(a ^ b == 0)]] for a, b, _ in triples])


def test_a_reward_that_only_later_steps_contradict_ends_the_run():
    def copies(bonus):
        resolved = resolve_config(
            line("LikeStableBaselines3", bonus=bonus), {"replay.hindsight": 0.5}
        )
        return sum(chunk.steps for chunk in play(make_actor(resolved), 1_000))

    assert copies(bonus=0) > 1_300
    with pytest.raises(apex_zmq.ConfigError, match="gives 0 for a step that paid 100"):
        copies(bonus=100)


def test_adaptive_sac_looks_as_far_ahead_as_asked_although_its_returns_are_short(tmp_path):
    overrides = {"algorithm": {"name": "adaptive_sac", "n_step": 1, "gamma": 0.98}}
    overrides |= {"replay": {"hindsight": 0.8, "warmup_steps": 1}, "stop.updates": 20}
    summary = apex_zmq.train(line(continuous=True), tmp_path, overrides, serial=True)
    assert summary["discount"] == pytest.approx(0.98)
