"""The commands that start or resume a run: `train` and `learner`."""

from pathlib import Path
from typing import Any

import click

from apex_zmq.cli import options
from apex_zmq.system.signals import Interrupt

# These options are the fields of a RunRequest.
_request = options.together(
    click.argument("source", metavar="[CONFIG]", required=False),
    click.option(
        "--run-dir", metavar="DIR", help="Where results go.  [default: a new folder under runs/]"
    ),
    options.overrides,
    click.option("--resume", is_flag=True, help="Go on from the checkpoint in --run-dir."),
    click.option("--init-from", metavar="RUN", help="Start from another run's best weights."),
)


@click.command()
@_request
@click.option("--serial", is_flag=True, help="One process; a seed repeats exactly.")
@click.pass_obj
def train(started: float, /, serial: bool, **request: Any) -> None:
    """Run every role on this machine.

    CONFIG is a YAML file, or a shipped config such as apex/cartpole. --resume needs none.
    """
    from apex_zmq.launch import train as launch
    from apex_zmq.launch.run_request import RunRequest

    summary = launch.train(RunRequest(**request), serial=serial, started=started, is_command=True)
    from apex_zmq.display.text import ending

    click.echo(ending(summary), err=True)


@click.command()
@_request
@options.store
# `train` passes this to its own learner, for which it has made and locked the run directory.
@click.option("--parent-started", type=float, hidden=True)
@click.pass_obj
def learner(
    started: float,
    /,
    url: str,
    run: str,
    key_file: Path | None,
    parent_started: float | None,
    **request: Any,
) -> None:
    """Train on the replay's batches, and publish parameters.

    CONFIG is a YAML file, or a shipped config such as apex/cartpole. --resume needs none.
    """
    with Interrupt() as interrupt:
        from apex_zmq.cluster.discovery import ReplayFinder
        from apex_zmq.launch.run_request import RunRequest
        from apex_zmq.launch.start_learner import start_child_learner, start_learner

        store = options.open_store(url, run, key_file)
        finder = ReplayFinder(store, store.key)
        if parent_started is None:
            start_learner(RunRequest(**request), finder, interrupt, started)
        else:
            start_child_learner(RunRequest(**request), finder, interrupt, parent_started)
