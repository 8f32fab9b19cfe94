"""The commands before a run: `init` and `check`."""

import shlex
from pathlib import Path
from typing import Any

import click

from apex_zmq.cli import options


@click.command()
@click.argument("env_id")
@click.option("--output", type=Path, default="config.yaml", show_default=True, metavar="FILE")
@options.overrides
def init(env_id: str, output: Path, overrides: dict[str, Any]) -> None:
    """Write a commented config for an environment, with an algorithm that fits it.

    ENV_ID is a Gymnasium id, or my_module:MyEnv for a class of your own.
    """
    from apex_zmq.tools.init import write_config

    choice = write_config(env_id, overrides, output.expanduser())
    click.echo(f"wrote {output}: {choice}", err=True)
    click.echo(f"next: apex-zmq check {shlex.quote(str(output))}", err=True)


@click.command()
@click.argument("config")
@options.overrides
def check(config: str, overrides: dict[str, Any]) -> None:
    """Step the environment, make one update, and print shapes, speed and memory."""
    from apex_zmq.config.load import load_config

    settings = load_config(config, overrides)
    from apex_zmq.resolve import resolve
    from apex_zmq.tools import check as tool

    for name, finding in tool.check(resolve(settings)):
        click.echo(f"{name:<25} {finding}")
