"""The Slurm script under a real Slurm, in a network namespace that has only loopback.

It needs root rights, and Debian's slurm-wlm.
"""

import os
import socket
import subprocess

import pytest

from tests.processes import BRISK, ENDLESS, ROOT, latest, read_summary, wait_for, wait_to_train

pytestmark = pytest.mark.long

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SchedulerParameters=sched_interval=1,batch_sched_delay=0,requeue_delay=1
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(shell, tmp_path):
    """Returns a function that runs one of Slurm's commands, and gives its output."""
    name, conf = f"apex-slurm-{os.getpid()}", tmp_path / "slurm.conf"
    inside = ["ip", "netns", "exec", name]
    conf.write_text(SETTINGS.format(host=socket.gethostname().partition(".")[0], folder=tmp_path))
    env = {"SLURM_CONF": str(conf), "PATH": f"{ROOT / 'bin'}:{os.environ['PATH']}"}
    # No setting here uses cgroups, and this plugin alone starts without them.
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (tmp_path / "spool").mkdir()
    (tmp_path / "munge.key").write_bytes(os.urandom(128))
    files = (f"--{kind}-file={tmp_path}/munge.{kind}" for kind in ("key", "pid", "seed"))
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
        # Slurm resolves no IPv4 address on a host whose only one is 127.0.0.1.
        subprocess.run(["ip", "-n", name, "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        shell.start([*inside, "munged", "-Ff", f"--socket={tmp_path}/munge.socket", *files])
        wait_for((tmp_path / "munge.socket").exists)
        shell.start([*inside, "slurmctld", "-D"], env)
        shell.start([*inside, "slurmd", "-D", "-N", "localhost"], env)
        yield lambda *command: shell.start([*inside, *command], env).expect(0).stdout.strip()
    finally:
        subprocess.run(
            [*inside, "scancel", "--signal=KILL", "--full", "--user=root"],
            env=os.environ | env,
            check=False,
        )
        subprocess.run(["ip", "netns", "delete", name], check=True)


def test_a_requeued_job_resumes_with_its_replay_and_ends_well(slurm, shell, tmp_path):
    run_dir, script = tmp_path / "run", ROOT / "scripts/slurm.sbatch"
    wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", 30)
    job = slurm(
        "sbatch",
        "--parsable",
        "--open-mode=append",
        script,
        "run",
        "apex/cartpole",
        *BRISK,
        *ENDLESS,
    )
    wait_to_train(run_dir)
    slurm("scontrol", "requeue", job)
    wait_for((run_dir / "summary.json").exists)
    saved = read_summary(run_dir)
    assert saved["stop_reason"] == "interrupted"
    wait_for(lambda: "JobState=PENDING" in slurm("scontrol", "show", "job", job))
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_for(lambda: latest(run_dir)["updates"] > saved["updates"], 240)
    log = (tmp_path / f"slurm-{job}.out").read_text()
    assert f"resuming at {saved['updates']} updates" in log
    assert list(run_dir.glob("replay/*"))
    shell("stop", "--run-dir=run").expect(0)
    wait_for(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job))
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert not [*tmp_path.glob(".apex-zmq-*")]
