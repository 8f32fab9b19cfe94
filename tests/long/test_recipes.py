"""The ssh recipe, through a real sshd on loopback. It needs Debian's openssh-server."""

import getpass
import os
import shlex
import subprocess

import pytest

from tests.processes import BRISK, ROOT, free_port, read_summary, wait_for

pytestmark = pytest.mark.long


def test_a_hosts_file_starts_a_whole_run(shell, redis, tmp_path, tmp_path_factory):
    port, sockets = free_port(), tmp_path_factory.mktemp("t")
    subprocess.run(["ssh-keygen", "-q", "-N", "", "-f", tmp_path / "id"], check=True)
    settings = {"ListenAddress": f"127.0.0.1:{port}", "HostKey": tmp_path / "id", "PidFile": "none"}
    settings |= {"AuthorizedKeysFile": tmp_path / "id.pub", "StrictModes": "no"}
    settings |= {"SetEnv": f"TMUX_TMPDIR={sockets}"}
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    options = [f"-o{name}={value}" for name, value in settings.items()]
    shell.start(["/usr/sbin/sshd", "-De", "-f/dev/null", *options]).wait_to_say("listening")
    (tmp_path / "ssh").write_text(
        f"HostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {tmp_path}/id\n"
        "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
    )
    run_dir = tmp_path / "it's $HOME #{pane_id};"
    learner = [
        "learner",
        "apex/cartpole",
        *BRISK,
        "--set=stop.updates=50",
        "--run-dir",
        str(run_dir),
    ]
    lines = ["# hosts", "", "a replay", "b actor --processes 2  # two", f"c {shlex.join(learner)}"]
    (tmp_path / "hosts").write_text("\r\n".join(lines), "utf-8-sig")
    tmux, env = ["tmux", "list-panes", "-aF#{pane_dead}"], {"TMUX_TMPDIR": str(sockets)}
    try:
        shell.start([ROOT / "scripts/ssh.py", "-Fssh", "hosts"], {"APEX_REDIS": redis.url}).expect(
            0
        )
        wait_for(lambda: subprocess.check_output(tmux, env=env).split() == [b"1"] * 3)
        assert read_summary(run_dir)["updates"] == 50
    finally:
        subprocess.run(["tmux", "kill-server"], env=env, check=False)  # the test's own
