import sys

import gymnasium as gym
import numpy as np
import pytest

from apex_zmq import ConfigError, train
from apex_zmq.envs.building.make import make_single
from apex_zmq.experience.rows import FINAL, TRUNCATED
from tests.pipeline import every_item, make_actor, play, resolve_config


def test_the_vector_holds_the_view_the_direction_and_the_mission():
    settings = resolve_config({"env": {"id": "MiniGrid-Fetch-5x5-N2-v0"}}).config.env
    ours, theirs, missions = make_single(settings), gym.make(settings.id), {}
    for seed in range(30):
        vector, plain = ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0]
        cells = np.split(vector[:980].reshape(7, 7, 20), [11, 17], axis=2)
        np.testing.assert_array_equal(np.stack([c.argmax(2) for c in cells], 2), plain["image"])
        assert vector[980:984].argmax() == plain["direction"]
        missions[plain["mission"]] = vector[984:].tobytes()
    assert len(set(missions.values())) == len(missions) > 10


def test_its_step_limit_is_a_truncation():
    resolved = resolve_config("impala/minigrid", {"env.kwargs.max_steps": 3})
    flags = every_item(resolved, play(make_actor(resolved), 12)).flags[0, :12]
    assert (flags & FINAL).tolist() == [0, 0, 0, TRUNCATED] * 3


def test_without_the_extra_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    with pytest.raises(ConfigError, match=r"pip install 'apex-zmq\[minigrid\]'"):
        resolve_config("impala/minigrid")


@pytest.mark.parametrize(
    ("wrapper", "kind", "shape"),
    [
        ("RGBImgPartialObsWrapper", "image", (56, 56, 3)),
        ("OneHotPartialObsWrapper", "image", (7, 7, 20)),
    ],
)
def test_a_view_that_a_wrapper_has_redrawn_is_trained_on_as_it_is(tmp_path, wrapper, kind, shape):
    overrides = {"env.wrappers": [f"minigrid.wrappers:{wrapper}"], "evaluation.episodes": 0}
    overrides |= {"stop.updates": 1, "actors": {"envs": 2, "count": 1}, "learner.batch_size": 2}
    assert train("impala/minigrid", tmp_path, overrides, serial=True)["updates"] == 1
    parts = resolve_config(tmp_path / "config.yaml").spaces.observation.parts
    assert [(p.leaf.kind, p.leaf.stored.shape) for p in parts if p.name == "image"] == [
        (kind, shape)
    ]
