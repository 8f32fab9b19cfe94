import numpy as np
import onnxruntime
import pytest

import apex_zmq
from apex_zmq.acting.policy import load_to_act
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.spaces.observations import parts_of
from apex_zmq.tools.export import export

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}
NORMALIZED = {"algorithm": {"normalize_observations": True, "normalize_returns": True}}
SCALED = {"algorithm.normalize_observations": True}
WATCHING = {"convolutions": [[4, 3, 2]], "padding": True, "motion_gain": 3, "cosines": 2}
WATCHING["subtract_background"] = True


def panel(**kwargs):
    return {"id": "tests.toys:Panel", "kwargs": {"steps": 6, **kwargs}}


CASES = {
    "apex": (panel(source="info"), {"env.frame_stack": 3, "network": WATCHING}),
    "rainbow": (panel(), {"network.torso": "tests.torsos:Everything", **SCALED}),
    "iqn": ({"id": "FrozenLake-v1"}, {"network.recurrent": True, **SCALED}),
    "r2d2": ({"id": "tests.toys:Noise-v0"}, {"env.frame_stack": 2, **SCALED}),
    "dpg": (panel(source="none", actions="Box"), SCALED),
    "sac": (panel(source="none", actions="Box"), {"algorithm.average_policy_updates": 9, **SCALED}),
    "adaptive_sac": (panel(source="none", actions="Box"), {"env.frame_stack": 2}),
    "impala": (panel(actions="MultiDiscrete"), {"network.recurrent": True, **NORMALIZED}),
    "appo": ({"id": "Pendulum-v1"}, NORMALIZED),
    "a3c": ({"id": "tests.toys:Match-v0", "kwargs": {"form": "HW"}}, {"network.torso": "resnet"}),
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_onnxruntime_gives_the_actions_and_values_of_load_policy(tmp_path, algorithm):
    env, overrides = CASES.get(algorithm, CASES["apex"])
    overrides = {**overrides, "stop.updates": 2, "actors.envs": 2, "evaluation.max_steps": 2}
    if ALGORITHMS[algorithm].flow == "prioritized":
        overrides["replay.warmup_steps"] = 50
    apex_zmq.train({"env": env, "algorithm": {"name": algorithm}}, tmp_path, overrides, serial=True)
    saved = load_to_act(tmp_path, "best")
    export(saved, tmp_path / "policy.onnx")
    assert b"apex_zmq/" not in (tmp_path / "policy.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    policy, env = apex_zmq.load_policy(tmp_path), apex_zmq.make_env(tmp_path)
    parts, inputs = parts_of(saved.spaces.observation), session.get_inputs()
    for seed, batch in enumerate((1, 3, 3, 1)):
        policy.reset()
        observation, reward = env.reset(seed=seed)[0], 0.0
        state = [np.zeros(each.shape[1]) for each in inputs[len(parts) : -1]]
        for _ in range(8):
            given = zip(
                inputs, [*(part.of(observation) for part in parts), *state, reward], strict=False
            )
            feed = {each.name: np.array([x] * batch, TYPES[each.type]) for each, x in given}
            action, value, *state = (output[-1] for output in session.run(None, feed))
            assert value == pytest.approx(policy.value(observation, reward), rel=1e-3, abs=1e-4)
            np.testing.assert_allclose(action, policy.act(observation, reward), atol=1e-5)
            observation, reward, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                break
