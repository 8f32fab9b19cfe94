"""The commands that join a learner's run: `replay`, `actor` and `evaluator`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from apex_zmq.cli import options
from apex_zmq.roles.interrupt import Interrupt

if TYPE_CHECKING:
    from apex_zmq.resolve import Plan

# These roles hold nothing that must be saved, so not even a hung environment delays their exit.
_GRACE_SECONDS = 4.0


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
def replay(config: str | None, url: str, run: str, **listening: Any) -> None:
    """Hold the actors' experience, and serve prioritized batches.

    With a CONFIG, the keys in its replay section stand in for the learner's.
    """
    with Interrupt(grace_seconds=_GRACE_SECONDS) as interrupt:
        from apex_zmq.config.load import load_config
        from apex_zmq.roles.replay import run_replay
        from apex_zmq.transport.addresses import Listening
        from apex_zmq.transport.board import Board

        own = load_config(config).replay if config else None
        run_replay(Board(url, run), interrupt, Listening(**listening), own)


@click.command()
@click.argument("config", required=False)
@options.connection
@click.option("--processes", type=click.IntRange(1), default=1, help="Actors to run on this host.")
@options.allow_import
def actor(
    config: str | None, url: str, run: str, processes: int, allow_import: tuple[str, ...]
) -> None:
    """Step environments, and send the experience to the replay.

    With a CONFIG, its actors section and env.kwargs stand in for the learner's.
    """
    with Interrupt(grace_seconds=_GRACE_SECONDS) as interrupt:
        from apex_zmq.transport.board import Board

        board, own = Board(url, run), _own_plan(config)
        if processes > 1:
            from apex_zmq.launch.actors import run_actors

            arguments = [f"--allow-import={module}" for module in allow_import]
            run_actors(
                processes, arguments + (["--", config] if config else []), url, run, interrupt
            )
        else:
            from apex_zmq.roles.actor import run_actor

            run_actor(board, interrupt, own, allow_import)


@click.command()
@click.argument("config", required=False)
@options.connection
@options.allow_import
def evaluator(config: str | None, url: str, run: str, allow_import: tuple[str, ...]) -> None:
    """Score the newest parameters with greedy episodes.

    With a CONFIG, its evaluation section and env.kwargs stand in for the learner's.
    """
    with Interrupt(grace_seconds=_GRACE_SECONDS) as interrupt:
        from apex_zmq.transport.board import Board

        board, own = Board(url, run), _own_plan(config)
        from apex_zmq.roles.evaluator import run_evaluator

        run_evaluator(board, interrupt, own, allow_import)


def _own_plan(config: str | None) -> "Plan | None":
    if config is None:
        return None
    from apex_zmq.config.load import load_config

    settings = load_config(config)
    from apex_zmq.resolve import resolve

    return resolve(settings)
