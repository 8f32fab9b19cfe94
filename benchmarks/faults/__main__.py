"""Faults, on hosts that are network namespaces. Run it as root: python -m benchmarks.faults"""

import json
import random
import signal
import statistics
import sys
import tempfile
import time

import click
import psutil

from apex_zmq.processes.fork_server import ForkServer
from apex_zmq.processes.process_group import ProcessGroup
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.transport.keys import Key
from benchmarks.faults.cluster import HOST_OF, cluster
from benchmarks.faults.network import HOSTS
from tests.processes import ROOT, latest, wait_for

SETTLING_SECONDS = 12  # TCP's BBR believes in the old round trip for 10
LINK_FAULTS = {"loss": (0.05, 0), "delay": (0, 0.05), "learner-delay": (0, 0.05, "learner")}


@click.group(help=__doc__)
def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that everything is removed
    sys.stdout.reconfigure(line_buffering=True)


@main.command()
@click.argument("config")
@click.option("--count", default=50, show_default=True)
def kills(config, count):
    """SIGKILL a random role, and start it again up to 2 s later. Then solve CartPole."""
    rng, took = random.Random(config), {role: [] for role in HOST_OF}
    with cluster(config, "checkpoint.every_seconds=1") as run:
        run.seconds_to_train(*HOST_OF)
        for _ in range(count):
            time.sleep(rng.random())
            role = rng.choice([*HOST_OF])
            run.roles[role].kill()
            time.sleep(2 * rng.random())
            run.start(role)
            took[role].append(run.seconds_to_train(role))
        for role, seconds in took.items():
            print(f"{role}: {len(seconds)} kills; training within {max(seconds, default=0):.1f} s")
        run.roles["learner"].process.terminate()
        run.roles["learner"].expect(0)
        run.start("learner", "--set=stop.eval_return=475")
        for role in HOST_OF.keys() - {"redis"}:
            run.roles[role].expect(0, 600)
        summary, afterwards = latest(run.run_dir), run.shell("evaluate", run.run_dir, "--json")
        print(
            f"ended by {summary['stop_reason']} at {summary['eval_return']:.0f}, every role with "
            f"status 0; fresh episodes {afterwards.json()['mean']:.0f}"
        )


@main.command()
@click.argument("config")
def partitions(config):
    """Cut each host off for 30 s."""
    with cluster(config, relayed=True) as run:
        run.seconds_to_train(*HOST_OF)
        sound = run.per_second("env_steps", 20)
        print(f"sound: {sound:,.0f} steps a second")
        for host in HOSTS:
            run.network.plug(host, False)
            during = run.per_second("env_steps", 30)
            run.network.plug(host, True)
            seconds = run.seconds_to_train()
            before = {a["pid"]: a["env_steps"] for a in latest(run.run_dir)["actors"]}
            after = run.per_second("env_steps", 10)
            going = sum(a["env_steps"] > before[a["pid"]] for a in latest(run.run_dir)["actors"])
            print(
                f"{host} cut off: {during / sound:.0%} meanwhile; training within {seconds:.1f} s; "
                f"then {after / sound:.0%}, with {going} actors"
            )


