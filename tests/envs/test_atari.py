from contextlib import closing

import numpy as np
import pytest

from apex_zmq import ConfigError
from apex_zmq.config.schema import EnvSettings
from apex_zmq.envs.make import make_single
from apex_zmq.envs.vector import Environments
from apex_zmq.experience.rows import FIRST, LIFE_LOST, TERMINATED, TRUNCATED


def play_game(settings, most_steps=5000):
    rng = np.random.default_rng(0)
    with closing(Environments(settings, 1)) as envs:
        steps = [envs.reset(seed=0)]
        while len(steps) < most_steps and not (len(steps) > 1 and steps[-1].flags & FIRST):
            steps.append(envs.step(rng.integers(envs.spaces.action.counts[0], size=1)))
    return [np.concatenate(column) for column in zip(*steps, strict=True)]


def test_scores_are_unclipped_and_lost_lives_do_not_end_the_game():
    frames, rewards, flags = play_game(EnvSettings(id="ALE/MsPacman-v5", life_loss_terminal=True))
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
    settings = EnvSettings(id="ALE/Pong-v5", kwargs={"max_num_frames_per_episode": 200})
    flags = play_game(settings)[2]
    assert flags[flags != 0].tolist() == [FIRST, TRUNCATED, FIRST]


def test_sticky_actions_change_the_game():
    plain, again, sticky = (
        play_game(EnvSettings(id="ALE/Pong-v5", sticky_actions=sticky), 100)[0]
        for sticky in (False, False, True)
    )
    assert np.array_equal(plain, again)
    assert not np.array_equal(plain, sticky)


def test_a_single_game_has_the_frames_of_training():
    with closing(make_single(EnvSettings(id="ALE/Pong-v5"))) as env:
        frame, info = env.reset(seed=0)
        assert (frame.shape, info) == ((84, 84), {"lives": 0})
        assert env.step(0)[0] in env.observation_space


def test_options_that_would_falsify_scores_are_refused():
    with pytest.raises(ConfigError, match=r"algorithm\.clip_rewards"):
        Environments(EnvSettings(id="ALE/Pong-v5", kwargs={"reward_clipping": True}), 1)
