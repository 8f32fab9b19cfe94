"""The commands that look at a living run or end it: `status` and `stop`."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from apex_zmq.cli import options
from apex_zmq.errors import ConfigError, RunError

_START_SECONDS = 10.0  # that `--watch` waits for a run to follow one that has ended
_existing_run_dir = click.option(
    "--run-dir", metavar="DIR", help="The run's directory, in place of --redis."
)


@click.command()
@options.store
@_existing_run_dir
@options.as_json
@click.option("--watch", is_flag=True, help="A live view, until the run ends or Ctrl-C.")
def status(
    url: str, run: str, key_file: Path | None, run_dir: str | None, as_json: bool, watch: bool
) -> None:
    """Show a run's counters, what each role is doing, and what holds it back."""
    from rich.console import Console

    from apex_zmq.display.text import status_view
    from apex_zmq.launch import control

    store = None if run_dir else options.open_store(url, run, key_file)

    def look() -> dict[str, Any]:
        return control.store_status(store) if store else control.directory_status(run_dir or "")

    if as_json and watch:
        raise ConfigError("--json prints one object, so it cannot go with --watch")
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(look, _await_run(look, RunError if store else ConfigError))
    elif as_json:
        click.echo(json.dumps(look()))
    else:
        Console().print(status_view(look()))


def _await_run(look: Callable[[], dict[str, Any]], absent: type[Exception]) -> dict[str, Any]:
    """Returns the run's status once `look` no longer raises `absent`.

    If the run has ended, this waits a while for another run to start in its place.
    """
    deadline, said = time.monotonic() + _START_SECONDS, ""
    while True:
        try:
            fields = look()
            if fields["state"] != "ended" or time.monotonic() > deadline:
                return fields
            news = f"the run has ended; waiting {_START_SECONDS:g} s for another to start"
        except absent as error:
            deadline, news = 0.0, f"waiting for a run: {error}"
        if news != said:
            click.echo(news, err=True)
            said = news
        time.sleep(0.2)


def _watch(look: Callable[[], dict[str, Any]], fields: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.live import Live

    from apex_zmq.display.live import live_view

    console = Console()
    with (
        suppress(KeyboardInterrupt),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while fields["state"] != "ended":
            view = live_view(fields, *console.size)
            if console.is_terminal:
                live.update(view, refresh=True)
            else:
                console.print(view)
            time.sleep(1)
            try:
                fields = look()
            except (ConfigError, RunError) as error:
                fields = {**fields, "trouble": str(error)}
    console.print(live_view(fields, console.width, console.height - 1))


@click.command()
@options.store
@_existing_run_dir
def stop(url: str, run: str, key_file: Path | None, run_dir: str | None) -> None:
    """End every role of a run. The learner saves a checkpoint first."""
    from apex_zmq.launch import control

    if run_dir:
        found = control.stop_directory(run_dir)
    else:
        found = control.stop_roles(options.open_store(url, run, key_file))
    click.echo("asked the run to stop" if found else "nothing is running", err=True)
