"""Environments that are clients: python -m benchmarks.clients PIECE...

`kills` needs root rights. All traffic stays on loopback, or in network namespaces made for it.
"""

import contextlib
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import click
import gymnasium as gym
import msgpack
import numpy as np
import psutil
import zmq
from apex_zmq_client import Client, Refused

from benchmarks.commands import command, sets
from benchmarks.faults.cluster import cluster
from benchmarks.peers import laggy
from tests.external.building import CPP, build_cartpole
from tests.processes import ROOT, Shell, free_port, latest, read_summary, wait_for

FORK = multiprocessing.get_context("fork")


def external(numbers, actions):
    seen, acted = f"{{type: Box, shape: [{numbers}]}}", f"{{type: Discrete, n: {actions}}}"
    return ["env.id=external", f"env.observation_space={seen}", f"env.action_space={acted}"]


def train(shell, config, *assignments):
    port, own = free_port(), ["stop.seconds=600", "learner.metrics_seconds=1", *assignments]
    run = shell("train", config, "--run-dir=run", *sets(f"actors.port={port}", *own), fresh=True)
    return run, f"tcp://127.0.0.1:{port}"


def cpp(shell):
    program = build_cartpole(shell.folder, "-O2")
    run, address = train(shell, CPP / "cartpole.yaml")
    for each in [run, *[shell.start([program, address]) for _ in range(8)]]:
        each.expect(0, 700)
    summary = read_summary(shell.folder / "run")
    shell("serve", "run", f"--port={address.rpartition(':')[2]}")
    served = statistics.fmean(
        map(int, shell.start([program, address, "50"]).expect(0).stdout.split())
    )
    return (
        f"{summary['stop_reason']} after {summary['wall_seconds']:.0f} s and "
        f"{summary['env_steps']:,} steps; served, it returns {served:.1f}"
    )


def at_100_hz(client, seconds):
    """Plays CartPole, and returns the milliseconds that each answer took."""
    env, waits, action, began = gym.make("CartPole-v1"), [], None, time.monotonic()
    for tick in range(100 * seconds):
        time.sleep(max(began + tick / 100 - time.monotonic(), 0))
        call, said = (
            (client.reset, env.reset()) if action is None else (client.step, env.step(action))
        )
        asked = time.perf_counter()
        action = call(*said)
        waits.append(1000 * (time.perf_counter() - asked))
    return np.array(waits)


def describe(waits):
    median, most = np.percentile(waits, [50, 99])
    return (
        f"{(waits < 3).mean():.2%} within 3 ms (median {median:.2f}, 99th percentile {most:.2f}, "
        f"most {waits.max():.1f})"
    )


def latency(shell):
    busy = ["replay={warmup_steps: 200, samples_per_step: 128}", "stop.eval_return=null"]
    _, address = train(shell, CPP / "cartpole.yaml", *busy)
    with Client(address) as client:
        at_100_hz(client, 8)
        before = latest(shell.folder / "run")["updates"]
        waits = at_100_hz(client, 40)
    return f"{describe(waits)}, during {latest(shell.folder / 'run')['updates'] - before:,} updates"


def slow(shell):
    record = os.environ[laggy.RECORD] = str(shell.folder / "laggy.txt")
    _, address = train(
        shell,
        "apex/cartpole",
        *external(4, 2),
        "evaluation.episodes=0",
        "stop={eval_return: null, env_steps: null}",
        "actors.envs=128",
    )
    runner = [
        sys.executable,
        "-m",
        "apex_zmq_client",
        address,
        "benchmarks.peers.laggy:LaggyCartPole",
    ]
    shell.start([*runner, "--processes=128"], {"PYTHONPATH": str(ROOT)})
    wait_for(lambda: latest(shell.folder / "run").get("updates"))
    began = time.time()
    time.sleep(60)
    rate, share = laggy.usage(record, began + 15, began + 60, 128)
    return f"{rate:,.0f} steps a second, which is {share:.0%} of what the simulators could give"


def misbehave(address, key_file, kind):
    server, own, secret = Path(key_file).read_bytes().split()[1:]
    socket = zmq.Context().socket(zmq.DEALER)
    socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = server, own, secret
    socket.sndhwm = 2
    socket.connect(address)
    message = {"oversized": bytes(500_000), "huge": bytes(20_000_000)}.get(kind)
    for number in range(10**9):
        socket.send(
            message
            or msgpack.packb({"protocol": 1, "id": number, "type": "reset", "observation": [0] * 4})
        )
        time.sleep(0.05 if message else 0)


