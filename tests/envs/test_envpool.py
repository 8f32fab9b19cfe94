"""EnvPool's games get Atari's defaults and guards, and all its tasks follow a reset's seed."""

from contextlib import closing

import envpool
import numpy as np
import pytest

from apex_zmq import ConfigError
from apex_zmq.envs.building.make import make_single
from tests.pipeline import resolve_config


def task(name, **settings):
    return resolve_config({"env": {"id": name, **settings}, "network.hidden": [1]})


def clipping_pool(num_envs):
    return envpool.make_gymnasium("Pong-v5", num_envs=num_envs, reward_clip=True)


def test_a_game_has_the_defaults_of_ale_pys():
    envpool_pong, ale = task("envpool:Pong-v5"), task("ALE/Pong-v5")
    assert envpool_pong.config.differences(ale.config).keys() == {"env.id", "env.autoreset"}
    assert envpool_pong.spaces.model_copy(update={"is_batched": False}) == ale.spaces
    with closing(make_single(envpool_pong.config.env)) as env:
        stickiness = env.simulator.env.unwrapped.config["repeat_action_probability"]
        assert (env.reset()[0].shape, stickiness) == ((84, 84), 0.25)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("envpool:Pong-v5", {"reward_clip": True}, "kwargs.reward_clip: .* algorithm.clip_rewards"),
        ("envpool:Pong-v5", {"episodic_life": True}, "use env.life_loss_terminal"),
        ("envpool:Pong-v5", {"stack_num": 4}, "use env.frame_stack"),
        ("envpool:CartPole-v1", {"batch_size": 1}, "steps all its environments together"),
        (f"{__name__}:clipping_pool", {}, "EnvPool's reward_clip: .* algorithm.clip_rewards"),
    ],
)
def test_options_that_would_falsify_scores_are_refused(name, kwargs, message):
    with pytest.raises(ConfigError, match=message):
        task(name, kwargs=kwargs)


def test_envpools_own_preprocessing_can_be_asked_for():
    resolved = task(
        "envpool:Pong-v5", kwargs={"reward_clip": True}, allow=["envpool_preprocessing"]
    )
    assert resolved.spaces.observation.shape == (4, 84, 84)


def test_a_reset_uses_its_seed():
    with closing(make_single(task("envpool:CartPole-v1").config.env)) as env:
        starts = [env.reset(seed=seed)[0] for seed in (0, 7, 0, 7, None)]
    np.testing.assert_array_equal(starts[:2], starts[2:4])
    assert len({start.tobytes() for start in starts}) == 3
