"""`scripts/ssh.py`, with a shell on this machine for ssh, and an echo for each role."""

import json
import os
import shutil
import sys

import pytest

from tests.processes import ROOT

SAY = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ.get('APEX_BIND')]))"


@pytest.fixture
def launch(shell, tmp_path):
    programs = {
        "ssh": "#!/bin/sh\nexec sh",
        "tmux": '#!/bin/sh\nAPEX_BIND=stale exec sh "$6"',
        "actor": f"#!{sys.executable}\n{SAY}",
    }
    for folder in ("bin", "scripts"):
        (tmp_path / folder).mkdir()
    for name, text in programs.items():
        (tmp_path / "bin" / name).write_text(text)
        (tmp_path / "bin" / name).chmod(0o755)
    script = shutil.copy(ROOT / "scripts/ssh.py", tmp_path / "scripts")

    def launch(data):
        (tmp_path / "hosts").write_bytes(data)
        return shell.start([script, "hosts"], {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"})

    return launch


def test_words_reach_the_role_as_written_and_no_stale_variable_does(launch):
    text = "# it's a comment\r\n\r\nhost actor a#1 '#2' \"it's $HOME;\" '' # don't\r\n"
    said = launch(text.encode("utf-8-sig")).expect(0).stdout
    assert json.loads(said) == [["a#1", "#2", "it's $HOME;", ""], None]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a actor\nb acter", "found ['b', 'acter']"),
        (b"a actor\nb actor 'x", "line 2: No closing quotation"),
        ("a actor".encode("utf-16"), "is not UTF-8"),
        (b"# none", "names no host"),
    ],
)
def test_a_bad_file_starts_nothing(launch, data, cause):
    command = launch(data).expect(2)
    assert cause in command.stderr
    assert not command.stdout
