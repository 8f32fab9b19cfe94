"""The commands that join a learner's run: `replay`, `actor` and `evaluator`; and `keygen`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from apex_zmq.cli import options
from apex_zmq.system.signals import Interrupt

if TYPE_CHECKING:
    from apex_zmq.resolve import ResolvedConfig


def _listening(flag: str, text: str, **settings: Any) -> Callable[[options.F], options.F]:
    variable = "APEX_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, help=text, **settings)


_PORT: dict[str, Any] = {"type": click.IntRange(0, 65535), "default": 0, "metavar": "PORT"}


@click.command()
@click.argument("config", required=False)
@options.connection
@_listening("--bind", "The address to listen on.", default="127.0.0.1", show_default=True)
@_listening("--advertise", "The address that others use.  [default: the one that reaches Redis]")
@_listening("--actor-port", "For the actors' chunks.  [default: a free one]", **_PORT)
@_listening("--learner-port", "For the learner's requests.  [default: a free one]", **_PORT)
@_listening("--insecure", "Listen beyond loopback, open to anyone who can reach it.", is_flag=True)
@options.key_file
@click.option(
    "--run-dir",
    metavar="DIR",
    help="Snapshots go under its replay/.  [default: runs]",
    default="runs",
)
def replay(
    config: str | None, url: str, run: str, key_file: Path | None, run_dir: str, **listening: Any
) -> None:
    """Hold the actors' experience, and serve prioritized batches.

    Start several, and they are shards of one replay. With a CONFIG, its replay.capacity stands in
    for the learner's.
    """
    with Interrupt(exit_when_stuck=True) as interrupt:
        from apex_zmq.config.load import load_config
        from apex_zmq.replay.program import run_replay
        from apex_zmq.storage.run_dir import RunDirectory
        from apex_zmq.transport.addresses import Listening
        from apex_zmq.transport.store_client import StoreClient

        own = load_config(config).replay if config else None
        where = Listening(**listening, key=options.read_key(key_file))
        run_replay(StoreClient(url, run), interrupt, where, own, RunDirectory(run_dir).snapshots)


@click.command()
@click.argument("config", required=False)
@options.connection
@options.key_file
@click.option(
    "--processes",
    type=click.IntRange(1),
    help="Actors to run on this host, each started again if it crashes or hangs.",
)
@click.option("--render", is_flag=True, help="Show one environment in a window.")
@click.option("--verbose", is_flag=True, help="Print each episode's return and length.")
@options.allow_import
def actor(
    config: str | None,
    url: str,
    run: str,
    key_file: Path | None,
    processes: int | None,
    render: bool,
    verbose: bool,
    allow_import: tuple[str, ...],
) -> None:
    """Step environments, and send the experience to the replay.

    With a CONFIG, its actors and restart sections and env.kwargs stand in for the learner's.
    """
    with Interrupt(exit_when_stuck=True) as interrupt:
        from apex_zmq.transport.store_client import StoreClient

        store, key, own = StoreClient(url, run), options.read_key(key_file), _own_config(config)
        if processes:
            from apex_zmq.launch.start_actors import run_actors

            arguments = [f"--allow-import={module}" for module in allow_import]
            arguments += [f"--key-file={key_file}"] if key_file else []
            arguments += ["--verbose"] if verbose else []
            arguments += ["--", config] if config else []
            variables = {"APEX_REDIS": url, "APEX_RUN": run}
            run_actors(
                processes,
                arguments,
                render,
                variables,
                store,
                interrupt,
                own.config.restart if own else None,
            )
        else:
            from apex_zmq.actor.program import run_actor
            from apex_zmq.actor.step_callbacks import StepCallbacks
            from apex_zmq.cluster.discovery import ReplayFinder
            from apex_zmq.monitoring.screens import Window

            step_callbacks = StepCallbacks(Window("apex-zmq actor") if render else None, verbose)
            run_actor(ReplayFinder(store, key), interrupt, own, allow_import, step_callbacks)


@click.command()
@click.argument("config", required=False)
@options.connection
@options.key_file
@options.allow_import
def evaluator(
    config: str | None, url: str, run: str, key_file: Path | None, allow_import: tuple[str, ...]
) -> None:
    """Score the newest parameters with greedy episodes.

    With a CONFIG, its evaluation section and env.kwargs stand in for the learner's.
    """
    with Interrupt(exit_when_stuck=True) as interrupt:
        from apex_zmq.transport.store_client import StoreClient

        options.read_key(key_file)  # every role takes one, but this role speaks only to the store
        store, own = StoreClient(url, run), _own_config(config)
        from apex_zmq.evaluator.program import run_evaluator

        run_evaluator(store, interrupt, own, allow_import)


@click.command()
@click.argument("file", type=Path)
def keygen(file: Path) -> None:
    """Write a new key to FILE. Copy it to every machine, and name it with --key-file."""
    from apex_zmq.transport.keys import Key

    click.echo(f"wrote the key {Key.create(file.expanduser()).fingerprint} to {file}", err=True)


def _own_config(config: str | None) -> "ResolvedConfig | None":
    if config is None:
        return None
    from apex_zmq.config.load import load_config

    settings = load_config(config)
    from apex_zmq.resolve import resolve

    return resolve(settings)
