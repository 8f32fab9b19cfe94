"""apex-zmq beside its peers, in turns: python -m benchmarks.peers [TASK...]"""

import functools
import statistics
import tempfile
from pathlib import Path

import click
import numpy as np

from apex_zmq.config.load import parse_assignments
from benchmarks import replay
from benchmarks.peers import limit
from benchmarks.peers.marks import SOLVED
from benchmarks.peers.systems import run_ours, run_peer
from tests.pipeline import resolve_config, step_all
from tests.processes import ROOT

NATURE = "network={convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]], hidden: [512]}"
PONG = [NATURE, "algorithm.unroll_length=32", "learner.batch_size=8", "actors={count: 2, envs: 16}"]
PONG += ["learner.publish_seconds=0.5"]
POLES = ["algorithm.unroll_length=32", "learner.batch_size=16", "actors.envs=1024"]
# Asking for anything from `info` takes Gymnasium's plain environment.
PLAIN = ["env.info_metrics=[nothing]", "actors={count: 2, envs: 256}"]
DQN = [NATURE, "replay={samples_per_step: 8, warmup_steps: 1000}", "actors.chunk_length=16"]
DQN += ["network.motion_gain=null", "learner={mixed_precision: true, publish_seconds: 1}"]
DQN += ["learner={threads: 2, loaders: 2}"]
SOLVE = ["algorithm={unroll_length: 32, passes: 4, target_every_updates: 4, entropy_cost: 0.001}"]
SOLVE += ["algorithm.learning_rate=[[0, 3e-3], [1e5, 5e-4], [3e5, 2e-4]]"]
SOLVE += ["algorithm.normalize_advantages=true", "learner.batch_size=32"]


def workers(count, envs):
    return [f"--num_workers={count}", f"--num_envs_per_worker={envs}"]


# By task and label: our config or a peer, and its settings.
TASKS = {
    "pong": {
        "apex-zmq": ("impala/pong", PONG),
        "Sample Factory": ("sample_factory", workers(1, 16)),
        "RLlib": ("rllib", [8]),
    },
    "cartpole": {
        "apex-zmq": ("impala/cartpole", POLES),
        "apex-zmq, plain environment": ("impala/cartpole", POLES + PLAIN),
        "Sample Factory": ("sample_factory", workers(2, 512)),
    },
    "dqn": {"apex-zmq": ("apex/pong", DQN), "Stable-Baselines3": ("stable_baselines3", [8, 2])},
    "solve": {
        "apex-zmq": ("appo/cartpole", SOLVE),
        "Sample Factory": ("sample_factory", workers(2, 64)),
        "Stable-Baselines3": ("stable_baselines3", [8, 1]),
    },
}


def figures(task, folder, seconds, seed):
    """One round, as pairs of a name and a figure."""
    if task == "replay":
        yield from replays(folder)
        return
    for label, (system, settings) in TASKS[task].items():
        run = (
            functools.partial(run_ours, system)
            if "/" in system
            else functools.partial(run_peer, system, folder)
        )
        began, marks = run(task, 120 if task == "solve" else seconds, seed, *settings)
        if task == "solve":
            solved_at = next((at for at, _, score in marks if score >= SOLVED), float("inf"))
            yield f"{label}, seconds to {SOLVED}", solved_at - began
            yield f"{label}, seconds to the first update", marks[0][0] - began
        else:
            (start, before, _), (end, after, _) = marks[len(marks) // 4], marks[-1]
            yield f"{label}, steps a second", (after - before) / (end - start)
    if task == "pong":
        each = limit.parts(parse_assignments(PONG))
        yield from ((f"{name} alone, steps a second", 1 / part) for name, part in each.items())
        yield "the limit, steps a second", limit.steps_per_second(each)


def replays(folder):
    envs, rng = resolve_config("apex/pong").environments(1), np.random.default_rng(0)
    envs.reset(seed=0)
    frames = [step_all(envs, rng.integers(6, size=1)).observation[0] for _ in range(2_000)]
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, frames)
        rates = {"Reverb": run_peer("reverb", folder, file.name)[1]}
    rates["apex-zmq"] = next(replay.fills("Pong", 500_000))[1:]
    for label, pair in rates.items():
        yield from zip(
            (f"{label}, {what} a CPU second" for what in ("inserts", "samples")), pair, strict=True
        )


@click.command(help=__doc__)
@click.argument("tasks", type=click.Choice([*TASKS, "replay"]), nargs=-1)
@click.option("--folder", type=Path, default=ROOT / "build/peers", help="For their environments.")
@click.option("--seconds", default=20, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(tasks, folder, seconds, rounds):
    for task in tasks or [*TASKS, "replay"]:
        found = {}
        for seed in range(rounds):
            for name, figure in figures(task, folder.absolute(), seconds, seed):
                found.setdefault(name, []).append(figure)
        for name, values in found.items():
            low, median, high = min(values), statistics.median(values), max(values)
            print(f"{task}: {name}: {median:,.1f} ({low:,.1f} to {high:,.1f})", flush=True)


if __name__ == "__main__":
    main()
