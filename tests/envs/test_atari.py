from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from apex_zmq import ConfigError
from apex_zmq.config.load import load_config, shipped_names
from apex_zmq.envs.building.make import make_single
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED
from tests.pipeline import resolve_config, step_all


def game(env_id="ALE/Pong-v5", **settings):
    return resolve_config({"env": {"id": env_id, **settings}, "network.hidden": [1]})


def play_game(resolved, most_steps=5000):
    rng = np.random.default_rng(0)
    with closing(resolved.environments(1)) as envs:
        steps = [envs.reset(seed=0)]
        while len(steps) < most_steps and not (len(steps) > 1 and steps[-1].flags & FIRST):
            steps.append(step_all(envs, rng.integers(envs.spaces.action.counts[0], size=1)))
    return [np.concatenate(column) for column in zip(*steps, strict=True)][:3]


@pytest.fixture
def register(monkeypatch):
    def register(**kwargs):
        spec = gym.envs.registration.EnvSpec("Own-v0", "ale_py.env:AtariEnv")
        spec.kwargs = {"game": "pong", **kwargs}
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    return register


def test_scores_are_unclipped_and_lost_lives_do_not_end_the_game():
    frames, rewards, flags = play_game(game("ALE/MsPacman-v5", life_loss_terminal=True))
    assert (frames.shape[1:], frames.dtype) == ((84, 84, 1), np.uint8)
    assert rewards.max() >= 10
    assert flags[flags != 0].tolist() == [
        FIRST,
        LIFE_LOST,
        LIFE_LOST,
        LIFE_LOST | TERMINATED,
        FIRST,
    ]


def test_the_frame_limit_is_a_truncation():
    settings = game(kwargs={"max_num_frames_per_episode": 200})
    flags = play_game(settings)[2]
    assert flags[flags != 0].tolist() == [FIRST, TRUNCATED, FIRST]


def test_sticky_actions_change_the_game():
    plain, again, sticky = (
        play_game(game(sticky_actions=sticky), 100)[0] for sticky in (False, False, True)
    )
    assert np.array_equal(plain, again)
    assert not np.array_equal(plain, sticky)


def test_a_single_game_has_the_frames_of_training():
    resolved, actions = game(), np.random.default_rng(0).integers(6, size=99)
    with (
        closing(make_single(resolved.config.env)) as env,
        closing(resolved.environments(1)) as envs,
    ):
        frames = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]
        seed = int(gym.utils.seeding.np_random(0)[0].integers(2**31))
        steps = [envs.reset(seed), *(step_all(envs, [action]) for action in actions)]
    assert len({frame.tobytes() for frame in frames}) > 50
    np.testing.assert_array_equal(frames, [step.observation[0, ..., 0] for step in steps])


def test_options_that_would_falsify_scores_are_refused():
    with pytest.raises(ConfigError, match=r"algorithm\.clip_rewards"):
        game(kwargs={"reward_clipping": True})


def test_an_id_means_what_it_registers_unless_the_config_says_otherwise(register):
    assert game().config.env.sticky_actions
    assert not game(sticky_actions=False).config.env.sticky_actions
    assert not game("PongNoFrameskip-v4").config.env.sticky_actions
    assert not resolve_config({"version": 1, "env.id": "ALE/Pong-v5"}).config.env.sticky_actions
    resolved = game(register(full_action_space=True, repeat_action_probability=0.1))
    assert resolved.spaces.action.counts == (18,)
    assert resolved.config.env.kwargs["repeat_action_probability"] == 0.1
    assert game("Own-v0", kwargs={"full_action_space": False}).spaces.action.counts == (6,)
    assert game(register(obs_type="ram")).spaces.observation.shape == (128,)


def test_what_an_id_registers_and_cannot_be_done_is_refused(register):
    with pytest.raises(ConfigError, match=r"registers frameskip=\(2, 5\).*env.kwargs.frameskip"):
        game("Pong-v4")
    with pytest.raises(ConfigError, match="registers difficulty=1"):
        game(register(difficulty=1))


def test_shipped_configs_state_whether_actions_are_sticky():
    games = [env for env in (load_config(n).env for n in shipped_names()) if "ALE/" in env.id]
    assert games
    assert all("sticky_actions" in env.model_fields_set for env in games)


def test_a_single_game_takes_continuous_actions():
    source = {"env": {"id": "ALE/Pong-v5", "kwargs": {"continuous": True}}}
    with closing(make_single(resolve_config(source, {"algorithm.name": "appo"}).config.env)) as env:
        env.reset(seed=0)
        assert env.step(np.float32([0.9, 1.5, 0.2]))[0] in env.observation_space
