"""Any nest of action spaces reaches the environment as it asks, and masks hold on its parts."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import apex_zmq
from apex_zmq.acting.policy import load_to_act
from apex_zmq.spaces.actions import describe_actions
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.tools.export import export
from tests.pipeline import resolve_config

CHOICES = {"tool": Discrete(3, start=-1), "grip": Tuple([MultiBinary(1), Box(4, 6, (), np.int16)])}
FORCES = {"force": Box(2, 4, (1,)), "aim": Dict(angle=Box(-1, 0, (1, 1), np.float64))}
SPACES = {"choices": Dict(CHOICES), "forces": Dict(FORCES), "both": Dict(CHOICES | FORCES)}


class Workshop(gym.Env):
    """Each part of the action earns up to 1. The tool 1 would pay most, and is masked."""

    def __init__(self, actions="both", mask="nested"):
        self.action_space, self.observation_space, self.mask = SPACES[actions], Discrete(1), mask
        if mask == "observed":
            masks = Dict(action_mask=Dict(tool=MultiBinary(3)))
            self.observation_space = Dict(cue=Discrete(1), **masks)

    def reset(self, *, seed=None, options=None):
        nested = {"tool": np.int8([1, 1, 0])}
        if self.mask == "observed":
            return {"cue": 0, "action_mask": nested}, {}
        return 0, {"action_mask": nested if self.mask == "nested" else [1] * 7 + [0]}

    def step(self, action):
        assert action in self.action_space
        reward = 0.0
        if "tool" in action:
            assert action["tool"] != 1, "a masked action was taken"
            reward += int(action["tool"] == 0) + action["grip"][0][0] + (action["grip"][1] == 5)
        if "force" in action:
            reward += 2 - abs(action["force"][0] - 3.6) - abs(action["aim"]["angle"][0, 0] + 0.8)
        return self.reset()[0], reward, True, False, {}


def workshop(algorithm, **kwargs):
    env = {"id": f"{__name__}:Workshop", "kwargs": kwargs}
    return {"env": env, "algorithm": {"name": algorithm}, "network": {"hidden": [16]}}


@pytest.mark.parametrize(
    "space",
    [
        *SPACES.values(),
        Box(np.int8([-128, 3]), np.int8([127, 3]), dtype=np.int8),
        Tuple([Dict({1: Discrete(2), 0: MultiDiscrete([[2, 3]])}), Tuple([Box(0, 1, (2, 2))])]),
    ],
)
def test_every_stored_action_decodes_into_its_space(space):
    observation = resolve_config("apex/cartpole").spaces.observation
    spaces = Spaces(observation=observation, action=describe_actions("toy", space))
    assert Spaces.model_validate_json(spaces.model_dump_json()) == spaces
    stored = spaces.action.draw(50, np.random.default_rng(0))
    actions = spaces.action.decode_each(stored)
    assert all(action in space for action in actions)
    assert len({*map(repr, actions)}) == len(np.unique(stored, axis=0))


@pytest.mark.parametrize(
    ("algorithm", "actions", "mask", "target"),
    [
        ("appo", "both", "nested", 4.8),
        ("impala", "choices", "observed", 3),
        ("apex", "choices", "flat", 3),
        ("dpg", "forces", "flat", 1.8),
    ],
)
def test_it_learns_every_part_and_exports_them(tmp_path, algorithm, actions, mask, target):
    overrides = {"stop": {"eval_return": target, "env_steps": 60_000}, "evaluation.episodes": 2}
    overrides |= {"algorithm.learning_rate": 3e-3, "evaluation.every_steps": 500}
    overrides |= {"replay.warmup_steps": 300} if algorithm in ("apex", "dpg") else {}
    config = workshop(algorithm, actions=actions, mask=mask)
    summary = apex_zmq.train(config, tmp_path, overrides, serial=True)
    assert (summary["stop_reason"], summary["env_faults"]) == ("eval_return", 0)
    observation = (env := apex_zmq.make_env(tmp_path)).reset()[0]
    action = apex_zmq.load_policy(tmp_path).act(observation)
    assert env.step(action)[1] >= target
    if algorithm not in ("appo", "apex"):
        return
    export(saved := load_to_act(tmp_path, "best"), tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    feed = {"observation": np.int64([0]), "action_mask": np.float32([observation["action_mask"]])}
    for part in saved.spaces.action.nest.parts:
        expected = action
        for key in part.path:
            expected = expected[key]
        (exported,) = session.run([f"action.{part.name}"], feed)
        assert exported.shape == (1, *np.shape(expected))
        np.testing.assert_allclose(exported[0], expected, atol=1e-5)


def test_an_algorithm_that_cannot_act_names_one_that_can():
    with pytest.raises(apex_zmq.ConfigError, match=r"discrete and continuous parts.*use .*appo"):
        resolve_config(workshop("apex"))
    with pytest.raises(apex_zmq.ConfigError, match="at most 10,000 between the bounds"):
        describe_actions("toy", Box(0, 2**62, (1,), np.int64))
