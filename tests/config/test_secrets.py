import json

import pytest

from apex_zmq import ConfigError
from apex_zmq.config.load import load_config
from apex_zmq.config.secrets import hide_in_text, hide_secrets, restore_secrets, shareable_config
from apex_zmq.config.variables import conceal, escape_references, expand, variables_in

SECRET = "s3cr3tV4lue0123456789x"


@pytest.mark.parametrize(
    "kwargs",
    [
        *({name: SECRET} for name in ("token", "API_KEY", "apiKey", "db_password", "key", "pwd")),
        {"aws_secret_access_key": SECRET},
        {"headers": {"X-Auth-Token": SECRET}},
        {"headers": [f"Authorization: Bearer {SECRET}"]},
        {"auth": ["me", SECRET]},
        {"credentials": {"anything": SECRET}},
        {"url": f"postgres://me:{SECRET}@db:5432/sim"},
        {"url": f"redis://:a/b@{SECRET}@hub"},
        {"url": f"https://{SECRET}@example.org/sim.git"},
        {"url": f"https://example.org/sim?level=2&access_token={SECRET}"},
        {"url": f"https://${{USER}}:{SECRET}@example.org"},
        {"dsn": f"host=db user=me password={SECRET} port=1"},
        {"settings": json.dumps({"client_secret": SECRET})},
        {"command": f"sim --license-key {SECRET} --fast"},
        {"command": ["sim", "--token", SECRET]},
        {"model": f"hf_{SECRET}"},
    ],
    ids=str,
)
def test_a_literal_secret_is_hidden_wherever_arguments_stand(kwargs):
    wrappers = [{"id": "a:B", "kwargs": kwargs}]
    config = load_config(
        {
            "env": {"id": "a:A", "kwargs": kwargs, "wrappers": wrappers},
            "algorithm": kwargs,
            "network": {"torso": "a:C", "torso_kwargs": kwargs},
            "curriculum": {"stages": [{"env_steps": 1, "kwargs": kwargs}]},
            "evaluation": {"env": {"kwargs": kwargs, "wrappers": wrappers}},
        }
    )
    shared, own = shareable_config(config), config.model_dump(mode="json")
    assert SECRET not in json.dumps([shared, hide_secrets(config.dotted())])
    assert hide_secrets(shared) == shared
    assert restore_secrets(shared, own) == own


def test_other_arguments_and_references_stay():
    kwargs = {
        "key": "observation",
        "max_tokens": 512,
        "pad_token": "<pad>",
        "token": "X",
        "secret": 7,
        "use_auth": True,
        "password_file": "/run/secrets/db",
        "password": "${DB_PASSWORD}",
        "authorization": "Bearer ${TOKEN}",
        "urls": ["ssh://git@example.org:22/a", "http://hub:80/a@b", "db://me:${P}@db?token=${T}"],
        "map": "sk-large-warehouse-with-ramps",
    }
    assert hide_secrets({"kwargs": kwargs}) == {"kwargs": kwargs}


def test_only_the_secret_part_is_replaced():
    given = {"env.kwargs.url": "db://me:hunter2@db/sim?password=abc", "env.kwargs.password": 1234}
    assert hide_secrets(given) == {
        "env.kwargs.url": "db://me:${APEX_SECRET_URL}@db/sim?password=${APEX_SECRET_URL_2}",
        "env.kwargs.password": "${APEX_SECRET_PASSWORD}",
    }
    assert hide_in_text("--set=env.kwargs={token: abcd, n: 1}") == (
        "--set=env.kwargs={token: ***, n: 1}"
    )


def test_a_secret_is_not_restored_beside_other_arguments():
    own = {"kwargs": {"host": "mine", "token": SECRET}}
    theirs = hide_secrets({"kwargs": {"host": "theirs", "token": "whatever"}})
    assert restore_secrets(theirs, own) == theirs


def test_a_reference_reads_its_variable_once(monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", value := "${SIM_HOST}\\1")
    kwargs = {"a": ["x/${SIM_TOKEN}", {"b": "$${SIM_HOST} $SIM_HOST"}], "n": 1}
    assert variables_in({"id": "${NO_ARGUMENT}", "kwargs": kwargs}) == {"SIM_TOKEN"}
    expanded = expand(kwargs, "env.kwargs")
    assert expanded == {"a": [f"x/{value}", {"b": "${SIM_HOST} $SIM_HOST"}], "n": 1}
    assert conceal(f"bad {expanded['a'][:1]}") == "bad ['x/${SIM_TOKEN}']"
    with pytest.raises(ConfigError, match=r"env\.kwargs: the variable SIM_HOST is not set"):
        expand({"host": "${SIM_HOST}"}, "env.kwargs")


def test_an_earlier_configs_text_means_what_it_did():
    kwargs = {"template": ["${A}", "$${A}", "$$${A} ${B}"]}
    escaped = escape_references({"wrappers": [{"kwargs": kwargs}]})
    assert expand(escaped["wrappers"][0]["kwargs"], "") == kwargs
