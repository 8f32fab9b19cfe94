"""Which trial wins, and what a sweep leaves alone."""

import json
import logging

import pytest
import redis as redis_client

import apex_zmq
from apex_zmq.config.load import load_config
from apex_zmq.config.yaml_text import write_yaml
from apex_zmq.monitoring.ranking import Metric, Result
from apex_zmq.sweep.folder import SweepFolder, Trial
from apex_zmq.sweep.plan import make_plan
from apex_zmq.sweep.results import find_best
from apex_zmq.sweep.space import read_grid
from apex_zmq.tools.init import write_config
from tests.levels import level
from tests.report.test_report import data
from tests.sweep.test_sweep import states

SECRET = "hunter2-of-the-simulator"


@pytest.fixture
def sweep(shell, tmp_path):
    config = level(token=SECRET) | {"stop": {"env_steps": 400}}
    config["env"]["id"] = "tests.sweep.remote:Remote"
    config["actors"]["parallel"] = False
    (tmp_path / "config.yaml").write_bytes(write_yaml(config))
    return lambda *more: shell("sweep", "config.yaml", "--output=out", "--serial", "--json", *more)


def plan_of(config, overrides, *grid, **more):
    options = {"searched": 0, "seeds": 1, "metric": None, "serial": True, **more}
    return make_plan(config, overrides, read_grid(grid), **options)


def test_a_sweep_outlasts_a_full_disk_hides_secrets_and_keeps_an_edit(sweep, redis, tmp_path):
    arguments = [
        "--grid=env.kwargs.level=[2, 7, 13]",
        "--set=stop.eval_return=5",
        f"--redis={redis.url}",
    ]
    (tmp_path / "full").touch()
    stopped = sweep(*arguments, "--jobs=1").expect(1)
    assert "File too large. The trials that have not ended stay unfinished" in stopped.stderr
    assert states(tmp_path / "out") == ["unfinished"]

    (tmp_path / "full").unlink()
    found = sweep(*arguments).json()
    assert (found["metric"], found["minimize"], found["best"]["trials"]) == ("env_steps", True, [1])
    assert [[r["missed"] for r in t["results"]] for t in found["trials"]] == [[True], [False], []]
    assert load_config(tmp_path / "out/best.yaml").env.kwargs == {"token": SECRET, "level": 7}
    reported = data(tmp_path / "out")
    assert reported["metric"] == "env_steps"
    assert [group["label"] for group in reported["groups"]] == [
        f"env.kwargs.level={each}" for each in (7, 2)
    ]

    client = redis_client.Redis.from_url(redis.url)
    shared = b"".join(client.mget(client.keys("apex:out:study:*"))).decode()
    assert "refused" in shared
    assert SECRET not in shared

    edited = (tmp_path / "out/best.yaml").read_text() + "seed: 3\n"
    (tmp_path / "out/best.yaml").write_text(edited)
    assert "best-2.yaml, since best.yaml has been edited" in sweep(*arguments).expect(0).stderr
    assert (tmp_path / "out/best.yaml").read_text() == edited
    assert load_config(tmp_path / "out/best-2.yaml").env.kwargs["level"] == 7


def test_the_winner_has_reached_the_target_with_every_seed():
    plan = plan_of("appo/cartpole", {}, "actors.envs=[2, 4, 8, 16]", seeds=2)
    cheap_miss = Result(100, missed=True, lead=-5)
    results = [cheap_miss, Result(200), Result(900), Result(800)]
    results += [cheap_miss, cheap_miss, Result(900), Result(1100)]
    trials = [
        Trial(
            number=n, state="complete", settings=plan.settings_of(n, {}), seeds=[0], results=[each]
        )
        for n, each in enumerate(results)
    ]
    assert find_best(plan, trials) == ({"actors.envs": 8}, 900, [2, 6])


@pytest.mark.parametrize(
    ("own", "overrides", "more", "expected", "chooses_best"),
    [
        ({}, {}, {"metric": "length"}, ("length", False), "return"),
        ({}, {"minimize": True}, {"metric": "info.level"}, ("info.level", True), "info.level"),
        ({"minimize": True}, {}, {"metric": "length"}, ("length", True), "length"),
        (
            {"metric": "length"},
            {"minimize": True},
            {"metric": "info.a"},
            ("info.a", True),
            "info.a",
        ),
        ({"metric": "length", "minimize": True}, {}, {}, ("length", True), "length"),
        (
            {"metric": "length", "minimize": True},
            {},
            {"metric": "return"},
            ("return", False),
            "length",
        ),
        ({}, {}, {"metric": "length", "minimize": True}, ("length", True), "return"),
    ],
)
def test_one_rule_says_which_way_a_metric_points(own, overrides, more, expected, chooses_best):
    config = level() | {"evaluation": own, "stop": {"env_steps": 1000}}
    plan = plan_of(config, {"evaluation": overrides}, **more)
    assert plan.metric == Metric(*expected)
    assert plan.configs.of({}).evaluation.metric == chooses_best


def test_runs_are_ranked_by_cost_only_if_they_share_a_target():
    assert plan_of("appo/cartpole", {}).metric == ("env_steps", True)
    assert plan_of("appo/cartpole", {}, "stop.eval_return=[100, 200]").metric == ("return", False)
    assert plan_of("appo/cartpole", {"evaluation.episodes": 0}).metric.name == "episode_return"


def test_a_grid_over_algorithms_runs_on_top_of_the_first_config(tmp_path, caplog):
    path = tmp_path / "config.yaml"
    write_config("CartPole-v1", {}, path)
    with caplog.at_level(logging.INFO):
        plan = plan_of(path, {}, "algorithm.name=[apex, appo, ppo]")
    said = [line for line in caplog.messages if "leave out" in line]
    assert [line.split()[2] for line in said] == ["algorithm.name=appo", "algorithm.name=ppo"]
    assert all("algorithm.n_step" in line and "replay.capacity" in line for line in said)
    apex, appo, ppo = map(plan.config_of, plan.cells)
    assert apex == load_config(path).model_dump(mode="json", exclude_unset=True)
    assert appo["algorithm"]["learning_rate"] == apex["algorithm"]["learning_rate"]
    short = {"stop.updates": 1, "evaluation.episodes": 0}
    assert apex_zmq.train(ppo, tmp_path / "run", short, serial=True)["updates"] == 1
    with pytest.raises(apex_zmq.ConfigError, match="did you mean gamma"):
        plan_of(path, {"algorithm.gama": 0.9}, "algorithm.name=[appo, ppo]")


def test_a_large_grid_says_that_it_is_checked_and_a_huge_one_is_refused(caplog):
    def axis(key, count):
        return f"{key}={json.dumps([*range(1, count + 1)])}"

    with caplog.at_level(logging.INFO), pytest.raises(apex_zmq.ConfigError, match="alpha=2"):
        plan_of("apex/cartpole", {}, axis("actors.envs", 90), axis("replay.alpha", 100))
    assert caplog.messages == ["checking the 9,000 combinations before the first trial"]
    with pytest.raises(apex_zmq.ConfigError, match="10,100 combinations, and the limit is 10,000"):
        plan_of("apex/cartpole", {}, axis("actors.envs", 101), axis("algorithm.n_step", 100))


@pytest.mark.parametrize("name", ["sweep.json", ".work/study.jsonl", ".work/trial-000-seed-0.yaml"])
def test_a_folder_with_a_users_file_in_the_way_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("my notes")
    with pytest.raises(apex_zmq.ConfigError, match=name):
        SweepFolder(tmp_path).read()
