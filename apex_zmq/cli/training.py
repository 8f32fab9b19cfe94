"""The commands that start or resume a run: `train` and `learner`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from apex_zmq.cli import options
from apex_zmq.system.signals import Interrupt

if TYPE_CHECKING:
    from apex_zmq.launch.run_request import RunRequest


def _ordering(command: options.F) -> options.F:
    for decorate in (
        click.option("--init-from", metavar="RUN", help="Start from another run's best weights."),
        click.option("--resume", is_flag=True, help="Go on from the checkpoint in --run-dir."),
        options.assignments,
        options.new_run_dir,
        click.argument("config", required=False),
    ):
        command = decorate(command)
    return command


def _order(config: str | None, assignments: tuple[str, ...], **more: Any) -> "RunRequest":
    from apex_zmq.config.load import parse_assignments
    from apex_zmq.launch.run_request import RunRequest

    return RunRequest(config, overrides=parse_assignments(assignments), **more)


@click.command()
@_ordering
@click.option("--serial", is_flag=True, help="One process; a seed repeats exactly.")
@click.pass_obj
def train(started: float, /, serial: bool, **ordered: Any) -> None:
    """Run every role on this machine.

    CONFIG is a YAML file, or a shipped config such as apex/cartpole. --resume needs none.
    """
    from apex_zmq.launch import train as launch

    summary = launch.train(_order(**ordered), serial=serial, started=started, is_command=True)
    from apex_zmq.monitoring.text import ending

    click.echo(ending(summary), err=True)


@click.command()
@_ordering
@options.connection
@options.key_file
# From `train`, which has made the run directory and holds it.
@click.option("--parent-started", type=float, hidden=True)
@click.pass_obj
def learner(
    started: float,
    /,
    url: str,
    run: str,
    key_file: Path | None,
    parent_started: float | None,
    **ordered: Any,
) -> None:
    """Train on the replay's batches, and publish parameters.

    CONFIG is a YAML file, or a shipped config such as apex/cartpole. --resume needs none.
    """
    with Interrupt() as interrupt:
        from apex_zmq.cluster.discovery import ReplayFinder
        from apex_zmq.launch.start_learner import start_child_learner, start_learner
        from apex_zmq.transport.store_client import StoreClient

        finder = ReplayFinder(StoreClient(url, run), options.read_key(key_file))
        if parent_started is None:
            start_learner(_order(**ordered), finder, interrupt, started)
        else:
            start_child_learner(_order(**ordered), finder, interrupt, parent_started)
