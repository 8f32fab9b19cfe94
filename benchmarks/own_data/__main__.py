"""Goals, demonstrations, logs and hidden state: python -m benchmarks.own_data PIECE...

Each piece trains `init`'s config. Its time limit is scaled to this machine's cores.
"""

import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import click

import apex_zmq
from benchmarks import emulator
from benchmarks.commands import ROOT, command, sets
from benchmarks.own_data.loading import loading
from benchmarks.peers.systems import ISOLATED, python_of
from benchmarks.suite import USUAL_CORE

FETCH = "env.compute_reward=examples.goals:within_5_cm"
NO_TARGET = "stop={eval_return: null, eval_score: null, env_steps: null, updates: null}"


class Bench:
    def __init__(self, folder, scale, seeds):
        self.folder, self.scale, self.seeds = folder, scale, seeds

    def train(self, name, first, seconds, *assignments, options=()):
        """Trains the config that `init` writes from the arguments `first`. Returns the run."""
        config, run = self.folder / f"{name}.yaml", self.folder / name
        command("init", *first, f"--output={config}")
        limit = [f"stop.seconds={seconds * self.scale}"] if seconds else []
        command("train", config, f"--run-dir={run}", *sets(*assignments, *limit), *options)
        return run

    def say(self, run, *options):
        summary = json.loads((run / "summary.json").read_text())
        played = json.loads(command("evaluate", run, "--json", *(options or ["--episodes=100"])))
        success = played["info"].get("is_success")
        print(
            f"{run.name}: {summary['stop_reason']} after {summary['wall_seconds']:.0f} s, "
            f"{summary['env_steps']:,} steps and {summary['updates']:,} updates; fresh episodes "
            f"return {played['mean']:.1f}"
            + ("" if success is None else f", {success:.0%} succeed"),
            flush=True,
        )


def goal_task(env, assignment, seconds, target=0.95):
    def piece(bench, name):
        for seed in bench.seeds:
            stop = f"stop={{env_steps: null, eval_score: {target}}}"
            first = [env, *sets(assignment)]
            bench.say(bench.train(f"{name}-{seed}", first, seconds, f"seed={seed}", stop))

    return piece


def maze_alone(bench, name):
    bench.say(bench.train(name, ["examples.maze:Maze"], 300, NO_TARGET))


def maze_shown(bench, name):
    plain, demos = bench.folder / "maze.yaml", bench.folder / "demos"
    command("init", "examples.maze:Maze", f"--output={plain}")
    command("record", plain, "--policy=examples.maze:demonstrate", f"--output={demos}")
    print(f"The demonstrator returns {(shown := mean_return(demos)):.1f}.")
    for seed in bench.seeds:
        first, stop = ["examples.maze:Maze", f"--data={demos}"], f"stop.eval_return={0.8 * shown}"
        bench.say(bench.train(f"{name}-{seed}", first, 300, f"seed={seed}", NO_TARGET, stop))


def mean_return(dataset):
    import minari

    return statistics.fmean(each.rewards.sum() for each in minari.MinariDataset(dataset / "data"))


def half_trained_logs(folder, task, enough):
    """Records 200,000 steps of the first kept policy whose sampled episodes return `enough`."""
    config, run, logs = folder / f"{task}.yaml", folder / f"{task}-run", folder / f"{task}-logs"
    command("init", task, f"--output={config}", *sets("evaluation.episodes=0", NO_TARGET))
    kept = sets("stop.env_steps=160000", "checkpoint.keep_every_steps=5000")
    command("train", config, f"--run-dir={run}", *kept)
    env = apex_zmq.make_env(run)
    for steps in range(30_000, 160_000, 5_000):
        policy, total = apex_zmq.load_policy(run, steps), 0
        for seed in range(5):
            observation, is_over = env.reset(seed=seed)[0], False
            while not is_over:
                observation, reward, *ends, _ = env.step(policy.act(observation, sample=True))
                total, is_over = total + reward, any(ends)
        if total / 5 >= enough:
            break
    options = ["--steps=200000", "--sample", f"--checkpoint={steps}", f"--output={logs}"]
    command("record", run, *options)
    return logs