@main.command()
@click.argument("config")
@click.option("--set", "sets", multiple=True, help="Passed on to the learner.")
@click.option("--only", type=click.Choice(LINK_FAULTS), multiple=True, help="By default all.")
@click.option("--seconds", default=60, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def links(config, sets, only, seconds, rounds):
    """Lose 5% of the frames, or delay each by 50 ms: on every link, or on the learner's alone."""
    with cluster(config, *sets, relayed=True) as run:
        run.seconds_to_train(*HOST_OF)

        def updates_per_second(*fault):
            run.network.impair(*fault)
            time.sleep(SETTLING_SECONDS)
            return run.per_second("updates", seconds)

        for _ in range(rounds):
            print(f"sound: {(sound := updates_per_second()):,.0f} updates a second")
            for name in only or LINK_FAULTS:
                print(f"{name}: {updates_per_second(*LINK_FAULTS[name]) / sound:.0%} remain")


@main.command()
@click.option("--count", default=200, show_default=True)
def checkpoints(count):
    """SIGKILL a learner while it writes a checkpoint of 17 MB, load what is there, and resume."""
    from apex_zmq.storage.checkpoint import Checkpoint

    rng, torn, updates = random.Random(0), 0, 0
    sets = ["network.hidden=[1024, 1024]", "checkpoint.every_seconds=0.1", "stop.eval_return=null"]
    sets += ["replay.warmup_steps=1", "evaluation.max_steps=1"]
    with (
        tempfile.TemporaryDirectory() as path,
        ProcessGroup() as process_group,
        ForkServer(process_group) as fork_server,
    ):
        run_dir, log = RunDirectory(path), process_group.scratch / "log"
        train = ["train", "--serial", f"--run-dir={path}"]
        first = [*train, "apex/cartpole", *(f"--set={each}" for each in sets)]

        def drafts():
            return set(run_dir.checkpoints.glob(".*.tmp"))

        process = fork_server.start_command([*first, "--set=stop.updates=1"], {}, log)
        wait_for(lambda: process.poll() is not None)
        for _ in range(count):
            left = drafts()
            process = fork_server.start_command(
                [*train, "--resume", "--set=stop.updates=1e9"], {}, log
            )
            while not drafts() - left:
                assert process.poll() is None, log.read_text()
            time.sleep(0.03 * rng.random())
            process.send_signal(signal.SIGKILL)
            wait_for(lambda process=process: process.poll() is not None)
            torn += bool(drafts())
            saved = [Checkpoint.load(path) for path in run_dir.checkpoints_for("last")]
            assert saved[0].counters["updates"] >= updates
            updates = saved[0].counters["updates"]
    print(f"{count} kills, {torn} of which left a draft: every checkpoint was whole")


@main.command()
def strangers():
    """Send sound chunks and requests without the key, to a replay that has no other actor."""
    with cluster("apex/cartpole", roles=["redis", "replay", "learner"]) as run:
        Key.create(wrong := run.shell.folder / "wrong")
        for name, key_file in (("no key", ""), ("a wrong key", str(wrong))):
            actor = run.run("actors1", [ROOT / "bin/actor"], APEX_KEY_FILE=key_file).expect(2)
            print(f"bin/actor with {name}: {actor.stderr.splitlines()[-1]}")
        script = [sys.executable, "-m", "tests.strangers"]
        for name, outcome in run.run("actors1", script, PYTHONPATH=str(ROOT)).json().items():
            print(f"sockets with {name}: {json.dumps(outcome)}")


@main.command()
@click.option("--minutes", default=30, show_default=True)
def soak(minutes):
    """Pong with a full replay and snapshots: each role's memory and open files, fifth by fifth."""
    sets = ["checkpoint.replay=true", "learner.metrics_seconds=2"]
    with cluster("apex/pong", *sets) as run:
        wait_for(lambda: latest(run.run_dir).get("replay_size", 0) >= 100_000, 1800)
        processes = {role: psutil.Process(each.process.pid) for role, each in run.roles.items()}
        readings, first = {role: [[] for _ in range(5)] for role in processes}, latest(run.run_dir)
        for second in range(0, 60 * minutes, 2):
            time.sleep(2)
            for role, process in processes.items():
                reading = (process.memory_info().rss / 1e6, process.num_fds())
                readings[role][second // (12 * minutes)].append(reading)
        steps = latest(run.run_dir)["env_steps"] - first["env_steps"]
        print(f"{steps:,} steps; evaluation {latest(run.run_dir)['eval_return']}")
        for role, fifths in readings.items():
            medians = [[statistics.median(c) for c in zip(*fifth, strict=True)] for fifth in fifths]
            print(
                f"{role}: " + ", ".join(f"{mb:.0f} MB {files:.0f} files" for mb, files in medians)
            )


if __name__ == "__main__":
    main()
