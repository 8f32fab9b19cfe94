"""Learning beside RL Baselines3 Zoo's tuned settings: python -m benchmarks.peers.zoo COMMAND"""

import json
import tempfile
from pathlib import Path

import click
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

import apex_zmq
from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.storage.run_dir import RunDirectory
from benchmarks.peers.systems import run_peer
from tests.processes import ROOT

OURS = "apex-zmq"
LIBRARIES = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
COLOURS = {OURS: "C0", "Stable-Baselines3": "C1", "SBX": "C2"}
# The seconds, the algorithm, the Zoo's entry, the steps between evaluations, and torch's threads.
RACES = {
    "LunarLander-v3": (180, "dqn", "LunarLander-v3", 20_000, 1),
    "Hopper-v5": (600, "sac", "Hopper-v4", 5_000, 2),
}
# The steps, the steps between evaluations, and the Zoo's settings as a config of ours. Our PPO's
# clip stays at 0.2, where theirs falls.
MATCHES = {
    "CartPole-v1": (
        40_960,
        2_048,
        {
            "algorithm": {
                "name": "ppo",
                "gamma": 0.98,
                "trace_lambda": 0.8,
                "learning_rate": [[0, 1e-3], [100_000, 0]],
                "optimizer_epsilon": 1e-5,
                "unroll_length": 32,
                "passes": 20,
                "minibatches": 1,
                "entropy_cost": 0,
                "value_cost": 1,
                "separate_value_network": True,
            },
            "network": {"torso": "benchmarks.peers.zoo:TanhTorso"},
            "actors": {"envs": 8},
        },
    ),
    "Pendulum-v1": (
        6_000,
        500,
        {
            "algorithm": {"name": "sac", "learning_rate": 1e-3, "optimizer_epsilon": 1e-8},
            "network": {"hidden": [256, 256]},
            "actors": {"envs": 1, "chunk_length": 4},
            "replay": {"alpha": 0, "samples_per_step": 256, "warmup_steps": 100},
            "learner": {"batch_size": 256},
        },
    ),
}


class TanhTorso(torch.nn.Sequential):
    """The hidden layers that Stable-Baselines3's PPO has by default."""

    def __init__(self, space):
        layers = [torch.nn.Linear(inputs, 64) for inputs in (space.shape[0], 64)]
        super().__init__(layers[0], torch.nn.Tanh(), layers[1], torch.nn.Tanh())
        for layer in layers:
            torch.nn.init.orthogonal_(layer.weight, 2**0.5)
            torch.nn.init.zeros_(layer.bias)


def our_curve(run_dir):
    evaluations = read_evaluations(RunDirectory(run_dir))
    return [(x["wall_seconds"], x["env_steps"], x["mean"]) for x in evaluations]


def our_score(run_dir, steps):
    """Returns the mean of 10 greedy episodes, with the weights that were kept at `steps`."""
    policy, returns = apex_zmq.load_policy(run_dir, steps), np.zeros(10)
    with apex_zmq.make_env(run_dir) as env:
        for episode in range(len(returns)):
            (observation, _), is_over = env.reset(seed=1_000 + steps + episode), False
            policy.reset()
            while not is_over:
                observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
                returns[episode] += reward
                is_over = terminated or truncated
    return returns.mean()


def run_zoo(results, task, label, seconds, seed, *settings):
    _, result = run_peer("zoo", results["peers"], task, seconds, seed, LIBRARIES[label], *settings)
    keep(results, task, label, seed, result["curve"])
    steps = result["curve"][-1][1]
    print(f"{task}, {label}, seed {seed}: {result['final']:,.1f} after {steps:,} steps", flush=True)


def keep(results, task, label, seed, curve):
    (results["folder"] / f"{task}.{label}.{seed}.json").write_text(json.dumps(curve))


def curves(folder, task, label):
    """Returns each seed's [points, 3] seconds, steps and scores."""
    if label == OURS and task in RACES:
        return [np.array(our_curve(run_dir)) for run_dir in sorted(folder.glob(f"{task}-*"))]
    kept = sorted(folder.glob(f"{task}.{label}.*.json"))
    return [np.array(json.loads(path.read_text())) for path in kept]


@click.group(help=__doc__)
@click.option("--folder", type=Path, default=ROOT / "build/zoo", help="For the results.")
@click.option("--peers", type=Path, default=ROOT / "build/peers", help="For their environments.")
@click.pass_context
def main(context, folder, peers):
    folder.mkdir(parents=True, exist_ok=True)
    context.obj = {"folder": folder, "peers": peers.absolute()}


@main.command()
@click.argument("task", type=click.Choice(RACES))
@click.argument("seeds", type=int, nargs=-1, required=True)
@click.pass_obj
def race(results, task, seeds):
    """The peers, for a fixed time. Our runs come from `learning.py --init --keep FOLDER`."""
    seconds, algorithm, entry, every_steps, threads = RACES[task]
    for seed in seeds:
        for label in LIBRARIES:
            settings = (algorithm, entry, 10**9, every_steps, threads)
            run_zoo(results, task, label, seconds, seed, *settings)


@main.command()
@click.argument("task", type=click.Choice(MATCHES))
@click.argument("seeds", type=int, nargs=-1, required=True)
@click.pass_obj
def match(results, task, seeds):
    """Our algorithm and Stable-Baselines3's, both with the Zoo's settings, for the same steps."""
    steps, every_steps, config = MATCHES[task]
    config = config | {"env": {"id": task}, "stop": {"env_steps": steps}}
    config |= {"evaluation": {"episodes": 0}, "checkpoint": {"keep_every_steps": every_steps}}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as run_dir:
            apex_zmq.train(config | {"seed": seed}, run_dir=run_dir, serial=True)
            kept = range(every_steps, steps + 1, every_steps)
            keep(results, task, OURS, seed, [(0, at, our_score(run_dir, at)) for at in kept])
        settings = (config["algorithm"]["name"], task, steps, every_steps, 1)
        run_zoo(results, task, "Stable-Baselines3", 3_600, seed, *settings)


@main.command()
@click.argument("output", type=Path)
@click.pass_obj
def plot(results, output):
    """Draws every run in the folder, and prints the mean score of each matched run."""
    figure = Figure(figsize=(10, 6), layout="constrained")
    for axes, task in zip(figure.subplots(2, 2).flat, [*RACES, *MATCHES], strict=True):
        for label, colour in COLOURS.items():
            for curve in curves(results["folder"], task, label):
                x = curve[:, 0 if task in RACES else 1]
                axes.plot(x, curve[:, 2], colour, alpha=0.8)
                if task in MATCHES:
                    print(f"{task}, {label}: {curve[:, 2].mean():,.0f}")
        if task in RACES:
            axes.set(title=f"{task}: init's config, and the Zoo's", xlabel="Seconds")
        else:
            name = MATCHES[task][2]["algorithm"]["name"].upper()
            axes.set(title=f"{task}: {name}, with the Zoo's settings in both", xlabel="Steps")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_ylabel("Greedy evaluation")
    lines = [Line2D([], [], color=colour, alpha=0.8) for colour in COLOURS.values()]
    figure.legend(lines, list(COLOURS), loc="outside upper center", ncols=len(COLOURS))
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
