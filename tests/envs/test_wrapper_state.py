"""A wrapper whose state outlives an episode is refused around every kind of environment."""

import pytest

import apex_zmq
from apex_zmq.tools import pitfalls
from tests.pipeline import resolve_config

OBSERVATIONS, REWARDS = "algorithm.normalize_observations", "algorithm.normalize_returns"


def wrapped(env_id, *wrappers, **kwargs):
    return {"env": {"id": env_id, "wrappers": [*wrappers], "kwargs": kwargs}}


@pytest.mark.parametrize(
    ("config", "wrapper", "key"),
    [
        (wrapped("CartPole-v1", "NormalizeObservation"), "NormalizeObservation", OBSERVATIONS),
        (
            wrapped("CartPole-v1", "NormalizeReward", "tests.toys:Doubled"),
            "NormalizeReward",
            REWARDS,
        ),
        (wrapped("CartPole-v1", "tests.wrappers:Centred"), "Centred", OBSERVATIONS),
        (wrapped("tests.wrappers:normalized_pole"), "NormalizeObservation", OBSERVATIONS),
        (wrapped("tests.wrappers:normalized_poles"), "NormalizeObservation", OBSERVATIONS),
        (wrapped("tests.batches:clocks", "NormalizeReward"), "NormalizeReward", REWARDS),
        (wrapped("tests.wrappers:centred_poles", mode="sync"), "Centred", OBSERVATIONS),
        (wrapped("tests.wrappers:centred_poles", mode="async"), "Centred", OBSERVATIONS),
        (wrapped("envpool:CartPole-v1", "tests.wrappers:Fading"), "Fading", REWARDS),
        (wrapped("tests.games:Shifts", "tests.wrappers:FadingInParallel"), "Fading", REWARDS),
        (wrapped("tests.games:Nim", "tests.wrappers:FadingInTurns"), "Fading", REWARDS),
    ],
)
def test_train_refuses_it_and_names_the_key_that_does_its_job(tmp_path, config, wrapper, key):
    with pytest.raises(apex_zmq.ConfigError, match=rf"env: {wrapper}\w* keeps state.* set {key}"):
        apex_zmq.train(config, tmp_path / "run", {"stop.updates": 1}, serial=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "config",
    [
        *(
            wrapped("CartPole-v1", {"id": "tests.wrappers:Noisy", "kwargs": {"source": source}})
            for source in ("own", "global", "new")
        ),
        wrapped("CartPole-v1", {"id": "FrameStackObservation", "kwargs": {"stack_size": 3}}),
        wrapped("CartPole-v1", "TimeAwareObservation", "RecordEpisodeStatistics"),
        wrapped("tests.wrappers:normalized_pole", frozen=True),
        wrapped("tests.batches:one_clock", "tests.toys:Doubled"),  # the clock itself has state
        wrapped("CartPole-v1", "NormalizeReward") | {"evaluation.env.wrappers": []},
    ],
)
def test_noise_an_episodes_own_state_and_rewards_that_only_training_sees_pass(config):
    assert resolve_config(config).measured.stateful_wrappers == ()


def test_one_that_only_evaluation_has_is_refused():
    with pytest.raises(apex_zmq.ConfigError, match=r"evaluation\.env: NormalizeReward keeps"):
        resolve_config("apex/cartpole", {"evaluation.env.wrappers": ["NormalizeReward"]})


def test_one_that_is_allowed_is_warned_of_by_check_and_by_train(tmp_path, caplog):
    overrides = {"env": {"wrappers": ["NormalizeObservation"], "allow": ["stateful_wrappers"]}}
    (warning,) = pitfalls.find(resolve_config("apex/cartpole", overrides))
    assert warning.startswith("NormalizeObservation keeps state between episodes")
    apex_zmq.train("apex/cartpole", tmp_path, overrides | {"stop.updates": 1}, serial=True)
    assert caplog.messages.count(warning) == 1
