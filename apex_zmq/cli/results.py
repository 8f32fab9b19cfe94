"""The commands that use what a run has saved: `evaluate`, `plot` and `export`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from apex_zmq.cli import options
from apex_zmq.errors import ConfigError
from apex_zmq.imports import require

_checkpoint = click.option(
    "--checkpoint", type=click.Choice(["best", "last"]), default="best", show_default=True
)
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("run_dir")
@click.option(
    "--episodes", type=click.IntRange(1), help="[default: evaluation.episodes, or 1 if shown]"
)
@_checkpoint
@click.option(
    "--seed",
    type=click.IntRange(0, 2**62),
    default=0,
    show_default=True,
    help="Of the episodes, which are never those that the run's evaluator played.",
)
@click.option("--render", is_flag=True, help="Show the episodes in a window.")
@click.option("--video", type=_FILE, help="Film them, as .mp4, .webm or .gif.")
@click.option("--grad-cam", is_flag=True, help="Show where the network looks, in either.")
@options.as_json
def evaluate(
    run_dir: str,
    episodes: int | None,
    checkpoint: str,
    seed: int,
    render: bool,
    video: Path | None,
    grad_cam: bool,
    as_json: bool,
) -> None:
    """Play greedy episodes with a run's policy."""
    from apex_zmq.storage.run_dir import RunDirectory

    if grad_cam and not (render or video):
        raise ConfigError("--grad-cam draws over the frames, so it needs --video FILE or --render")
    if render or video:
        require("video", "--video" if video else "--render", "av", "pygame")
    directory = RunDirectory(run_dir)
    directory.read_config()  # a wrong one shows before the slow imports
    from apex_zmq.tools import evaluate as tool

    with redirect_stdout(sys.stderr):
        showing = tool.Showing(render, video, grad_cam)
        result = tool.evaluate(directory, checkpoint, episodes, seed, showing)
    if as_json:
        click.echo(json.dumps(result))
        return
    returns = result["returns"]
    click.echo("returns: " + " ".join(f"{value:g}" for value in returns))
    for name, value in result["info"].items():
        click.echo(f"{name}: {value:.4g}")
    click.echo(f"mean {result['mean']:.2f}, std {result['std']:.2f} over {len(returns)} episodes")


@click.command()
@click.argument("run_dirs", nargs=-1, required=True)
@click.option("--output", type=_FILE, default="curves.png", show_default=True)
@click.option("--against", type=click.Choice(["steps", "time"]), default="steps", show_default=True)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    help="A field of the metrics, or info.NAME.  [default: episode_return, eval_return]",
)
@click.option("--actors", is_flag=True, help="Add each actor's scores.")
def plot(
    run_dirs: tuple[str, ...], output: Path, against: str, metrics: tuple[str, ...], actors: bool
) -> None:
    """Draw runs' curves. Those that differ only in the seed get their mean, and a band."""
    require("plot", "plot", "matplotlib")
    from apex_zmq.tools import plot as tool

    tool.plot(run_dirs, output, against, metrics, actors)
    click.echo(f"wrote {output}", err=True)


@click.command()
@click.argument("run_dir")
@click.option("--output", type=_FILE, default="policy.onnx", show_default=True)
@_checkpoint
def export(run_dir: str, output: Path, checkpoint: str) -> None:
    """Write a run's greedy policy as ONNX."""
    require("onnx", "export", "onnx", "onnxscript")
    from apex_zmq.policy import load_to_act
    from apex_zmq.tools import export as tool

    inputs = tool.export(load_to_act(Path(run_dir).expanduser(), checkpoint), output)
    click.echo(f"wrote {output}, whose inputs are:", err=True)
    for name, form in inputs.items():
        click.echo(f"  {name}: {form}", err=True)
