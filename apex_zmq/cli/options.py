"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from apex_zmq.transport.store_client import StoreClient

Decorator = Callable[[Any], Any]

OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def together(*decorators: Decorator) -> Decorator:
    """Returns one decorator that adds all these options, in this order."""
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(decorators), command)


def with_variable(flag: str, *names: str, **settings: Any) -> Decorator:
    """Returns an option with an environment variable, such as APEX_KEY_FILE for --key-file."""
    variable = "APEX_" + flag.removeprefix("--").replace("-", "_").upper()
    settings["show_default"] = bool(settings.get("default"))
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def open_store(url: str, run: str, key_file: Path | None) -> "StoreClient":
    """Returns a client of the run's Redis, as --redis, --run and --key-file name it."""
    from apex_zmq.transport.keys import Key
    from apex_zmq.transport.store_client import StoreClient

    return StoreClient(url, run, Key.read(key_file.expanduser()) if key_file else None)


def _parse_overrides(_context: Any, _option: Any, assignments: tuple[str, ...]) -> dict[str, Any]:
    from apex_zmq.config.load import parse_assignments

    return parse_assignments(assignments)


def allow_import(text: str) -> Decorator:
    return click.option("--allow-import", metavar="MODULE", multiple=True, help=text)


redis = functools.partial(with_variable, "--redis", "url", metavar="URL")
store = together(
    redis(default="redis://localhost:6379", help="Where the roles meet."),
    with_variable("--run", default="default", help="Keeps several runs apart in one Redis."),
    with_variable(
        "--key-file", type=Path, metavar="FILE", help="The run's key, from `apex-zmq keygen`."
    ),
)
overrides = click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_overrides,
    help="Overrides a config key. The value is YAML.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
checkpoint = click.option(
    "--checkpoint", metavar="best|last|previous|STEPS", default="best", show_default=True
)
