"""What a resume, a start from weights and a saved policy refuse, and what they inherit."""

import pytest

import apex_zmq
from apex_zmq.config.load import load_config
from tests.pipeline import resolve_config, toy

SHORT = {"stop.updates": 1, "replay.warmup_steps": 10, "evaluation.episodes": 0}


def run(folder, config, sets=None, **options):
    apex_zmq.train(config, folder, SHORT | (sets or {}), serial=True, **options)
    return folder


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("apex", "reward_scale", 10),
        ("apex", "clip_rewards", True),
        ("r2d2", "rescale_values", False),
        ("rainbow", "max_value", 3),
        ("rainbow", "min_value", -3),
    ],
)
def test_a_resume_keeps_what_its_values_mean(tmp_path, name, key, value):
    run(tmp_path, toy("Script"), {"algorithm.name": name})
    with pytest.raises(apex_zmq.ConfigError, match=f"--resume: algorithm.{key} was"):
        run(tmp_path, None, {f"algorithm.{key}": value}, resume=True)


@pytest.mark.parametrize(
    ("config", "key"),
    [("apex/cartpole", "epsilon_decay_steps"), ("dpg/pendulum", "noise_decay_steps")],
)
def test_a_start_from_weights_has_the_final_exploration(tmp_path, config, key):
    parent = run(tmp_path / "parent", config)
    for name, sets, expected in (("a", {}, 0), ("b", {f"algorithm.{key}": 7}, 7)):
        child = run(tmp_path / name, config, sets, init_from=parent)
        assert getattr(load_config(child / "config.yaml").algorithm, key) == expected


def test_a_changed_observation_is_named(tmp_path):
    parent = run(tmp_path / "parent", "apex/cartpole")
    with pytest.raises(
        apex_zmq.ConfigError, match=r"observation was vector \[4\], and is now vector \[2\]"
    ):
        run(tmp_path / "child", {"env.id": "tests.hard_cases:Sensor"}, init_from=parent)


def test_a_policy_that_sees_rewards_asks_for_them(tmp_path):
    policy = apex_zmq.load_policy(run(tmp_path, "r2d2/cartpole"))
    seen = [0.0] * 4
    for act, observation in ((policy.act, seen), (policy.act_batch, [seen] * 2)):
        act(observation)
        with pytest.raises(ValueError, match="pass the reward"):
            act(observation)
        act(observation, 1.0)
    with pytest.raises(ValueError, match="pass the reward"):
        policy.value(seen)
    policy.reset()
    assert policy.act(seen) in (0, 1)


@pytest.mark.parametrize(
    "sets",
    [
        {"name": "iqn", "quantiles": 20_000, "target_quantiles": 20_000},
        {"name": "iqn", "acting_quantiles": 2_000_000},
    ],
)
def test_an_update_that_cannot_fit_is_refused_before_anything_is_written(tmp_path, sets):
    with pytest.raises(apex_zmq.ConfigError, match="quantiles or atoms"):
        run(tmp_path / "run", "apex/cartpole", {"algorithm": sets})
    assert not (tmp_path / "run").exists()


def test_a_key_that_is_set_today_is_not_migrated(tmp_path):
    (tmp_path / "old.yaml").write_text("version: 2\nenv: {id: x, kwargs: {old: '${A}'}}")
    config = load_config({}, {"env.kwargs.new": "${B}"}, base=tmp_path / "old.yaml")
    assert config.env.kwargs == {"old": "$${A}", "new": "${B}"}


@pytest.mark.parametrize(("normalized", "origin"), [(False, ()), (True, (5e6, 0))])
def test_a_users_torso_gets_the_environments_own_numbers(normalized, origin):
    env = {
        "id": "tests.hard_cases:Sensor",
        "kwargs": {"level": 5e6, "swing": 0, "dtype": "float64"},
    }
    sets = {"network.torso": "tests.hard_cases:LateStart"}
    resolved = resolve_config({"env": env}, sets | {"algorithm.normalize_observations": normalized})
    assert resolved.spaces.observation.origin == origin
