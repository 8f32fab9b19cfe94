"""Keys of earlier releases that have moved, or that the program now decides."""

import pytest

from apex_zmq.config.load import load_config

ENV = {"env": {"id": "CartPole-v1"}}
CAMERA = {"motion_gain": 2, "subtract_background": True, "cosines": 8}


@pytest.mark.parametrize("version", [{}, {"version": 1}, {"version": 2}])
def test_the_camera_keys_become_the_torsos_own(version):
    network = {"torso": "nature", "convolutions": [[4, 3, 1]], "padding": False, **CAMERA}
    kwargs = load_config({**ENV, **version, "network": network}).network.torso_kwargs
    assert kwargs == CAMERA | ({"zero_byte": 87} if version else {})


def test_an_override_under_either_name_wins():
    old = {**ENV, "network": CAMERA}
    assert (
        load_config(old, {"network.torso_kwargs.cosines": 3}).network.torso_kwargs["cosines"] == 3
    )
    assert load_config("apex/arcade", {"network.cosines": 3}).network.torso_kwargs["cosines"] == 3
    assert (
        "cosines" not in load_config("apex/arcade", {"network.cosines": None}).network.torso_kwargs
    )


@pytest.mark.parametrize(
    ("source", "overrides"),
    [
        ({**ENV, "version": 2, "network": {"torso": "mlp", "padding": False, "cosines": None}}, {}),
        ({**ENV, "version": 1}, {}),
        ("apex/pong", {"network.convolutions": [], "network.motion_gain": None}),
    ],
)
def test_a_users_torso_gets_none_of_them(source, overrides):
    assert load_config(source, {"network.torso": "my:T", **overrides}).network.torso_kwargs == {}


@pytest.mark.parametrize("version", [{}, {"version": 2}])
def test_a_users_torso_keeps_arguments_of_the_same_names(version):
    network = {"torso": "my:T", "torso_kwargs": {"zero_byte": 5, "padding": 1}, "padding": False}
    config = load_config({**ENV, **version, "network": network}, {"network.torso": "my:U"})
    assert config.network.torso_kwargs == {"zero_byte": 5, "padding": 1}


def test_sacs_bootstrap_weight_is_dropped_but_not_a_users_own_key_of_that_name():
    sac = {**ENV, "algorithm": {"name": "sac"}}
    old = {"algorithm.bootstrap_weight": [[0, 0.88], [800, 1]]}
    assert load_config(sac, old) == load_config(sac)
    own = load_config(sac, {"algorithm": {"name": "my:Own", "bootstrap_weight": 0.5}})
    assert own.algorithm.model_dump()["bootstrap_weight"] == 0.5


def test_the_paces_are_dropped():
    old = {"actors": {"poll_seconds": 1, "chunk_seconds": 9}, "learner": {"publish_seconds": 0}}
    assert load_config(ENV | old, {"learner.batches_per_request": 4}) == load_config(ENV)
