"""The commands that use what a run has saved: `evaluate`, `plot`, `export` and `serve`."""

import json
import statistics
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import click

from apex_zmq.cli import options
from apex_zmq.errors import ConfigError
from apex_zmq.imports import import_own, require
from apex_zmq.system.signals import Interrupt

_allow_import = options.allow_import(
    "A module that a checkpoint file names, and that may be imported for it."
)


@click.command()
@click.argument("run_dir", metavar="RUN_DIR|FILE")
@options.overrides
@_allow_import
@click.option(
    "--episodes", type=click.IntRange(1), help="[default: evaluation.episodes, or 1 if shown]"
)
@options.checkpoint
@click.option(
    "--seed",
    type=click.IntRange(0, 2**62),
    default=0,
    show_default=True,
    help="Of the episodes, which are never those that the run's evaluator played.",
)
@click.option(
    "--opponent",
    "opponents",
    metavar="RUN_DIR|FILE|random|MODULE:FUNCTION",
    multiple=True,
    help="Play a PettingZoo game against this, on each side in turn.",
)
@click.option("--render", is_flag=True, help="Show the episodes in a window.")
@click.option(
    "--video", type=options.OUTPUT_FILE, help="Film the episodes, as .mp4, .webm or .gif."
)
@click.option(
    "--grad-cam", is_flag=True, help="Show where the network looks, in the window or film."
)
@options.as_json
def evaluate(
    run_dir: str,
    overrides: dict[str, Any],
    allow_import: tuple[str, ...],
    episodes: int | None,
    checkpoint: str,
    seed: int,
    opponents: tuple[str, ...],
    render: bool,
    video: Path | None,
    grad_cam: bool,
    as_json: bool,
) -> None:
    """Play greedy episodes with a run's policy, or with the one in a checkpoint file.

    --set changes the environment or the evaluation, as in env.kwargs.size=12.
    """
    from apex_zmq.storage.outputs import guarded_output
    from apex_zmq.storage.saved_config import read_saved_config

    if grad_cam and not (render or video):
        raise ConfigError("--grad-cam draws over the frames, so it needs --video FILE or --render")
    if render or video:
        require("video", "--video" if video else "--render", "av", "pygame")
    path = Path(run_dir).expanduser()
    config = read_saved_config(path, overrides, allow_import, evaluation=True)
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        if video:
            video = video.expanduser()
            stack.enter_context(guarded_output(video, "evaluate"))
        from apex_zmq.tools import evaluate as tool

        _import(allow_import)
        showing = tool.Showing(render, video, grad_cam)
        result = tool.evaluate(path, config, checkpoint, episodes, seed, showing, opponents)
    if as_json:
        click.echo(json.dumps(result))
        return
    returns = result["returns"]
    click.echo("returns: " + " ".join(f"{value:g}" for value in returns))
    click.echo(f"episode length: {statistics.fmean(result['lengths']):.1f}")
    for name, value in result["info"].items():
        click.echo(f"{name}: {value:.4g}")
    if faulted := result["faulted_episodes"]:
        click.echo(f"episodes that a fault cut, and that were played again: {faulted}")
    if capped := result["capped_episodes"]:
        click.echo(f"episodes that evaluation.max_steps cut: {capped}")
    if result["random_return"] is not None:
        click.echo(f"random play: {result['random_return']:.2f}")
    played = "1 episode" if len(returns) == 1 else f"{len(returns)} episodes"
    click.echo(f"mean {result['mean']:.2f}, std {result['std']:.2f} over {played}")


@click.command()
@click.argument("run_dirs", nargs=-1, required=True)
@click.option("--output", type=options.OUTPUT_FILE, default="curves.png", show_default=True)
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
    """Draw runs' curves. Runs that differ only in the seed get their mean, and a band."""
    require("plot", "plot", "matplotlib")
    from apex_zmq.storage.outputs import guarded_output

    if not output.suffix.strip("."):  # Matplotlib would add .png, and write an unguarded file
        output = Path(f"{str(output).rstrip('.')}.png")
    output = output.expanduser()
    with guarded_output(output, "plot"):
        from apex_zmq.tools import plot as tool

        tool.plot(run_dirs, output, against, metrics, actors)
    click.echo(f"wrote {output}", err=True)


@click.command()
@click.argument("run_dir", metavar="RUN_DIR|FILE")
@_allow_import
@click.option("--output", type=options.OUTPUT_FILE, default="policy.onnx", show_default=True)
@options.checkpoint
def export(run_dir: str, output: Path, checkpoint: str, allow_import: tuple[str, ...]) -> None:
    """Write a run's greedy policy as ONNX."""
    require("onnx", "export", "onnx", "onnxscript")
    from apex_zmq.storage.outputs import guarded_output

    output = output.expanduser()
    with guarded_output(output, "export"):
        from apex_zmq.acting.policy import load_to_act
        from apex_zmq.tools import export as tool

        _import(allow_import)
        path = Path(run_dir).expanduser().absolute()
        inputs = tool.export(load_to_act(path, checkpoint), output, run=path.name)
    click.echo(f"wrote {output}, whose inputs are:", err=True)
    for name, form in inputs.items():
        click.echo(f"  {name}: {form}", err=True)


@click.command()
@click.argument("run_dir", metavar="RUN_DIR|FILE")
@click.option("--port", type=click.IntRange(1, 65535), default=5600, show_default=True)
@click.option("--bind", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--key-file", type=Path, help="From `keygen`. Clients need its --for-clients file.")
@click.option("--clients", type=click.IntRange(1), default=256, show_default=True, help="At most.")
@click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N.")
@options.checkpoint
@_allow_import
def serve(
    run_dir: str,
    port: int,
    bind: str,
    key_file: Path | None,
    clients: int,
    device: str,
    checkpoint: str,
    allow_import: tuple[str, ...],
) -> None:
    """Answer clients with a run's greedy policy, until Ctrl-C."""
    with Interrupt(exit_when_stuck=True) as interrupt:
        from apex_zmq.external.gate import Door

        door = Door(bind, port, key_file, ("--bind", "--port", "--key-file"))
        door.checked()
        from apex_zmq.acting.policy import load_to_act
        from apex_zmq.tools import serve as tool

        _import(allow_import)
        saved = load_to_act(Path(run_dir).expanduser(), checkpoint)
        tool.serve(saved, door, clients, device, interrupt)


def _import(modules: tuple[str, ...]) -> None:
    for module in modules:
        import_own(module, "--allow-import")
