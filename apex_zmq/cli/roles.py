"""The commands that join a learner's run: `replay`, `actor` and `evaluator`; and `keygen`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from apex_zmq.cli import options
from apex_zmq.system.resources import SIBLINGS
from apex_zmq.system.signals import Interrupt

if TYPE_CHECKING:
    from apex_zmq.resolve import ResolvedConfig


_allow_import = options.allow_import(
    "A module that the learner's config may have this role import."
)
_port = partial(options.with_variable, type=click.IntRange(0, 65535), default=0, metavar="PORT")


@click.command()
@click.argument("config", required=False)
@options.store
@options.with_variable("--bind", default="127.0.0.1", help="The address to listen on.")
@options.with_variable(
    "--advertise", help="The address that others use.  [default: the one that reaches Redis]"
)
@_port("--actor-port", help="For the actors' chunks.  [default: a free one]")
@_port("--learner-port", help="For the learner's requests.  [default: a free one]")
@options.with_variable(
    "--insecure", is_flag=True, help="Listen beyond loopback, open to anyone who can reach it."
)
@click.option(
    "--run-dir",
    metavar="DIR",
    default="runs",
    show_default=True,
    help="Snapshots go under its replay/.",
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

        own = load_config(config).replay if config else None
        store = options.open_store(url, run, key_file)
        where = Listening(**listening, key=store.key)
        run_replay(store, interrupt, where, own, RunDirectory(run_dir).snapshots)


@click.command()
@click.argument("config", required=False)
@options.store
@click.option(
    "--processes",
    type=click.IntRange(1),
    help="Actors to run on this host, each started again if it crashes or hangs.  "
    "[default: fitted to the host]",
)
@click.option("--render", is_flag=True, help="Show one environment in a window.")
@click.option("--verbose", is_flag=True, help="Print each episode's return and length.")
@_allow_import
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
        store, own = options.open_store(url, run, key_file), _own_config(config)
        if not processes:
            from apex_zmq.actor.program import run_actor
            from apex_zmq.actor.step_callbacks import StepCallbacks
            from apex_zmq.cluster.discovery import ReplayFinder
            from apex_zmq.display.screens import Viewer

            callbacks = StepCallbacks(Viewer("apex-zmq actor") if render else None, verbose)
            finder = ReplayFinder(store, store.key)
            processes = run_actor(finder, interrupt, own, allow_import, callbacks)
        if processes:
            from apex_zmq.launch.start_actors import run_actors

            arguments = [f"--allow-import={module}" for module in allow_import]
            arguments += [f"--key-file={key_file}"] if key_file else []
            arguments += ["--verbose"] if verbose else []
            arguments += ["--", config] if config else []
            variables = {"APEX_REDIS": url, "APEX_RUN": run, SIBLINGS: str(processes)}
            restart = own.config.restart if own else None
            run_actors(processes, arguments, render, variables, store, interrupt, restart)


@click.command()
@click.argument("config", required=False)
@options.store
@_allow_import
def evaluator(
    config: str | None, url: str, run: str, key_file: Path | None, allow_import: tuple[str, ...]
) -> None:
    """Score the newest parameters with greedy episodes.

    With a CONFIG, its evaluation section and env.kwargs stand in for the learner's.
    """
    with Interrupt(exit_when_stuck=True) as interrupt:
        store, own = options.open_store(url, run, key_file), _own_config(config)
        from apex_zmq.evaluator.program import run_evaluator

        run_evaluator(store, interrupt, own, allow_import)


@click.command()
@click.argument("file", type=Path)
@click.option(
    "--for-clients",
    type=Path,
    metavar="CLIENT_FILE",
    help="Also write the key for an actor's clients. FILE may then exist already.",
)
def keygen(file: Path, for_clients: Path | None) -> None:
    """Write a new key to FILE. Copy it to every machine, and name it with --key-file."""
    from apex_zmq.transport.keys import Key

    if for_clients and file.expanduser().exists():
        key = Key.read(file.expanduser(), "FILE")
    else:
        key = Key.create(file.expanduser())
        click.echo(f"wrote the key {key.fingerprint} to {file}", err=True)
    if for_clients:
        key.write_for_clients(for_clients.expanduser())
        click.echo(f"wrote the clients' key for {key.fingerprint} to {for_clients}", err=True)


def _own_config(config: str | None) -> "ResolvedConfig | None":
    if config is None:
        return None
    from apex_zmq.config.load import load_config

    settings = load_config(config)
    from apex_zmq.resolve import resolve

    return resolve(settings)
