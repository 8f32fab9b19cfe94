"""The commands of docs/experiments.md, with one seed. Only the lock keeps its whole budget."""

import json
import re
import shlex
import shutil

from tests.processes import ROOT


def test_the_tutorial_runs_as_written(shell, redis, tmp_path):
    page = (ROOT / "docs/experiments.md").read_text()
    assert (ROOT / "examples/space.yaml").read_text() in page
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    page = page.replace("--seeds 5", "--seeds 1").replace("--trials 20", "--trials 1")
    page = page.replace("sweep cartpole.yaml", "sweep cartpole.yaml --set stop.env_steps=3000")
    page = page.replace("redis://localhost:6379", redis.url)
    lines = re.findall(r"(?m)^apex-zmq (.*)", page)
    said = [shell(*shlex.split(line)).expect(0).stdout for line in lines]
    assert "algorithm.name=impala" in said[1]
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "algorithm.gamma=" in said[4]
    groups = json.loads((tmp_path / "lock.json").read_text())["groups"]
    opened = {len(group["settings"]["curriculum.stages"]): group["mean"] for group in groups}
    assert opened == {6: 1, 0: 0}
