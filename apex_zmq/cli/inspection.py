"""The commands that look at a run or end it: `status`, `stop` and `evaluate`."""

import json
import statistics
import sys
from contextlib import closing, redirect_stdout

import click

from apex_zmq.cli import options

_existing_run_dir = click.option(
    "--run-dir", metavar="DIR", help="A run on this machine, in place of --redis."
)


@click.command()
@options.connection
@_existing_run_dir
@options.as_json
def status(url: str, run: str, run_dir: str | None, as_json: bool) -> None:
    """Show a run's counters, and what each role is doing."""
    from rich.console import Console

    from apex_zmq.launch import control
    from apex_zmq.reports.text import status_view

    fields = control.directory_status(run_dir) if run_dir else control.store_status(url, run)
    if as_json:
        click.echo(json.dumps(fields))
    else:
        Console().print(status_view(fields))


@click.command()
@options.connection
@_existing_run_dir
def stop(url: str, run: str, run_dir: str | None) -> None:
    """End every role of a run. The learner saves a checkpoint first."""
    from apex_zmq.launch import control

    found = control.stop_directory(run_dir) if run_dir else control.stop_roles(url, run)
    click.echo("asked the run to stop" if found else "nothing is running", err=True)


@click.command()
@click.argument("run_dir")
@click.option("--episodes", type=click.IntRange(1), help="[default: evaluation.episodes]")
@click.option(
    "--checkpoint", type=click.Choice(["best", "last"]), default="best", show_default=True
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**62),
    default=0,
    show_default=True,
    help="Of the episodes, which are never those that the run's evaluator played.",
)
@options.as_json
def evaluate(run_dir: str, episodes: int | None, checkpoint: str, seed: int, as_json: bool) -> None:
    """Play greedy episodes with a run's policy."""
    from apex_zmq.run_dir import RunDirectory

    directory = RunDirectory(run_dir)
    config = directory.read_config()
    from apex_zmq.parts.evaluator import Evaluator
    from apex_zmq.policy import load_checkpoint
    from apex_zmq.resolve import Plan
    from apex_zmq.threads import torch_threads

    saved = load_checkpoint(directory.path, checkpoint)
    episodes = episodes or config.evaluation.episodes
    # The environment's name comes from the local config: a checkpoint has nothing imported.
    settings = {
        "env": config.env,
        "seed": 2**63 + seed,  # above any run's own
        "evaluation": config.evaluation.model_copy(update={"episodes": episodes}),
    }
    plan = Plan(saved.config.model_copy(update=settings), saved.spaces)
    with redirect_stdout(sys.stderr), torch_threads(1), closing(Evaluator(plan)) as evaluator:
        returns = evaluator.play(saved.arrays["network"], episodes)
    mean, std = statistics.fmean(returns), statistics.pstdev(returns)
    if as_json:
        click.echo(json.dumps({"returns": returns, "mean": mean, "std": std}))
    else:
        click.echo("returns: " + " ".join(f"{value:g}" for value in returns))
        click.echo(f"mean {mean:.2f}, std {std:.2f} over {len(returns)} episodes")
