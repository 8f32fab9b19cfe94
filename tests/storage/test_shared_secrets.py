"""Secrets in a run's keyword arguments: what is written, and who may read a variable."""

import shutil
import sys
from contextlib import closing
from types import SimpleNamespace

import gymnasium as gym
import pytest
from torch import nn

import apex_zmq
from apex_zmq import ConfigError
from apex_zmq.actor.parameter_client import ParameterClient
from apex_zmq.cluster.joining import config_for
from apex_zmq.config.load import load_config
from apex_zmq.config.variables import expand
from apex_zmq.envs.stepping.steppers import fault_of
from apex_zmq.monitoring.weights_and_biases import WandbLogger
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.transport.records import LearnerHeartbeat
from apex_zmq.transport.store_client import StoreClient
from tests.pipeline import resolve_config
from tests.processes import wait_for

SECRET = "correct-horse-battery"


def guarded(token, url):
    assert (token, url) == (SECRET, f"sim://me:{SECRET}@host")
    return gym.make("CartPole-v1").unwrapped


class Guarded(gym.Wrapper):
    def __init__(self, env, password):
        assert password == SECRET
        super().__init__(env)


class GuardedTorso(nn.Linear):
    def __init__(self, space, api_key):
        assert api_key == SECRET
        super().__init__(space.shape[0], 4)


def config_with(secret):
    return {
        "env": {
            "id": f"{__name__}:guarded",
            "kwargs": {"token": secret, "url": f"sim://me:{secret}@host"},
            "wrappers": [{"id": f"{__name__}:Guarded", "kwargs": {"password": secret}}],
        },
        "network": {"torso": f"{__name__}:GuardedTorso", "torso_kwargs": {"api_key": secret}},
        "replay": {"warmup_steps": 50},
        "evaluation": {"episodes": 1, "max_steps": 5},
        "checkpoint": {"keep_every_steps": 100},
        "stop": {"updates": 2},
    }


def holders(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.name for path in files if SECRET.encode() in path.read_bytes()}


def test_a_literal_secret_stays_in_config_yaml_and_the_run_works_whole(tmp_path):
    apex_zmq.train(config_with(SECRET), run := tmp_path / "run", serial=True)
    assert apex_zmq.train(None, run, {"stop.updates": 3}, serial=True, resume=True)["updates"] == 3
    assert holders(run) == {"config.yaml"}
    assert not [*run.glob("checkpoints/earlier-best-*")]
    with closing(apex_zmq.make_env(run)) as env:
        assert apex_zmq.load_policy(run).act(env.reset()[0]) in env.action_space

    alone = shutil.copy(run / "checkpoints/best.safetensors", tmp_path / "best.safetensors")
    assert Checkpoint.load(alone).config.env.kwargs["url"] == "sim://me:${APEX_SECRET_URL}@host"
    with pytest.raises(ConfigError, match="stands for a secret that checkpoints leave out"):
        apex_zmq.make_env(alone, allow_import=[__name__])
    given = {"env": config_with(SECRET)["env"]}
    apex_zmq.make_env(alone, given, allow_import=[__name__]).close()


def test_weights_and_biases_gets_no_literal_secret(tmp_path, monkeypatch):
    sent = {}
    fake = SimpleNamespace(Settings=dict, init=lambda **arguments: sent.update(arguments))
    monkeypatch.setitem(sys.modules, "wandb", fake)
    WandbLogger(load_config(config_with(SECRET)), RunDirectory(tmp_path), "").close(patiently=True)
    assert sent["config"]["env"]["kwargs"]["token"] == "${APEX_SECRET_TOKEN}"
    assert SECRET not in str(sent)


def test_a_config_from_the_store_reads_a_variable_only_with_consent(monkeypatch):
    own = resolve_config("apex/cartpole")
    run = own.as_data()
    run["config"]["env"]["kwargs"] = {"url": "http://elsewhere/${CLOUD_KEY}"}
    with pytest.raises(ConfigError, match="set APEX_ALLOW_VARIABLES=CLOUD_KEY"):
        config_for(run, None, ())
    assert config_for(run, own, ()).config.env.kwargs == {}
    monkeypatch.setenv("APEX_ALLOW_VARIABLES", "OTHER,CLOUD_KEY")
    assert config_for(run, None, ()).config.env.kwargs == run["config"]["env"]["kwargs"]


def test_a_curriculum_from_the_store_reads_only_the_configs_variables(tmp_path):
    def publish(kwargs):
        store.post(LearnerHeartbeat(run_id="a", version=0, env_steps=0, env_kwargs=kwargs))

    store = StoreClient(tmp_path.as_uri(), "run")
    with closing(ParameterClient(store, "a", "", 0.01, None, variables=["MAPS"])) as client:
        publish(known := {"map": "${MAPS}/2"})
        wait_for(lambda: client.env_kwargs == known)
        publish({"map": "${CLOUD_KEY}"})
        with pytest.raises(ConfigError, match="curriculum refers to the variable CLOUD_KEY"):
            wait_for(client.thread.check)
    assert client.env_kwargs == known


def test_a_reference_is_read_where_things_are_built_and_written_nowhere(tmp_path, monkeypatch):
    config, run = config_with("${SIM_TOKEN}"), tmp_path / "run"
    with pytest.raises(ConfigError, match="the variable SIM_TOKEN is not set"):
        apex_zmq.train(config, run, serial=True)
    monkeypatch.setenv("SIM_TOKEN", SECRET)
    assert apex_zmq.train(config, run, {"actors.envs": 2})["updates"] == 2
    assert holders(run) == set()
    assert RunDirectory(run).read_config().env.kwargs["token"] == "${SIM_TOKEN}"

    def play(path):
        with closing(apex_zmq.make_env(path, allow_import=[__name__])) as env:
            assert apex_zmq.load_policy(path).act(env.reset()[0]) in env.action_space

    play(run)
    alone = shutil.copy(run / "checkpoints/last.safetensors", tmp_path / "last.safetensors")
    for use in (play, apex_zmq.load_policy):
        with pytest.raises(ConfigError, match="SIM_TOKEN, which is not read unasked"):
            use(alone)
    monkeypatch.setenv("APEX_ALLOW_VARIABLES", "SIM_TOKEN")
    play(alone)


def test_a_fault_that_quotes_a_variable_shows_its_reference(monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", SECRET)
    url = expand({"url": "sim://me:${SIM_TOKEN}@host"}, "env.kwargs")["url"]
    fault = str(fault_of(0, ConnectionError(f"cannot reach {url}")))
    assert ("${SIM_TOKEN}" in fault, SECRET in fault) == (True, False)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_configs_text_is_no_reference(version):
    env = {"id": "CartPole-v1", "kwargs": {"template": "${HOME}"}}
    kwargs = load_config({"version": version, "env": env}).env.kwargs
    assert expand(kwargs, "env.kwargs") == env["kwargs"]
