"""The commands before a run: `init`, `check` and `record`."""

import math
import shlex
from pathlib import Path
from typing import Any

import click

from apex_zmq.cli import options
from apex_zmq.errors import ConfigError
from apex_zmq.imports import import_own, require


@click.command()
@click.argument("env_id", required=False)
@click.option(
    "--data",
    "datasets",
    metavar="DATASET",
    multiple=True,
    help="A Minari dataset's folder or local id.",
)
@click.option("--output", type=Path, default="config.yaml", show_default=True, metavar="FILE")
@options.overrides
def init(
    env_id: str | None, datasets: tuple[str, ...], output: Path, overrides: dict[str, Any]
) -> None:
    """Write a commented config for an environment, with an algorithm that fits it.

    ENV_ID is a Gymnasium id, or my_module:MyEnv for a class of your own. With --data, the run
    also learns from those demonstrations, or without an ENV_ID from the data alone.
    """
    if not (env_id or datasets):
        raise click.UsageError("give an ENV_ID, or --data DATASET to learn offline")
    from apex_zmq.tools.init import write_config

    choice = write_config(env_id, overrides, output.expanduser(), datasets)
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


@click.command()
@click.argument("source", metavar="RUN_DIR|FILE|CONFIG")
@click.option("--output", type=Path, required=True, metavar="DIR", help="A new folder.")
@click.option(
    "--policy", metavar="random|MODULE:FUNCTION", help="Plays in place of a saved policy."
)
@click.option("--episodes", type=click.IntRange(1), help="[default: 25, unless --steps is given]")
@click.option("--steps", type=click.IntRange(1), help="End with the episode that reaches so many.")
@click.option("--sample", is_flag=True, help="Draw a saved policy's actions, as in training.")
@options.checkpoint
@click.option("--seed", type=click.IntRange(0, 2**62), default=0, show_default=True)
@options.overrides
@options.allow_import("A module that a checkpoint file names, and that may be imported for it.")
def record(
    source: str,
    output: Path,
    policy: str | None,
    episodes: int | None,
    steps: int | None,
    sample: bool,
    checkpoint: str,
    seed: int,
    overrides: dict[str, Any],
    allow_import: tuple[str, ...],
) -> None:
    """Write episodes as a Minari dataset.

    A run or a checkpoint file plays them, or else --policy does, in the environment of a CONFIG.
    """
    require("data", "record", "minari", "h5py", "PIL")
    from apex_zmq.config.load import load_config
    from apex_zmq.data.writer import expect_new
    from apex_zmq.storage.saved_config import read_saved_config

    path, output = Path(source).expanduser(), output.expanduser()
    expect_new(output)
    if path.is_dir() or path.suffix == ".safetensors":
        config = read_saved_config(path, overrides, allow_import, evaluation=False)
    else:
        config = load_config(source, overrides)
        if not policy:
            raise ConfigError(
                f"{source} is a config, so give --policy random or my_module:function"
            )
    from apex_zmq.tools import record as tool

    for module in allow_import:
        import_own(module, "--allow-import")
    if policy:
        player = tool.scripted_player(policy, config, seed)
    else:
        player = tool.saved_player(path, config, checkpoint, seed, sample=sample)
    limits = (episodes or (math.inf if steps else 25), steps or math.inf)
    click.echo(f"wrote {output}: {tool.record(player, output, *limits, seed)}", err=True)
