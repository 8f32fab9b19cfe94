"""Parts of an observation that only the critic sees."""

import numpy as np
import onnxruntime
import pytest

import apex_zmq
from apex_zmq.acting.policy import load_to_act
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.tools.export import export
from tests.pipeline import resolve_config
from tests.tools.test_export import TYPES

PANEL = {"id": "tests.toys:Panel", "kwargs": {"source": "none", "actions": "Box"}}
CASES = {name: {} for name, kind in ALGORITHMS.items() if kind.has_critic}
CASES["impala"] = {"network.recurrent": True}
CASES["sac"] = {"network.torso": "tests.torsos:Everything"}


def trained(folder, env, name, overrides):
    short = {"stop.updates": 3, "actors.envs": 2, "evaluation.episodes": 0}
    short |= {"replay.warmup_steps": 50} if ALGORITHMS[name].is_off_policy() else {}
    config = {"env": env, "algorithm": {"name": name, "normalize_observations": True}}
    apex_zmq.train(
        config, folder, short | {"network.critic_only": ["state"]} | overrides, serial=True
    )
    return apex_zmq.load_policy(folder), apex_zmq.make_env(folder)


@pytest.mark.parametrize("name", CASES)
def test_it_moves_the_value_and_never_the_action(tmp_path, name):
    policy, env = trained(tmp_path, PANEL, name, CASES[name])
    whole = env.reset(seed=0)[0]
    other = whole | {"state": (whole["state"][0] + 1, whole["state"][1])}
    without = {key: part for key, part in whole.items() if key != "state"}
    assert policy.value(whole) != policy.value(other)
    with pytest.raises(ValueError, match=r"no part state\.0"):
        policy.value(without)
    actions = [policy.reset() or policy.act(each).tolist() for each in (whole, other, without)]
    assert actions == [actions[0]] * 3
    if name in ("sac", "adaptive_sac", "impala"):
        inputs = export(load_to_act(tmp_path, "last"), tmp_path / "policy.onnx")
        assert not [key for key in inputs if key.startswith("state.")]
        session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
        feed = {
            x.name: np.array(
                [without.get(x.name.removeprefix("observation."), np.zeros(x.shape[1:]))] * 3,
                TYPES[x.type],
            )
            for x in session.get_inputs()
        }
        assert "value" not in [output.name for output in session.get_outputs()]
        np.testing.assert_allclose(session.run(["action"], feed)[0][2], actions[0], atol=1e-5)


def test_a_games_critic_takes_its_state_and_the_policy_the_games_own_observation(tmp_path):
    policy, game = trained(tmp_path, {"id": "mpe2:mpe/simple_spread-v4"}, "appo", {})
    observation = game.reset(seed=0)[0]["agent_0"]
    np.testing.assert_array_equal(observation["state"], game.state())
    assert policy.value(observation) != policy.value(observation | {"state": 0 * game.state()})
    assert policy.act(observation["observation"]) == policy.act(observation)


@pytest.mark.parametrize(
    ("name", "parts", "said"),
    [
        ("apex", ["state"], "apex does not use it"),
        ("ppo", ["stat"], "no part stat; it has action, action_mask, camera"),
        ("ppo", ["action_mask"], "needs the action mask"),
        ("ppo", ["state", "camera", "lamps", "action"], "would see nothing"),
    ],
)
def test_a_wrong_list_is_refused(name, parts, said):
    config = {"env": {"id": "tests.toys:Panel"}, "algorithm": {"name": name}}
    with pytest.raises(apex_zmq.ConfigError, match=f"network.critic_only: .*{said}"):
        resolve_config(config, {"network.critic_only": parts})
