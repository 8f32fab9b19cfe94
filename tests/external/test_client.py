"""The Python client, against a real server on a thread."""

import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from apex_zmq_client import Client, Refused, RunEnded

import apex_zmq
from apex_zmq.envs.building.declared import declared_spaces
from apex_zmq.experience.frames import decompress
from apex_zmq.transport.keys import Key
from tests.external.hosting import COUNTER, Host
from tests.pipeline import resolve_config
from tests.processes import ROOT


@contextmanager
def running(host):
    stop = threading.Event()
    thread = threading.Thread(target=lambda: [host.step() for _ in iter(stop.is_set, True)])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_nested_spaces_pictures_masks_and_metrics_pass_both_ways():
    camera = {"type": "Box", "low": 0, "high": 255, "shape": [40, 40, 3], "dtype": "uint8"}
    pair = {
        "type": "Tuple",
        "spaces": [
            {"type": "MultiBinary", "n": 2},
            {"type": "Box", "low": [0, -np.inf], "high": 9},
        ],
    }
    env = {"observation_space": {"type": "Dict", "spaces": {"camera": camera, "pair": pair}}}
    parts = [
        {"type": "Discrete", "n": 3, "start": 5},
        {"type": "Box", "low": 1, "high": 2, "shape": [2]},
    ]
    env |= {"action_space": {"type": "Tuple", "spaces": parts}, "info_metrics": ["grip.force"]}
    env |= {"id": "external", "action_mask": "info", "frame_stack": 2}
    host = Host({"algorithm.name": "appo", "network.recurrent": True}, env=env)
    observations, actions = declared_spaces(host.resolved.config.env)
    with closing(host), Client(host.server.address) as client:
        with running(host):
            shown = [observations["observation"].sample() for _ in range(9)]
            action = client.reset(shown[0], {"action_mask": [0, 1, 0]})
            for t, observation in enumerate(shown[1:], 1):
                assert action in actions
                assert action[0] == 5 + t % 3
                info = {
                    "action_mask": np.eye(3)[(t + 1) % 3],
                    "grip": {"force": np.float32(t)},
                    "other": object(),
                    "frame": np.zeros(10**6),
                    (1, 2): 3,
                }
                action = client.step(observation, np.float32(0.5), t == 8, False, info)
        host.step()
        assert (action, host.actor.progress().info) == (None, {"grip.force": 8})
        (chunk,) = host.actor.finish()
        stored = host.resolved.spaces.observation
        rows = decompress(
            chunk.backgrounds[0] + chunk.frames,
            [chunk.frame_sizes.size],
            np.empty((chunk.frame_sizes.size, *stored.stored.shape), np.uint8),
        )
        np.testing.assert_array_equal(
            stored.decode_part(rows[1:10], 1), [each["camera"] for each in shown]
        )


def test_after_a_time_out_it_gets_no_older_answer_and_the_gap_is_not_learnt(caplog):
    with closing(Host()) as host, Client(host.server.address, timeout_seconds=30) as client:
        with running(host):
            client.reset([0, 0])
        client._timeout_seconds = 0.2
        with pytest.raises(TimeoutError, match=r"in 0\.2 s"):
            client.step([1, 0], 0)
        host.until(lambda: host.actor.env_steps == 1)  # its answer comes too late
        client._timeout_seconds = 30
        with running(host):
            client.step([2, 0], 0)
            assert client.step([3, 0], 0, terminated=True) is None
            with pytest.raises(Refused, match="call reset first"):
                client.step([4, 0], 0)
        host.step()
        assert [(seen[0], after[0]) for seen, _, after in host.transitions()] == [(0, 1), (2, 3)]
        assert "missed an answer" in caplog.text
        host.server.say_ended()
        for _ in range(2):
            with pytest.raises(RunEnded):
                client.reset([0, 0])


def test_only_the_clients_key_gets_in_and_it_opens_nothing_else(shell, tmp_path):
    for name in ("ours", "other"):
        shell("keygen", name, f"--for-clients={name}.client").expect(0)
    key, text = Key.read(tmp_path / "ours"), (tmp_path / "ours.client").read_bytes()
    assert not any(secret in text for secret in (*key.replay, *key.client, key.actor.secret))
    with pytest.raises(apex_zmq.ConfigError, match="not a key that"):
        Key.read(tmp_path / "ours.client")
    (tmp_path / "ours.client").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    with closing(Host(key_file=tmp_path / "ours")) as host, running(host):
        for key_file, said in (
            (None, "needs a key"),
            (tmp_path / "other.client", "has another key"),
        ):
            with (
                Client(host.server.address, key_file) as client,
                pytest.raises(Refused, match=said),
            ):
                client.reset([0, 0])
        with Client(host.server.address, tmp_path / "ours.client") as client:
            assert client.reset([0, 0]) in range(3)
        assert host.server.refusals >= 2


def test_it_imports_neither_torch_nor_the_package():
    code = "import sys, apex_zmq_client.__main__; print({'torch', 'apex_zmq'} & {*sys.modules})"
    said = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT / "clients/python", text=True
    )
    assert said == "set()\n"


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ({"actors.bind": "0.0.0.0"}, "lets in anyone"),
        ({"algorithm.name": "ppo"}, "use appo or impala"),
        ({"env.wrappers": ["TimeLimit"]}, "env.wrappers: the clients build"),
        ({"env.action_space": None}, "env.action_space: expected a type"),
        ({"env.action_space.m": 2}, "no Discrete has the arguments"),
        ({"env.id": "CartPole-v1"}, "only for env.id: external"),
    ],
)
def test_a_wrong_config_is_refused_before_anything_listens(tmp_path, overrides, said):
    with pytest.raises(apex_zmq.ConfigError, match=said):
        apex_zmq.train({"env": COUNTER}, tmp_path / "run", overrides)
    assert resolve_config({"env": COUNTER}).config.actors.bind == "127.0.0.1"
