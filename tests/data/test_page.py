"""The commands of docs/data.md, with the runs cut short."""

import os
import re
import subprocess

import pytest

from tests.processes import ROOT

BLOCKS = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/data.md").read_text())
SHORT = "--set=stop.updates=20 --set=evaluation.final_seconds=0 --serial"


@pytest.mark.parametrize("blocks", [BLOCKS[:3], BLOCKS[3:]], ids=["datasets", "goals"])
def test_the_commands_run_as_written(tmp_path, blocks):
    script = re.sub(r"(?m)^apex-zmq train ", f"apex-zmq train {SHORT} ", "".join(blocks))
    env = os.environ | {"PATH": f"{ROOT / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=env, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("ended by updates") == script.count("apex-zmq train") > 0
    assert "stays off" not in done.stderr
