"""Users' environments: nested observations, masks, wrappers and info."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, Text

import apex_zmq
from apex_zmq.config.environment import EnvSettings
from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.networks import observation_ops
from apex_zmq.spaces.spaces import describe_spaces
from apex_zmq.storage.run_dir import RunDirectory
from tests.pipeline import make_actor, play, resolve_config
from tests.toys import Panel


def own(name, **kwargs):
    return {"env": {"id": f"tests.toys:{name}", "kwargs": kwargs}}


def test_the_order_of_keys_changes_nothing():
    plans = [resolve_config(own("Panel", shuffled=shuffled)) for shuffled in (False, True)]
    assert plans[0].spaces == plans[1].spaces
    space, ordered = plans[0].spaces.observation, Panel().reset(seed=0)[0]
    shuffled = Panel(shuffled=True).reset(seed=0)[0]
    assert list(ordered) != list(shuffled)
    np.testing.assert_array_equal(
        space.encode_copies([space.copy_one(ordered)]),
        space.encode_copies([space.copy_one(shuffled)]),
    )
    first, second = (
        [chunk.frames for chunk in play(seeded_actor(resolved), 20)] for resolved in plans
    )
    assert first == second


def seeded_actor(resolved):
    torch.manual_seed(0)
    return make_actor(resolved, 3)


def test_each_part_comes_out_of_a_stack_as_it_went_in():
    env, space = Panel(), resolve_config(own("Panel")).spaces.observation
    seen = [env.reset(seed=0)[0], env.step(env.best - 1)[0]]
    stacked = torch.from_numpy(
        np.concatenate([space.encode_copies([space.copy_one(each)]) for each in seen], axis=-1)
    )
    for form, rows in (
        (space, stacked),
        (space.as_floats(), observation_ops.as_floats(stacked, space)),
    ):
        parts = dict(
            zip((p.name for p in space.parts), observation_ops.split(rows, form), strict=True)
        )
        assert parts["state.1.dial"].tolist() == [[1, 0, 1, 0, 0, 0, 1, 0, 1, 0]]
        np.testing.assert_allclose(
            parts["state.0"][0], np.ravel([s["state"][0] for s in seen]), 1e-6
        )
        frames = np.concatenate([each["camera"] for each in seen]).transpose(1, 2, 0)
        np.testing.assert_array_equal(parts["camera"][0], frames)
        np.testing.assert_array_equal(
            observation_ops.allowed(rows, form)[0], seen[1]["action_mask"]
        )


def test_a_nan_beside_an_image_is_noticed():
    space, observation = resolve_config(own("Panel")).spaces.observation, Panel().reset(seed=0)[0]
    assert space.is_finite(space.encode_copies([space.copy_one(observation)]))
    observation["state"][0][1] = np.nan
    assert not space.is_finite(space.encode_copies([space.copy_one(observation)]))


def test_a_part_that_cannot_be_used_is_named():
    with pytest.raises(apex_zmq.ConfigError, match=r"Text.* at \['a', 'b'\]"):
        describe_spaces(EnvSettings(id="toy"), Dict(a=Dict(b=Text(5))), Discrete(2))


@pytest.mark.parametrize("source", ["observation", "info", "method", "none"])
def test_a_mask_is_found_wherever_it_is(tmp_path, source):
    apex_zmq.train(
        own("Panel", source=source),
        tmp_path,
        {"stop.updates": 1, "replay.warmup_steps": 9},
        serial=True,
    )
    assert resolve_config(tmp_path / "config.yaml").config.env.action_mask == source
    policy, env = apex_zmq.load_policy(tmp_path), apex_zmq.make_env(tmp_path)
    for seed in range(30):
        env.step(policy.act(env.reset(seed=seed)[0]))  # it raises for a masked action
    if source == "info":
        with pytest.raises(ValueError, match=r"no part action_mask.* Give it what"):
            policy.act(Panel("info").reset()[0])


def test_wrappers_apply_in_order_with_their_arguments(tmp_path):
    wrappers = [{"id": "TimeLimit", "kwargs": {"max_episode_steps": 2}}, "tests.toys:Doubled"]
    wrappers += [{"id": "ClipReward", "kwargs": {"max_reward": 1.5}}]
    overrides = {"env.wrappers": wrappers, "stop.updates": 1}
    summary = apex_zmq.train("apex/cartpole", tmp_path, overrides, serial=True)
    assert (summary["episode_return"], summary["info"]) == (3, {"unwrapped_return": 2})
    (evaluation,) = read_evaluations(RunDirectory(tmp_path))
    assert (evaluation["mean"], evaluation["info"]) == (3, {"unwrapped_return": 2})
    env = apex_zmq.make_env(tmp_path)
    env.reset()
    assert env.step(0)[1] == 1.5
    assert resolve_config(tmp_path / "config.yaml").config.modules == ["tests.toys"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.wrappers": ["os:system"]}, "os has no subclass of Wrapper named system"),
        ({"env.wrappers": ["TimeLimit"]}, "missing 1 required positional argument"),
        (
            {"env.id": "tests.toys:Panle"},
            "toys.py neither defines nor registers Panle; did you mean Panel",
        ),
        (own("Panel", actions="?"), r"KeyError: '\?' \(\S+toys.py, line \d+\)"),
        ({"env.id": "os:system"}, "os:system is a function; name a subclass"),
        ({"env.id": "tests.simulators:OldGym"}, "of the old gym package; make it a subclass"),
        ({"env.id": "tests.simulators:Frame"}, "a class that derives from object"),
        ({"env.id": "tests.simulators:Own/Game-v1"}, r"through a function, such as register"),
        ({"env.action_mask": "observation"}, "has no action_mask that is a vector of 2"),
        ({"env.action_mask": "info"}, 'gave no info."action_mask"'),
        (
            {"network.torso": "cnn"},
            "should be mlp, nature, resnet, wide_resnet or my_module:MyTorso",
        ),
        ({"network.torso": "nowhere:Torso"}, "No module named 'nowhere'"),
        ({"network.torso": "tests.torsos:Unflattened"}, r"gave \[2, 1, 4\] for a batch of 2"),
        (
            {"network": {"torso": "tests.torsos:Everything", "torso_kwargs": {"a": 1}}},
            "argument 'a'",
        ),
    ],
)
def test_a_mistake_in_the_users_code_is_named(overrides, message):
    with pytest.raises(apex_zmq.ConfigError, match=message):
        resolve_config("apex/cartpole", overrides)


def test_an_infos_last_value_in_each_episode_is_averaged():
    resolved = resolve_config(
        own("Panel", source="none"), {"env.info_metrics": ["hit.last", "absent"]}
    )
    actor, last = make_actor(resolved, 4), []
    actor.callbacks = [lambda step: last.extend(step.reward[step.flags > 1])]
    play(actor, 80)
    assert actor.progress().info == {"hit.last": np.mean(last)}
    assert 0 < np.mean(last) < 1
    with pytest.raises(apex_zmq.ConfigError, match=r"hit as \{'last': .*expected one number"):
        resolve_config(own("Panel"), {"env.info_metrics": ["hit"]})
