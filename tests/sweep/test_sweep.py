"""`sweep` as a user runs it: real commands, real runs and a real Redis."""

import json
import pickle
import signal

import pytest
import redis as redis_client

from apex_zmq.config.load import load_config
from apex_zmq.config.yaml_text import write_yaml
from tests.levels import level
from tests.processes import read_summary, wait_for


@pytest.fixture
def sweep(shell, tmp_path):
    config = level()
    config["env"]["id"] = "tests.levels:Gated"
    config["actors"]["parallel"] = False
    config["evaluation"] |= {"every_steps": 100, "cpu_share": 1, "episodes": 1}
    config |= {"stop": {"env_steps": 2000}, "learner": {"metrics_seconds": 0.1}}
    (tmp_path / "config.yaml").write_bytes(write_yaml(config))
    (tmp_path / "gate").write_text("0")

    def start(output, *arguments, mode=("--serial",)):
        return shell("sweep", "config.yaml", "--json", f"--output={output}", *mode, *arguments)

    return start


def states(folder):
    record = folder / "sweep.json"
    trials = json.loads(record.read_text())["trials"] if record.exists() else []
    return [trial["state"] for trial in trials]


def wait_to_crawl(run_dir):
    evaluations = run_dir / "evaluations.jsonl"
    wait_for(lambda: evaluations.exists() and evaluations.read_text().count("\n") >= 4)


def test_a_grid_goes_on_after_ctrl_c_and_a_failed_trial_ends_no_other(sweep, tmp_path):
    grid, out = "--grid=env.kwargs.level=[5, 2, 13]", tmp_path / "out"
    (tmp_path / "gate").write_text("3")
    first = sweep("out", grid, "--jobs=1")
    wait_to_crawl(out / "trial-001-seed-0")
    first.process.send_signal(signal.SIGINT)
    assert not first.json()["ended"]
    assert states(out) == ["complete", "unfinished"]
    assert read_summary(out / "trial-001-seed-0")["stop_reason"] == "interrupted"
    finished = read_summary(out / "trial-000-seed-0")

    (tmp_path / "gate").write_text("0")
    found = sweep("out", grid, "--seeds=2").json()
    assert [(t["seeds"], t["score"]) for t in found["trials"]] == [
        ([seed], score) for seed in (0, 1) for score in (5, 2, None)
    ]
    assert "Gated" in found["trials"][2]["error"]
    assert read_summary(out / "trial-000-seed-0") == finished
    assert len(json.loads((out / "trial-001-seed-0/provenance.json").read_text())["resumes"]) == 1
    assert found["trials"][1]["losses"] == []
    assert found["best"] == {"settings": {"env.kwargs.level": 5}, "score": 5, "trials": [0, 3]}
    assert load_config(out / "best.yaml").env.kwargs == {"level": 5}


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_two_commands_share_a_search_through_a_kill_and_a_loss_of_redis(sweep, redis, tmp_path):
    (tmp_path / "space.yaml").write_text("env.kwargs.level: {low: 0.1, high: 9.9}")
    client = redis_client.Redis.from_url(redis.url)
    client.set("apex:shared:study:snapshot", pickle.dumps(Marker(tmp_path / "unpickled")))
    search = ("--search=space.yaml", "--trials=4", "--jobs=1", "--no-prune")
    search += ("--redis", redis.url, "--run=shared")
    (tmp_path / "gate").write_text("99")
    one = sweep("a", *search)
    wait_to_crawl(tmp_path / "a/trial-000-seed-0")
    other = sweep("b", *search)
    wait_to_crawl(tmp_path / "b/trial-001-seed-0")
    one.kill()
    assert not (tmp_path / "unpickled").exists()
    wait_for((tmp_path / "a/trial-000-seed-0/summary.json").exists)
    client.flushall()
    wait_for(lambda: client.exists("apex:shared:study:log:3"))
    (tmp_path / "gate").write_text("0")
    found = [sweep("a", *search).json(), other.json()]
    assert found[0] == found[1]
    levels = [trial["settings"]["env.kwargs.level"] for trial in found[0]["trials"]]
    assert [trial["score"] for trial in found[0]["trials"]] == pytest.approx(levels)
    assert len(set(levels)) == 4
    ends = [read_summary(run)["stop_reason"] for run in tmp_path.glob("[ab]/trial-*")]
    assert ends.count("env_steps") == 4
    assert load_config(tmp_path / "a/best.yaml").env.kwargs == {"level": max(levels)}


def test_a_trial_below_the_median_is_pruned(sweep, tmp_path):
    (tmp_path / "space.yaml").write_text("env.kwargs.level: {low: 0.1, high: 9.9}")
    search = ("--search=space.yaml", "--jobs=1", "--set=seed=1")
    first = sweep("out", *search, "--trials=3").json()["trials"]
    median = sorted(trial["score"] for trial in first)[1]
    (tmp_path / "gate").write_text(str(median))
    last = sweep("out", *search, "--trials=4", mode=()).json()["trials"][3]  # as processes
    assert last["settings"]["env.kwargs.level"] < median, "choose a seed that draws a low level"
    assert (last["state"], last["score"]) == ("pruned", None)
    (run,) = tmp_path.glob("out/trial-003-*")
    assert (run / "logs/learner.log").exists()
    assert read_summary(run)["stop_reason"] == "pruned"
    assert read_summary(run)["env_steps"] < 2000
