"""The package as a user installs it, and the tmux launcher."""

import os
import shutil
import subprocess
import sys

from tests.processes import BRISK, ENDLESS, ROOT, read_summary, wait_for, wait_for_updates


def test_the_wheel_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    ignore = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignore)
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    pip = [sys.executable, "-m", "pip", "install", *offline, f"--target={site}", source]
    subprocess.run(pip, check=True)
    shutil.rmtree(source)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = [sys.executable, "-c", "import apex_zmq; print(apex_zmq.__file__)"]
    assert subprocess.check_output(where, **outside).startswith(str(site))
    train = ["train", "apex/cartpole", "--run-dir=run", "--set=stop.updates=10"]
    subprocess.run([site / "bin/apex-zmq", *train], check=True, **outside)
    assert read_summary(tmp_path / "run")["updates"] == 10


def test_the_tmux_script_runs_each_role_in_a_pane(shell, redis, tmp_path, tmp_path_factory):
    run_dir = tmp_path / "it's $HOME #{pane_id};"
    env = {k: v for k, v in os.environ.items() if k != "TMUX"}
    env |= {"TMUX_TMPDIR": str(tmp_path_factory.mktemp("t")), "APEX_REDIS": redis.url}
    script = [ROOT / "scripts/tmux.sh", "apex/cartpole", *BRISK, *ENDLESS, "--run-dir", run_dir]

    def panes():
        listing = ["tmux", "list-panes", "-a", "-F", "#{pane_dead}"]
        return subprocess.check_output(listing, env=env, text=True).split()

    try:
        earlier = ["tmux", "start-server", ";", "set-option", "-g", "exit-empty", "off"]
        subprocess.run(earlier, env=env | {"APEX_RUN": "earlier"}, check=True)
        subprocess.run(script, env=env, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
        wait_for_updates(run_dir)
        assert panes() == ["0"] * 4
        shell("stop", "--redis", redis.url).expect(0)
        wait_for(lambda: panes() == ["1"] * 4)
        assert read_summary(run_dir)["stop_reason"] == "stopped"
    finally:
        subprocess.run(["tmux", "kill-server"], env=env, check=False)  # the test's own
