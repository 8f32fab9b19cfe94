"""A batched simulator gives the rows that its environments would give one by one."""

from contextlib import closing

import numpy as np
import pytest

import apex_zmq
from apex_zmq.envs.stepping.episodes import EpisodeTracker
from apex_zmq.experience.rows import FINAL, FIRST, TERMINATED, TRUNCATED
from tests.pipeline import make_actor, play, resolve_config, step_all

MODES = ["NextStep", "SameStep", "Disabled"]


def batch(name, /, **kwargs):
    return {"env": {"id": f"tests.batches:{name}", "kwargs": kwargs}}


def rows_of(name, episodes):
    """Each is the observation, the reward, the flags and the info metric."""
    for episode in range(episodes):
        yield [name, episode, 0], 0, FIRST, 0
        for time in range(1, 4 + name):
            flags = (time == 3 + name) * (TERMINATED if episode % 2 else TRUNCATED)
            yield [name, episode, time], 2 ** (time - 1), flags, time


@pytest.mark.parametrize(
    "config",
    [
        *(batch(name, mode=mode) for name in ("clocks", "TorchClocks") for mode in MODES),
        batch("TorchClocks", final_key="final_observation"),
        *(batch("TorchClocks", mode=mode, declares=False) for mode in MODES[:2]),
        batch("OnlyClocks-v0"),
        batch("three_clocks"),
    ],
)
def test_final_observations_and_time_limits_are_exact(config):
    resolved, rows = resolve_config(config, {"env.info_metrics": ["time"]}), [[], [], []]
    with closing(resolved.environments(3)) as envs:
        step = envs.reset(0)
        for _ in range(50):
            for row, env in enumerate(step.envs):
                columns = step.observation[row].tolist(), step.reward[row], step.flags[row]
                rows[env].append((*columns, step.info[row, 0]))
            step = envs.step(step.envs, np.zeros(len(step.envs), np.int32))
    for name, own in enumerate(rows):
        assert len(own) > 20
        assert own == [*rows_of(name, 20)][: len(own)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("algorithm", ["apex", "impala"])
def test_every_step_is_counted_once_and_masks_hold(mode, algorithm):
    resolved = resolve_config(
        batch("clocks", mode=mode, masked=True), {"algorithm.name": algorithm}
    )
    actor = make_actor(resolved, envs=3)
    chunks, progress = play(actor, 60), actor.progress()
    assert (progress.env_faults, set(progress.returns)) == (0, {7, 15, 31})
    assert sum(chunk.steps for chunk in chunks) == progress.env_steps


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_plays_one_episode_in_each_and_the_policy_acts_in_one(tmp_path, mode):
    overrides = {"actors.envs": 3, "evaluation.episodes": 3, "stop.updates": 1}
    config = {**batch("clocks", mode=mode, masked=True), "algorithm": {"name": "impala"}}
    summary = apex_zmq.train(config, tmp_path, overrides, serial=True)
    assert (summary["eval_return"], summary["env_faults"]) == (pytest.approx(53 / 3), 0)
    policy, env, rewards = apex_zmq.load_policy(tmp_path), apex_zmq.make_env(tmp_path), []
    observation, _ = env.reset()
    for _ in range(3):
        observation, reward, _, truncated, info = env.step(policy.act(observation))
        rewards.append(reward)
    assert (rewards, truncated, info["time"]) == ([1, 2, 4], True, 3)
    assert observation["observation"].tolist() == [0, 0, 3]


def test_a_simulator_of_a_fixed_size_decides_the_environments():
    assert resolve_config(batch("three_clocks")).config.actors.envs == 3
    assert resolve_config(batch("TorchClocks", num_envs=5)).config.actors.envs == 5
    with closing(resolve_config(batch("three_clocks")).environments(2)) as envs:
        assert envs.reset(0).envs.tolist() == [0, 1]


def test_a_function_may_return_an_ordinary_environment():
    with closing(resolve_config(batch("one_clock", name=2)).environments(2)) as envs:
        assert envs.reset(0).observation.tolist() == [[2, 0, 0]] * 2


def test_vector_wrappers_apply():
    wrappers = [{"id": "ClipReward", "kwargs": {"max_reward": 0.5}}]
    with closing(
        resolve_config(batch("clocks"), {"env.wrappers": wrappers}).environments(2)
    ) as envs:
        envs.reset(0)
        assert step_all(envs, [0, 0]).reward.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_the_mask_method_of_each_environment_in_a_batch_holds(kind, mode):
    resolved = resolve_config(batch("clocks_with_a_method", kind=kind, mode=mode))
    assert resolved.config.env.action_mask == "method"
    with closing((actor := make_actor(resolved, envs=2)).envs):
        play(actor, 30)  # a clock raises for a masked action
    assert (actor.progress().env_faults, set(actor.progress().returns)) == (0, {7, 15})


@pytest.mark.parametrize("mode", MODES)
def test_what_a_wrapper_adds_to_the_info_belongs_to_its_own_episode(mode):
    wrappers = [{"id": "ClipReward", "kwargs": {"max_reward": 1}}, "RecordEpisodeStatistics"]
    overrides = {"env": {"wrappers": wrappers, "info_metrics": ["episode.r", "time"]}}
    tracker, seen = EpisodeTracker(3, 3), []
    with closing(resolve_config(batch("clocks", mode=mode), overrides).environments(3)) as envs:
        step = envs.reset(0)
        for _ in range(30):
            assert np.isnan(step.info[(step.flags & FINAL) == 0, 0]).all()
            if ended := tracker.add(step):
                seen += zip(ended.returns.tolist(), *ended.info.T.tolist(), strict=True)
            step = envs.step(step.envs, np.zeros(len(step.envs), np.int32))
    # The return, the wrapper's return, the time and the return without the wrappers.
    assert set(seen) == {(3, 3, 3, 7), (4, 4, 4, 15), (5, 5, 5, 31)}


def test_envpool_follows_the_seed_and_ends_its_episodes():
    resolved, starts = resolve_config({"env": {"id": "envpool:CartPole-v1"}}), []
    for seed in (1, 1, 5):
        with closing(resolved.environments(2)) as envs:
            starts.append(envs.reset(seed).observation.tolist())
            steps = [step_all(envs, [1, 1]) for _ in range(15)]
    assert starts[0] == starts[1] != starts[2]
    end = [step.flags[0] for step in steps].index(TERMINATED)
    assert abs(steps[end].observation[0, 2]) > 0.2 > 0.06 > abs(steps[end + 1].observation[0, 2])
    assert steps[end + 1].flags[0] == FIRST


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        (batch("nothing"), {}, "returned 7; expected a gymnasium.Env, a VectorEnv or a PettingZoo"),
        (batch("three_clocks"), {"actors.envs": 4}, "always has 3 environments"),
        (batch("clocks"), {"actors.parallel": True}, "steps its environments itself"),
        (batch("clocks"), {"env.wrappers": ["TimeLimit"]}, "no subclass of VectorWrapper"),
        (batch("TorchClocks", declares=False), {"env.autoreset": "declared"}, "to same_step"),
        (batch("clocks"), {"env.action_mask": "method"}, "has no method action_masks"),
        (batch("one_clock"), {"env.autoreset": "same_step"}, "only for a VectorEnv"),
        ({"env": {"id": "envpool:CartPool-v1"}}, {}, "did you mean CartPole-v1"),
        ({"env": {"id": "subprocess:getoutput"}}, {}, "is a function; name a subclass"),
        ({"env": {"id": "tests.pipeline:resolve"}}, {}, "is a function; name a subclass"),
    ],
)
def test_a_mistake_is_named(config, overrides, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        resolve_config(config, overrides)