def hopper(bench, name):
    logs = bench.folder / "Hopper-v5-logs"
    if not logs.exists():
        half_trained_logs(bench.folder, "Hopper-v5", 1_300)
    print(f"The data's episodes return {mean_return(logs):.1f}.")
    for seed in bench.seeds:
        for algorithm in ("sac_bc", "bc"):
            first = [f"--data={logs}", *sets(f"algorithm.name={algorithm}")]
            run = bench.train(f"{algorithm}-{seed}", first, 60, f"seed={seed}", NO_TARGET)
            bench.say(run, "--episodes=20", "--set=env.id=Hopper-v5")


def d3rlpy(bench, name):
    """Needs the dataset of `hopper`, in the same --keep folder."""
    python = python_of("d3rlpy", ROOT / "build/peers")
    for seed in bench.seeds:
        for algorithm in ("iql", "td3_bc"):
            arguments = [
                bench.folder / "Hopper-v5-logs",
                algorithm,
                str(60 * bench.scale),
                str(seed),
            ]
            subprocess.run(
                [*ISOLATED, python, Path(__file__).with_name("with_d3rlpy.py"), *arguments],
                check=True,
            )


def privileged(env, steps, plain, *both):
    def piece(bench, name):
        for seed in bench.seeds:
            for kind, own in (("plain", plain), ("privileged", "network.critic_only=[state]")):
                first = [env, *sets(own, *both)]
                short = (NO_TARGET, f"stop.env_steps={steps}", "evaluation.episodes=0")
                often = "learner.metrics_seconds=0.2"
                run = bench.train(
                    f"{name}-{kind}-{seed}",
                    first,
                    None,
                    f"seed={seed}",
                    *short,
                    often,
                    options=["--serial"],
                )
                lines = [*map(json.loads, (run / "metrics.jsonl").read_text().splitlines())]
                marks = (
                    min(lines, key=lambda x: abs(x["env_steps"] - steps * i / 5))
                    for i in range(1, 6)
                )
                curve = ", ".join(f"{x['episode_return']:.1f} at {x['env_steps']:,}" for x in marks)
                print(f"{run.name}: {curve}", flush=True)

    return piece


PIECES = {
    "bits-15": goal_task("examples.goals:Bits", "env.kwargs.bits=15", 30),
    "bits-40": goal_task("examples.goals:Bits", "env.kwargs.bits=40", 600),
    "reach": goal_task("envpool:FetchReach-v4", FETCH, 60),
    "push": goal_task("envpool:FetchPush-v4", FETCH, 1200, target=0.9),
    "maze-alone": maze_alone,
    "maze-shown": maze_shown,
    "hopper": hopper,
    "d3rlpy": d3rlpy,
    "loading": loading,
    "sensors": privileged(
        "benchmarks.own_data.sensors:noisy_hopper", 150_000, "env.kwargs.state=false"
    ),
    "spread": privileged(
        "mpe2:mpe/simple_spread-v4", 600_000, "network.critic_only=[]", "algorithm.name=appo"
    ),
}


@click.command(help=__doc__)
@click.argument("pieces", type=click.Choice([*PIECES]), nargs=-1, required=True)
@click.option("--seed", "seeds", type=int, multiple=True, default=[0, 1, 2], show_default=True)
@click.option("--keep", type=Path, help="A folder for the datasets and the run directories.")
def main(pieces, seeds, keep):
    speed = emulator.steps_per_second()
    print(f"A core steps Pong {speed:,.0f} times a second: the scale is {USUAL_CORE / speed:.2f}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for name in pieces:
            PIECES[name](Bench(folder, USUAL_CORE / speed, seeds), name)


if __name__ == "__main__":
    main()
