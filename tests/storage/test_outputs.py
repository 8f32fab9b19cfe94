import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from apex_zmq.cli import results
from apex_zmq.storage.outputs import LEDGER, NotReplaceableError, guarded_output, write_output

STORED = Path(__file__).parent.parent / "stored"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "v1-apex", tmp_path / "run")


def invoke(command, *arguments):
    return CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)


def test_a_command_replaces_its_own_file_until_somebody_changes_it(tmp_path):
    (first := tmp_path / "first").mkdir()
    write_output(first / "best.yaml", b"one", "sweep")
    write_output(first / "scores.csv", b"one", "report")
    path = shutil.copytree(first, tmp_path / "copied") / "best.yaml"
    write_output(path, b"two", "sweep")
    assert path.read_bytes() == b"two"
    with pytest.raises(NotReplaceableError):
        write_output(path, b"three", "export")
    path.write_bytes(b"owt")
    with pytest.raises(NotReplaceableError, match=r"best\.yaml exists"):
        write_output(path, b"three", "sweep")
    assert path.read_bytes() == b"owt"


def test_an_empty_file_is_replaced_and_a_link_or_a_pipe_is_not(tmp_path):
    (empty := tmp_path / "empty").touch()
    write_output(empty, b"one", "report")
    (tmp_path / "link").symlink_to(empty)
    (tmp_path / "dangling").symlink_to("nothing")
    os.mkfifo(tmp_path / "pipe")
    for name in ("link", "dangling", "pipe"):
        with pytest.raises(NotReplaceableError):
            write_output(tmp_path / name, b"two", "report")
    assert empty.read_bytes() == b"one"


def test_a_command_that_fails_leaves_no_ledger(tmp_path):
    with pytest.raises(ZeroDivisionError), guarded_output(tmp_path / "curves.png", "plot"):
        raise ZeroDivisionError
    assert not (tmp_path / LEDGER).exists()


@pytest.mark.parametrize(
    "name",
    ["summary.json", "checkpoints/last.safetensors", "checkpoints/best.safetensors", "stop"],
)
def test_a_runs_names_are_refused_even_before_the_run_has_used_them(run, name):
    with pytest.raises(NotReplaceableError, match="belongs to the run"):
        invoke(results.export, run, "--output", run / name)


@pytest.mark.parametrize(
    ("command", "flag", "given", "name"),
    [
        (results.export, "--output", "policy.onnx", "policy.onnx"),
        (results.evaluate, "--video", "holiday.mp4", "holiday.mp4"),
        (results.plot, "--output", "curves.png", "curves.png"),
        (results.plot, "--output", "curves", "curves.png"),
    ],
)
def test_no_command_replaces_a_users_file(run, tmp_path, command, flag, given, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(NotReplaceableError, match=name):
        invoke(command, run, flag, tmp_path / given)
    assert (tmp_path / name).read_text() == "mine"


def test_a_plot_is_drawn_again_inside_its_run(run):
    arguments, drawn = (run, "--output", run / "curves.svg", "--metric=updates"), []
    for against in ("steps", "time"):
        invoke(results.plot, *arguments, "--against", against)
        drawn.append("environment steps" in (run / "curves.svg").read_text())
    assert drawn == [True, False]
