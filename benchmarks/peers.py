"""IMPALA's steps a second beside Sample Factory's, in turns, with the same network and batch.

Sample Factory is installed into a virtual environment of its own, at --venv.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click

HERE = Path(__file__).resolve().parent
PEER_PACKAGES = ["sample-factory==2.1.1", "gymnasium==0.29.1", "ale-py==0.10.2", "numpy<2"]
UNROLL = 32

# For each task: steps in a batch, our network, and the (processes, environments) that each may use.
TASKS = {
    "cartpole": (512, "{hidden: [64, 64]}", [(1, 128)], [(1, 128), (2, 128)]),
    "pong": (
        256,
        "{convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]], hidden: [512]}",
        [(1, 16)],
        [(1, 16), (2, 8)],
    ),
}


def rate(marks):
    """From (seconds, steps) pairs, leaving out the start-up and the first quarter after it."""
    marks = [mark for mark in marks if mark[1]]
    (began, before), (ended, after) = marks[len(marks) // 4], marks[-1]
    return (after - before) / (ended - began)


def ours(task, seconds, processes, envs):
    batch, network = TASKS[task][:2]
    settings = [
        f"algorithm.unroll_length={UNROLL}",
        f"learner={{batch_size: {batch // UNROLL}, metrics_seconds: 0.5}}",
        f"network={network}",
        f"actors={{count: {processes}, envs: {envs}}}",
        f"stop={{seconds: {seconds + 10}, eval_return: null, env_steps: null}}",
        "evaluation={episodes: 1, max_steps: 1}",  # the peer has no evaluator
    ]
    with tempfile.TemporaryDirectory() as run_dir:
        train = [HERE.parent / "bin/train", f"impala/{task}", f"--run-dir={run_dir}"]
        subprocess.run([*train, *(f"--set={s}" for s in settings)], check=True, capture_output=True)
        lines = map(json.loads, Path(run_dir, "metrics.jsonl").read_text().splitlines()[:-1])
        return rate([(line["wall_seconds"], line["steps_trained"]) for line in lines])


def theirs(venv, task, seconds, processes, envs):
    flags = [f"--batch_size={TASKS[task][0]}", f"--rollout={UNROLL}"]
    flags += [f"--num_workers={processes}", f"--num_envs_per_worker={envs}"]
    command = [venv / "bin/python", HERE / "peer_sample_factory.py", task, str(seconds), *flags]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    return rate(json.loads(result.stdout.splitlines()[-1]))


def install(venv):
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    for packages in (["torch==2.13.0"], PEER_PACKAGES):
        subprocess.run([venv / "bin/pip", "install", "-q", *packages], check=True)
    (venv / "installed").touch()


@click.command(help=__doc__)
@click.argument("tasks", type=click.Choice([*TASKS]), nargs=-1, required=True)
@click.option("--venv", type=Path, default=HERE.parent / "build/sample-factory")
@click.option("--seconds", default=30, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(tasks, venv, seconds, rounds):
    if not (venv / "installed").exists():
        install(venv)
    for task in tasks:
        rates = {}
        for _ in range(rounds):
            for shape in TASKS[task][2]:
                rates.setdefault(("apex-zmq", *shape), []).append(ours(task, seconds, *shape))
            for shape in TASKS[task][3]:
                found = theirs(venv, task, seconds, *shape)
                rates.setdefault(("Sample Factory", *shape), []).append(found)
        for (system, processes, envs), found in rates.items():
            print(
                f"{task}, {system}, {processes} x {envs} environments: "
                f"{statistics.median(found):,.0f} steps a second "
                f"({min(found):,.0f} to {max(found):,.0f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
