"""How well `init`'s config learns control tasks: python -m benchmarks.suite [TASK...]

Only the seed and the stop differ from what `init` writes. A task's share is the mean return of 20
fresh episodes over its target, from 0 to 1. Never tune on the tasks that are held out.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import gymnasium as gym

from benchmarks import emulator
from benchmarks.commands import command

SECONDS, USUAL_CORE = 150, 3_000  # of a run, on cores that step Pong so often in a second
TARGETS = {
    "Hopper-v5": 3_000,
    "Walker2d-v5": 3_500,
    "HalfCheetah-v5": 7_000,
    "Ant-v5": 3_000,
    "Humanoid-v5": 3_000,
    "BipedalWalker-v3": 280,
    "MountainCarContinuous-v0": 90,
    "envpool:CheetahRun-v1": 600,
    "envpool:WalkerWalk-v1": 900,
    "envpool:FingerTurnEasy-v1": 800,
    "envpool:ReacherHard-v1": 850,
    "envpool:PendulumSwingup-v1": 750,
    "envpool:FishSwim-v1": 400,
    "envpool:QuadrupedWalk-v1": 700,
}
HELD_OUT = ("Walker2d-v5", "Humanoid-v5", "envpool:FingerTurnEasy-v1", "envpool:FishSwim-v1")
SLOW_STEPS, SLOW_STEP_SECONDS = 100_000, 0.01


class Slow(gym.Wrapper):
    def step(self, action):
        time.sleep(SLOW_STEP_SECONDS)
        return self.env.step(action)


class Result(NamedTuple):
    env_steps: int
    score: float
    steadiness: float | None


def steadiness(evaluations, seconds):
    """Returns the least ratio of an evaluation in the last third to the best one before it.

    Without a positive score to fall from there is none.
    """
    ratios, best = [], 0
    for evaluation in evaluations:
        if best > 0 and evaluation["wall_seconds"] >= 2 * seconds / 3:
            ratios.append(evaluation["mean"] / best)
        best = max(best, evaluation["mean"])
    return min(ratios, default=None)


def run(task, seed, seconds, assignments, folder):
    """Without `seconds`, the simulator is slowed, and the run ends at a number of steps."""
    config, run_dir = folder / "config.yaml", folder / "run"
    folder.mkdir(parents=True)
    slowed = [] if seconds else ["--set=env.wrappers=[benchmarks.suite:Slow]"]
    command("init", task, f"--output={config}", *slowed)
    stop = {"seconds": seconds, "env_steps": None if seconds else SLOW_STEPS, "eval_return": None}
    sets = [f"seed={seed}", f"stop={json.dumps(stop)}"]
    command("train", config, f"--run-dir={run_dir}", *(f"--set={x}" for x in (*sets, *assignments)))
    lines = (run_dir / "evaluations.jsonl").read_text().splitlines()
    evaluations = [each for each in map(json.loads, lines) if not each["cut_short"]]
    summary = json.loads((run_dir / "summary.json").read_text())
    return Result(
        summary["env_steps"],
        json.loads(command("evaluate", run_dir, "--episodes=20", "--json"))["mean"],
        steadiness(evaluations, seconds or summary["wall_seconds"]),
    )


@click.command(help=__doc__)
@click.argument("tasks", type=click.Choice([*TARGETS]), nargs=-1)
@click.option("--seed", "seeds", type=int, multiple=True, default=[0], show_default=True)
@click.option("--seconds", type=int, help=f"By default {SECONDS}, scaled to this machine's cores.")
@click.option("--set", "assignments", multiple=True, help="For tuning; passed on to bin/train.")
@click.option("--keep", type=Path, help="A new folder for the run directories.")
@click.option(
    "--slow", is_flag=True, help=f"Each step takes 10 ms more, and a run has {SLOW_STEPS:,}."
)
def main(tasks, seeds, seconds, assignments, keep, slow):
    if slow:
        seconds = None
    elif not seconds:
        speed = emulator.steps_per_second()
        seconds = round(SECONDS * USUAL_CORE / speed)
        print(f"A core steps Pong {speed:,.0f} times a second, so a run has {seconds} s.\n")
    print("| Task | Seed | Steps | Score | Target | Share | Steadiness |\n" + "|---" * 7 + "|")
    shares = {"tuned on": [], "held out": []}
    with tempfile.TemporaryDirectory() as scratch:
        for task in tasks or TARGETS:
            for seed in seeds:
                folder = (keep or Path(scratch)).resolve() / f"{task.rpartition(':')[2]}-{seed}"
                steps, score, steady = run(task, seed, seconds, assignments, folder)
                share = min(max(score / TARGETS[task], 0), 1)
                shares["held out" if task in HELD_OUT else "tuned on"].append(share)
                cells = [task, seed, f"{steps:,}", f"{score:,.0f}", f"{TARGETS[task]:,}"]
                cells += [f"{share:.0%}", "" if steady is None else f"{steady:.0%}"]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
    shares["in all"] = [*shares["tuned on"], *shares["held out"]]
    means = (f"{statistics.fmean(each):.0%} {name}" for name, each in shares.items() if each)
    print(f"\nThe mean share is {', '.join(means)}.")


if __name__ == "__main__":
    main()
