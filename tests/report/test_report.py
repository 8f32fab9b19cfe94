"""`report` on run directories whose scores are known."""

import csv
import io
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from apex_zmq import ConfigError
from apex_zmq.cli import experiments
from apex_zmq.config.yaml_text import write_yaml
from apex_zmq.report.intervals import IQM, MEAN, estimate
from apex_zmq.storage.curriculum import write_chosen
from apex_zmq.storage.run_dir import RunDirectory
from tests.processes import ROOT


def write_run(folder, seed, means, stop_reason="env_steps", keys=None, **kwargs):
    folder.mkdir(parents=True)
    config = {"seed": seed, "env": {"id": "Any-v0", "kwargs": kwargs}, **(keys or {})}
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
    # Winsorized, the scores are 2, 2, 3, 4, 4, and Student's t for 2 degrees of freedom is 4.303.
    half = 4.303 * (4 / (3 * 2)) ** 0.5
    assert spread["interval"] == pytest.approx([3 - half, 3 + half], abs=1e-3)
    assert found["notes"] == []
    assert data(tmp_path / "b", "--metric=info.won")["groups"][0]["mean"] == pytest.approx(0.1)
    assert data(tmp_path / "b", "--metric=length")["groups"][0]["mean"] == 8
    assert "env.kwargs.size=2" in report(tmp_path)


@pytest.mark.parametrize("runs", [2, 3, 5, 10, 30])
@pytest.mark.parametrize("cut_share", [MEAN, IQM])
@pytest.mark.parametrize("law", [stats.norm(5, 2), stats.uniform(), stats.lognorm(0.5)])
def test_an_interval_covers_what_it_says(law, cut_share, runs):
    truth = law.ppf(np.linspace(cut_share, 1 - cut_share, 20_001)[1:-1]).mean()
    low, high = estimate(law.rvs((runs, 10_000), random_state=0), cut_share).bounds
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.95, abs=0.03)


def test_runs_with_a_target_rank_by_what_they_took_and_those_that_miss_it_last(tmp_path):
    ends = {
        "quick": [([0, 475], "eval_return")] * 2,
        "slow": [([0, 0, 0, 500], "eval_return")] * 2,
        "unreliable": [([490], "eval_return"), ([9], "seconds")],
        "near": [([0, 400], "seconds")] * 2,
        "far": [([9], "seconds")] * 2,
    }
    for name, runs in ends.items():
        for seed, run in enumerate(runs):
            write_run(tmp_path / f"{name}{seed}", seed, *run, {"stop.eval_return": 475}, name=name)
    found = data(tmp_path)
    assert (found["metric"], found["minimize"]) == ("env_steps", True)
    assert [group["settings"]["env.kwargs.name"] for group in found["groups"]] == [*ends]
    assert [len(group["missed"]) for group in found["groups"]] == [0, 0, 1, 2, 2]
    assert "2, 1 missed" in report(tmp_path)
    assert data(tmp_path / "near0", tmp_path / "far0")["metric"] == "return"


def test_a_group_does_not_win_by_its_one_seed_that_did_not_diverge(tmp_path):
    for seed, reason in enumerate(["env_steps", "diverged"]):
        write_run(tmp_path / f"wild{seed}", seed, [99], reason, rate=1)
        write_run(tmp_path / f"calm{seed}", seed, [50], rate=0)
    assert [group["iqm"] for group in data(tmp_path)["groups"]] == [50, 99]


def test_a_metric_is_minimized_as_the_config_or_the_command_says(tmp_path):
    for score in (10, 20):
        write_run(
            tmp_path / f"low/{score}", 0, [score], keys={"evaluation.minimize": True}, n=score
        )
        write_run(tmp_path / f"high/{score}", 0, [score], n=score)

    def first(folder, *flags):
        return data(tmp_path / folder, "--metric=info.won", *flags)["groups"][0]["mean"]

    assert first("low") == first("high", "--minimize") == first("", "--minimize") == 0.1
    assert first("high") == first("low", "--maximize") == 0.2
    with pytest.raises(ConfigError, match="give --minimize or --maximize"):
        first("")


def test_it_replaces_only_its_own_output(tmp_path):
    write_run(tmp_path / "run", 0, [1])
    summary, output = tmp_path / "run/summary.json", tmp_path / "report.json"
    before = summary.read_bytes()
    with pytest.raises(ConfigError, match=r"summary\.json"):
        report(tmp_path, f"--output={summary}")
    assert summary.read_bytes() == before
    for metric in ("return", "length"):
        report(tmp_path, f"--output={output}", f"--metric={metric}")
        assert json.loads(output.read_text())["metric"] == metric
    output.write_text("my notes")
    with pytest.raises(ConfigError, match="is not as `report` left it"):
        report(tmp_path, f"--output={output}")


def test_no_secret_reaches_a_report(tmp_path):
    for name in ("first", "second"):
        secrets = {"api_key": f"hunter2-{name}", "url": "tcp://me:hunter2@simulator:80"}
        write_run(tmp_path / name, 0, [1], **secrets)
    texts = [report(tmp_path, *flags) for flags in ([], ["--csv"], ["--json"])]
    report(tmp_path, f"--output={tmp_path}/page.html")
    texts.append((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "@simulator:80" in texts[-1]
    assert not any("hunter2" in text for text in texts)
    assert len({group["label"] for group in data(tmp_path)["groups"]}) == 2


def test_it_says_what_weakens_the_comparison(tmp_path):
    write_run(tmp_path / "a", 0, [1, 475], "eval_return")
    for name, reason in {"b": "interrupted", "c": "", "d": "diverged", "e": "pruned"}.items():
        write_run(tmp_path / name, 1, [999], reason)
    found = data(tmp_path, "--metric=return")
    (group,) = found["groups"]
    assert (group["scores"], group["interval"], len(group["left_out"])) == ([475], None, 4)
    for words in ("Too few seeds", "their scores are too good", "4 of 5 runs are left out"):
        assert words in " ".join(found["notes"])
    assert data(tmp_path, "--metric=env_steps")["groups"][0]["mean"] == 200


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
