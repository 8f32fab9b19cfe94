"""apex-zmq beside its peers, in turns: python -m benchmarks.peers [TASK...]"""

import functools
import os
import statistics
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from apex_zmq.config.load import parse_assignments
from benchmarks import replay
from benchmarks.peers import laggy, limit
from benchmarks.peers.marks import SOLVED
from benchmarks.peers.systems import UPDATE_TASKS, run_ours, run_peer
from tests.pipeline import resolve_config, step_all
from tests.processes import ROOT

NATURE = "network={convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]], hidden: [512]}"
PONG = [NATURE, "algorithm.unroll_length=20", "learner.batch_size=32", "replay.capacity=2560"]
PONG += ["actors={count: 2, envs: 32}"]
POLES = ["algorithm.unroll_length=32", "learner.batch_size=16", "actors.envs=1024"]
# Asking for anything from `info` takes Gymnasium's plain environment.
PLAIN = ["env.info_metrics=[nothing]", "actors={count: 2, envs: 256}"]
DQN = [NATURE, "replay={samples_per_step: 8, warmup_steps: 1000}", "actors.chunk_length=16"]
DQN += ["network.torso_kwargs.motion_gain=null", "learner.mixed_precision=true"]
DQN += ["learner.threads=2"]
SOLVE = ["algorithm={unroll_length: 32, passes: 4, target_every_updates: 12, entropy_cost: 0.001}"]
SOLVE += ["algorithm.learning_rate=[[0, 3e-3], [1e5, 5e-4], [3e5, 2e-4]]"]
SOLVE += ["algorithm.normalize_advantages=true", "learner.batch_size=32"]
PLAIN_DQN = ["algorithm={double: false, dueling: false, n_step: 1}", "replay.alpha=0"]  # as SBX's
FLOAT32 = ["learner.mixed_precision=false"]
LAGGY = ["env.id=benchmarks.peers.laggy:LaggyCartPole"]


def workers(count, envs):
    """Sample Factory's. Decorrelating many environments would add minutes to its start."""
    sizes = [f"--num_workers={count}", f"--num_envs_per_worker={envs}"]
    return [*sizes, "--decorrelate_envs_on_one_worker=False"]


def small(config):
    return {
        "apex-zmq": (config, []),
        "SBX, 8 a call": ("sbx", ["sbx", 8]),
        "SBX, 64 a call": ("sbx", ["sbx", 64]),
        "Stable-Baselines3": ("sbx", ["stable_baselines3", 8]),
    }


def slow(envs):
    """Each peer gets as many independent workers as the memory of one machine allows."""
    factory = [*workers(32, envs // 32), "--worker_num_splits=1"]
    ours = [*LAGGY, f"actors={{count: 1, envs: {envs}}}"]
    return {
        "apex-zmq": ("apex/cartpole", ours),
        "apex-zmq, IMPALA": ("impala/cartpole", ours),
        "the simulators alone": (functools.partial(laggy.run_alone, envs), []),
        "Stable-Baselines3": ("stable_baselines3", [envs, 1]),
        "Sample Factory": ("sample_factory", factory),
        "RLlib": ("rllib", [16, envs // 16]),
    }


# By task and label: our config, a peer or a function, and its settings.
TASKS = {
    "small-dqn": small("apex/cartpole") | {"apex-zmq, plain DQN": ("apex/cartpole", PLAIN_DQN)},
    "small-dpg": small("dpg/halfcheetah"),
    "r2d2": {"apex-zmq": ("r2d2/cartpole", [])},
    "laggy-32": slow(32),
    "laggy-128": slow(128),
    "pong": {
        "apex-zmq": ("impala/pong", PONG + FLOAT32),
        "Sample Factory": ("sample_factory_atari", ["--device=cpu"]),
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


def runner(system, folder):
    if callable(system):
        return system
    if "/" in system:
        return functools.partial(run_ours, system)
    return functools.partial(run_peer, system, folder)


def figures(task, folder, seconds, seed, only, checkout):
    """One round, as pairs of a name and a figure."""
    if task == "replay":
        yield from replays(folder)
        return
    runs = {
        label: runner(system, folder)
        for label, (system, _) in TASKS[task].items()
        if not only or label in only
    }
    if checkout:
        runs["other checkout"] = functools.partial(
            run_ours, TASKS[task]["apex-zmq"][0], checkout=checkout.absolute()
        )
    record = folder / "laggy.txt"
    os.environ[laggy.RECORD] = str(record)
    for label, run in runs.items():
        record.write_text("")
        settings = TASKS[task].get(label, TASKS[task]["apex-zmq"])[1]
        began, marks = run(task, seconds * (2 if task == "solve" else 1), seed, *settings)
        if task == "solve":
            solved_at = next((mark[0] for mark in marks if mark[2] >= SOLVED), float("inf"))
            yield f"{label}, seconds to {SOLVED}", solved_at - began
            yield f"{label}, seconds to the first update", marks[0][0] - began
            continue
        first, last = marks[len(marks) // 4], marks[-1]
        if task.startswith("laggy"):
            rate, share = laggy.usage(record, first[0], last[0], int(task.partition("-")[2]))
            yield f"{label}, steps a second", rate
            yield f"{label}, percent of what the simulators could give", 100 * share
            continue
        unit = "updates" if task in UPDATE_TASKS else "steps"
        yield f"{label}, {unit} a second", (last[1] - first[1]) / (last[0] - first[0])
    if task == "pong":
        each = limit.parts(parse_assignments(PONG + FLOAT32))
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
@click.option("--seconds", default=60, show_default=True, help="Of a run; `solve` gets twice that.")
@click.option("--rounds", default=3, show_default=True)
@click.option("--only", multiple=True, help="A system's label, such as apex-zmq or RLlib.")
@click.option("--checkout", type=Path, help="Another version of apex-zmq, to run beside this one.")
def main(tasks, folder, seconds, rounds, only, checkout):
    folder.mkdir(parents=True, exist_ok=True)
    for task in tasks or [*TASKS, "replay"]:
        found = {}
        for seed in range(rounds):
            for name, figure in figures(task, folder.absolute(), seconds, seed, only, checkout):
                found.setdefault(name, []).append(figure)
                print(f"  round {seed + 1}: {name}: {figure:,.1f}", file=sys.stderr, flush=True)
        for name, values in found.items():
            low, median, high = min(values), statistics.median(values), max(values)
            print(f"{task}: {name}: {median:,.1f} ({low:,.1f} to {high:,.1f})", flush=True)


if __name__ == "__main__":
    main()