def knock(address, key_file):
    while True:
        with Client(address, key_file) as client, contextlib.suppress(Refused):
            client.reset([0] * 4)
            raise AssertionError("it got in")


def refusals(shell):
    key, run_dir = shell.folder / "client.key", shell.folder / "run"
    for name in ("client", "other"):
        shell("keygen", f"{name}.secret", f"--for-clients={name}.key").expect(0)
    _, address = train(
        shell,
        CPP / "cartpole.yaml",
        "actors.key_file=client.secret",
        "replay.warmup_steps=200",
        "stop.eval_return=null",
    )
    trials = {"no key": (knock, None), "a wrong key": (knock, shell.folder / "other.key")}
    trials |= {kind: (misbehave, key, kind) for kind in ("oversized", "huge", "flood")}
    with Client(address, key) as client:
        at_100_hz(client, 8)
        actor, lines = psutil.Process(latest(run_dir)["actors"][0]["pid"]), []
        for name, (function, *arguments) in trials.items():
            counted, memory = latest(run_dir)["client_refusals"], actor.memory_info().rss
            process = FORK.Process(target=function, args=(address, *arguments), daemon=True)
            process.start()
            waits = at_100_hz(client, 5)
            assert process.is_alive()
            process.kill()
            at_100_hz(client, 4)
            counted, memory = (
                latest(run_dir)["client_refusals"] - counted,
                actor.memory_info().rss - memory,
            )
            lines.append(
                f"\n  {name}: {counted:,} refusals, {memory / 1e6:+.1f} MB; the other client "
                f"had {describe(waits)}"
            )
    return "".join(lines)


def kills(shell):
    venv, config, folder = shell.folder / "venv", shell.folder / "config.yaml", shell.folder
    shell.start([sys.executable, "-m", "venv", venv]).expect(0)
    needs = [ROOT / "clients/python", "gymnasium", "box2d", "pygame-ce"]
    shell.start([venv / "bin/pip", "install", "-q", "-c", ROOT / "constraints.txt", *needs]).expect(
        0, 600
    )
    shell.start([venv / "bin/python", "-c", "import torch"]).expect(1)
    command("keygen", folder / "key", f"--for-clients={folder / 'client.key'}")
    command("init", "external", f"--output={config}", *sets(*external(8, 4)))
    own = ["actors.bind=0.0.0.0", f"actors.key_file={folder / 'key'}", "checkpoint.every_seconds=3"]
    roles, rng = ("redis", "replay", "learner", "actor-a"), random.Random(0)
    with cluster(config, *own, "stop.eval_return=220", roles=roles) as run:
        address, began = f"tcp://{run.network.address('actors1')}:5600", time.monotonic()
        runner = [
            venv / "bin/python",
            "-m",
            "apex_zmq_client",
            address,
            "LunarLander-v3",
            "--processes=16",
        ]
        clients = run.shell.start(
            [*run.network.on("actors2"), *runner, f"--key-file={folder / 'client.key'}"]
        )
        for victim in rng.sample(["client"] * 12 + ["actor-a"] * 4 + ["learner"] * 4, 20):
            run.seconds_to_train("actor-a", "learner")
            if victim == "client":
                rng.choice(clients.descendants()).kill()
            else:
                run.roles[victim].kill()
                run.start(victim)
        run.roles["learner"].expect(0, 1200)
        clients.expect(0)
        summary, seconds = read_summary(run.run_dir), time.monotonic() - began
        played = command(
            "evaluate", run.run_dir, "--set=env.id=LunarLander-v3", "--episodes=50", "--json"
        )
    return (
        f"{summary['stop_reason']} after 20 kills, {seconds:.0f} s and {summary['env_steps']:,} "
        f"steps; fresh episodes return {json.loads(played)['mean']:.1f}"
    )


PIECES = {piece.__name__: piece for piece in (cpp, latency, slow, refusals, kills)}


@click.command(help=__doc__)
@click.argument("pieces", type=click.Choice([*PIECES]), nargs=-1, required=True)
def main(pieces):
    for name in pieces:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.closing(Shell(Path(folder))) as shell,
        ):
            print(f"{name}: {PIECES[name](shell)}", flush=True)


if __name__ == "__main__":
    main()
