import json
import subprocess
import sys

import torch

import apex_zmq
from tests.levels import level


def test_a_run_records_its_versions_command_and_commit_and_each_resume(tmp_path, monkeypatch):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    monkeypatch.chdir(tmp_path)
    git("init", "-q")
    (tmp_path / "code.py").write_text("1")
    git("add", ".")
    git("commit", "-qm", "Start")
    monkeypatch.setattr(sys, "argv", ["script.py", "--redis=redis://me:secret@hub:6379"])
    apex_zmq.train(level(), "run", {"stop.updates": 1}, serial=True)
    (tmp_path / "code.py").write_text("2")
    apex_zmq.train(None, "run", {"stop.updates": 2}, serial=True, resume=True)
    record = json.loads((tmp_path / "run/provenance.json").read_text())
    assert record["command"] == ["script.py", "--redis=redis://***@hub:6379"]
    assert record["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    assert record["versions"]["torch"] == torch.__version__
    assert record["versions"]["apex-zmq"] == apex_zmq.__version__
    assert [resume["git"]["dirty"] for resume in record["resumes"]] == [True]
