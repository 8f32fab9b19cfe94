"""Trains on environments that others wrote, and prints what each run reaches.

`spread` also needs stable-baselines3 and supersuit, and `from-init` highway-env and popgym.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

import apex_zmq

ROOT = Path(__file__).resolve().parents[2]
SIMULATORS = {
    "plain": ["env.id=CartPole-v1", "env.wrappers=[OrderEnforcing]"],  # which rules out batching
    "numpy": ["env.id=CartPole-v1"],
    "envpool": ["env.id=envpool:CartPole-v1"],
    "torch": ["env.id=examples.torch_cartpole:TorchCartPole"],
}
FROM_INIT = {
    "highway_env:highway-fast-v0": [],
    "popgym:popgym-RepeatPreviousEasy-v0": ["algorithm.name=appo", "network.recurrent=true"],
}

seed_option = click.option("--seed", default=0)


def run(*arguments, settings=()):
    command = [sys.executable, "-m", "apex_zmq", *arguments, *(f"--set={s}" for s in settings)]
    return subprocess.check_output([*map(str, command)], cwd=ROOT)


def train(config, settings):
    """Returns the run directory and the summary."""
    run_dir = Path(click.get_current_context().with_resource(tempfile.TemporaryDirectory()))
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    run("train", config, f"--run-dir={run_dir}", settings=settings)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    summary = json.loads((run_dir / "summary.json").read_text())
    print(
        f"{time.monotonic() - began:.0f} s ({cpu:.0f} s of CPU), {summary['env_steps']:,} steps, "
        f"ended by {summary['stop_reason']}",
        flush=True,
    )
    return run_dir, summary


def evaluate(run_dir, episodes, *arguments):
    return json.loads(run("evaluate", run_dir, f"--episodes={episodes}", "--json", *arguments))


def report_games(run_dir, opponent):
    """Evaluation takes the two sides in turn."""
    for checkpoint in ("best", "last"):
        choice = f"--opponent={opponent}", f"--checkpoint={checkpoint}"
        returns = evaluate(run_dir, 400, *choice)["returns"]
        counts = [[returns[side::2].count(outcome) for outcome in (1, 0, -1)] for side in range(2)]
        print(f"{checkpoint} against {opponent}: wins, draws, losses on each side {counts}")


@click.group(help=__doc__)
def main():
    pass


@main.command(help="Self-play, and then 200 games on each side against minimax.")
@click.option("--seconds", default=300)
@seed_option
def tictactoe(seconds, seed):
    run_dir, _ = train("appo/tictactoe", [f"seed={seed}", f"stop.seconds={seconds}"])
    report_games(run_dir, "examples.players:minimax")


@main.command(help="Self-play, and then games against random play and a player that blocks.")
@click.option("--seconds", default=1200)
@seed_option
def connect_four(seconds, seed):
    run_dir, _ = train("apex/connect-four", [f"seed={seed}", f"stop.seconds={seconds}"])
    for opponent in ("random", "examples.players:take_or_block"):
        report_games(run_dir, opponent)


@main.command(help="simple_spread for so long, here and with Stable-Baselines3's PPO.")
@click.option("--seconds", default=300)
@seed_option
def spread(seconds, seed):
    run_dir, _ = train("appo/spread", [f"seed={seed}", f"stop.seconds={seconds}"])
    result = evaluate(run_dir, 200, "--checkpoint=last")
    print(f"apex-zmq: {result['mean']:.2f} +- {result['std'] / 200**0.5:.2f}", flush=True)
    peer = Path(__file__).with_name("spread_with_stable_baselines3.py")
    subprocess.run([sys.executable, peer, str(seconds), str(seed)], check=True)


@main.command(help="CartPole with each kind of simulator: an actor's speed, and the time to solve.")
@click.option("--envs", default=256)
@click.argument("names", nargs=-1, type=click.Choice([*SIMULATORS]))
@seed_option
def batched(envs, names, seed):
    for name in names or SIMULATORS:
        settings = [*SIMULATORS[name], f"actors.envs={envs}", "learner.batch_size=64"]
        findings = run("check", "appo/cartpole", settings=settings).decode().splitlines()
        print(name, *(line for line in findings if line.startswith("actor")), flush=True)
        train("appo/cartpole", [*settings, f"seed={seed}"])


@main.command(help="The config that init writes, for so long, beside random play.")
@click.option("--seconds", default=300)
@click.option("--episodes", default=50)
@click.argument("env_ids", nargs=-1, type=click.Choice([*FROM_INIT]))
@seed_option
def from_init(seconds, episodes, env_ids, seed):
    for env_id in env_ids or FROM_INIT:
        with tempfile.TemporaryDirectory() as scratch:
            run("init", env_id, f"--output={scratch}/config.yaml", settings=FROM_INIT[env_id])
            run_dir, _ = train(
                f"{scratch}/config.yaml", [f"seed={seed}", f"stop.seconds={seconds}"]
            )
        env = apex_zmq.make_env(run_dir)
        env.action_space.seed(seed)
        for name, returns in {
            "trained": evaluate(run_dir, episodes, "--checkpoint=last")["returns"],
            "random": [random_return(env, episode) for episode in range(episodes)],
        }.items():
            error = statistics.stdev(returns) / episodes**0.5
            print(f"{env_id} {name}: {statistics.fmean(returns):.2f} +- {error:.2f}", flush=True)


def random_return(env, seed):
    env.reset(seed=seed)
    total, has_ended = 0.0, False
    while not has_ended:
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        total, has_ended = total + float(reward), terminated or truncated
    return total


if __name__ == "__main__":
    main()
