"""`report` on run directories whose scores are known."""

import csv
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner

from apex_zmq import ConfigError
from apex_zmq.cli import experiments
from apex_zmq.config.yaml_text import write_yaml
from apex_zmq.monitoring.scores import Point
from apex_zmq.report.curves import align
from apex_zmq.report.intervals import interval
from apex_zmq.storage.curriculum import write_chosen
from apex_zmq.storage.run_dir import RunDirectory
from tests.processes import ROOT


def write_run(folder, seed, means, stop_reason="env_steps", **kwargs):
    folder.mkdir(parents=True)
    config = {"seed": seed, "env": {"id": "Any-v0", "kwargs": kwargs}}
    (folder / "config.yaml").write_bytes(write_yaml(config))
    lines = [
        {"env_steps": 100 * n, "updates": n, "wall_seconds": n, "episode_return": 0, "mean": mean}
        | {"lengths": [7, 9], "info": {"won": mean / 100}, "cut_short": False}
        for n, mean in enumerate(means, 1)
    ]
    for name in ("metrics.jsonl", "evaluations.jsonl"):
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    if stop_reason:
        (folder / "summary.json").write_text(json.dumps({**lines[-1], "stop_reason": stop_reason}))


def report(*arguments):
    result = CliRunner().invoke(experiments.report, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def data(*arguments):
    return json.loads(report(*arguments, "--json"))


def test_groups_are_scored_by_their_runs_last_evaluations(tmp_path):
    for seed, score in enumerate([1, 2, 3, 4, 100]):
        write_run(tmp_path / f"a/{seed}", seed, [500, score], size=1, same=True)
        write_run(tmp_path / f"b/{seed}", seed, [0, 10], size=2, same=True)
    found = data(tmp_path / "a", tmp_path / "b", tmp_path / "a/0")
    steady, spread = found["groups"]
    assert (steady["settings"], spread["settings"]) == (
        {"env.kwargs.size": 2},
        {"env.kwargs.size": 1},
    )
    assert (steady["mean"], steady["iqm"], steady["interval"]) == (10, 10, [10, 10])
    assert (len(spread["runs"]), spread["mean"], spread["iqm"]) == (5, 22, 3)
    assert 1 <= spread["interval"][0] < 3 < spread["interval"][1] < 100
    assert found["notes"] == []
    assert data(tmp_path / "b", "--metric=info.won")["groups"][0]["mean"] == pytest.approx(0.1)
    assert data(tmp_path / "b", "--metric=length")["groups"][0]["mean"] == 8
    assert "env.kwargs.size=2" in report(tmp_path)


def test_the_interval_of_a_mean_agrees_with_the_normal_approximation():
    scores = np.random.default_rng(1).normal(5, 2, 200)
    half = 1.96 * scores.std() / np.sqrt(len(scores))
    assert interval(scores, np.mean) == pytest.approx(
        scores.mean() + np.array([-half, half]), abs=0.02
    )


def test_it_says_what_weakens_the_comparison(tmp_path):
    write_run(tmp_path / "a", 0, [1, 475], "eval_return")
    for name, reason in {"b": "interrupted", "c": "", "d": "diverged", "e": "pruned"}.items():
        write_run(tmp_path / name, 1, [999], reason)
    found = data(tmp_path)
    (group,) = found["groups"]
    assert (group["scores"], group["interval"], len(group["left_out"])) == ([475], None, 4)
    for words in ("Too few seeds", "their scores are too good", "4 of 5 runs are left out"):
        assert words in " ".join(found["notes"])
    assert data(tmp_path, "--metric=env_steps")["groups"][0]["mean"] == 200


def test_a_run_that_has_ended_keeps_its_last_value_in_a_curve():
    curves = [[Point(10, 0, 0, 1), Point(20, 0, 0, 3)], [Point(15, 0, 0, 0), Point(40, 0, 0, 5)]]
    x, values = align(curves, "env_steps")
    assert (x[0], x[-1]) == (15, 40)
    assert values[:, [0, -1]].tolist() == [[2, 3], [0, 5]]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text)


def test_names_and_values_stay_text_in_the_page_and_the_csv(tmp_path):
    values = ["<script>alert(1)</script>", "=1+1", '$x$, "é" {{ 7 * 7 }}', -3]
    for number, value in enumerate(values):
        for seed in range(2):
            folder = tmp_path / f"runs/<img src=x>{number}{seed}"
            write_run(folder, seed, [0, seed - number], **{"<b>": value})
    text = report(tmp_path / "runs", "--csv", f"--output={tmp_path}/report.html")
    rows = [*csv.DictReader(io.StringIO(text))]
    assert [row["env.kwargs.<b>"] for row in rows] == [values[0], "'=1+1", values[2], "-3"]
    assert [float(row["mean"]) for row in rows] == [0.5, -0.5, -1.5, -2.5]
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {*map(str, values), "env.kwargs.<b>"} <= {*page.texts}
    assert page.tags.count("svg") == 4
    assert not {"script", "img", "b", "link"} & {*page.tags}
    assert all(link.startswith("#") for link in page.links)


def test_it_reads_a_run_of_the_first_release():
    run = ROOT / "tests/stored/v1-dpg"
    expected = json.loads((run / "summary.json").read_text())["eval_return"]
    assert data(run)["groups"][0]["scores"] == [expected]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["elsewhere"], "holds no run"),
        (["--metric=info.lost"], r"no finished run has the metric info\.lost"),
        (["--output=report.pdf"], "expected a name that ends in"),
        (["--output=missing/report.csv"], "cannot write"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run", 0, [1])
    with pytest.raises(ConfigError, match=message):
        report("run", *arguments)


def test_runs_with_a_callbacks_curriculum_are_a_group_of_their_own(tmp_path):
    for seed in range(4):
        write_run(tmp_path / str(seed), seed, [seed])
    for seed in (2, 3):
        write_chosen(RunDirectory(tmp_path / str(seed)), {"size": seed})
    groups = data(tmp_path, "--metric=eval_return")["groups"]
    assert [group["mean"] for group in groups] == [2.5, 0.5]
    assert [group["settings"]["callback_curriculum"] for group in groups] == [True, None]
