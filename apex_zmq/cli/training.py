"""The commands that start a run: `train` and `learner`."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from apex_zmq.cli import options
from apex_zmq.roles.interrupt import Interrupt


@click.command()
@click.argument("config")
@options.new_run_dir
@options.assignments
@click.option("--serial", is_flag=True, help="One process; a seed repeats exactly.")
@click.pass_obj
def train(
    started: float, config: str, run_dir: str | None, assignments: tuple[str, ...], serial: bool
) -> None:
    """Run every role on this machine.

    CONFIG is a YAML file, or a shipped config such as apex/cartpole.
    """
    from apex_zmq.config.load import load_config, parse_assignments

    overrides = parse_assignments(assignments)
    load_config(config, overrides)  # most mistakes show before the slow imports
    from apex_zmq.launch import train as launch
    from apex_zmq.reports.text import ending

    summary = launch.train(config, run_dir, overrides, serial=serial, started=started)
    click.echo(ending(summary), err=True)


@click.command()
@click.argument("config")
@options.connection
@options.new_run_dir
@options.assignments
# From `train`, which has made the run directory and holds it.
@click.option("--parent-started", type=float, hidden=True)
@click.pass_obj
def learner(
    started: float,
    config: str,
    url: str,
    run: str,
    run_dir: str | None,
    assignments: tuple[str, ...],
    parent_started: float | None,
) -> None:
    """Train on the replay's batches, and publish parameters.

    CONFIG is a YAML file, or a shipped config such as apex/cartpole.
    """
    with Interrupt() as interrupt:
        from apex_zmq.config.load import load_config, parse_assignments
        from apex_zmq.reports.logs import log_file
        from apex_zmq.run_dir import RunDirectory
        from apex_zmq.transport.board import Board

        settings, board = load_config(config, parse_assignments(assignments)), Board(url, run)
        if run_dir and parent_started is None:
            RunDirectory(run_dir).expect_no_run()
        from apex_zmq.algorithms.trainer import pick_device
        from apex_zmq.resolve import resolve
        from apex_zmq.roles.learner import run_learner

        plan = resolve(settings)
        pick_device(plan.config.learner.device)

        @contextmanager
        def directory() -> Iterator[RunDirectory]:
            chosen = RunDirectory.choose(run_dir, config)
            if parent_started is not None:
                yield chosen
                return
            with chosen.create(plan.config_text()), log_file(chosen.logs / "learner.log"):
                yield chosen

        run_learner(board, interrupt, plan, directory(), parent_started or started)
