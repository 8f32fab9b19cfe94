"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from apex_zmq.transport.keys import Key

F = TypeVar("F", bound=Callable[..., Any])


def connection(command: F) -> F:
    command = click.option(
        "--run",
        envvar="APEX_RUN",
        show_envvar=True,
        default="default",
        show_default=True,
        help="Keeps several runs apart in one Redis.",
    )(command)
    return click.option(
        "--redis",
        "url",
        metavar="URL",
        envvar="APEX_REDIS",
        show_envvar=True,
        default="redis://localhost:6379",
        show_default=True,
        help="Where the roles meet.",
    )(command)


def read_key(path: Path | None) -> "Key | None":
    from apex_zmq.transport.keys import Key

    return Key.read(path.expanduser()) if path else None


key_file = click.option(
    "--key-file",
    type=Path,
    metavar="FILE",
    envvar="APEX_KEY_FILE",
    show_envvar=True,
    help="The run's key, from `apex-zmq keygen`.",
)
assignments = click.option(
    "--set",
    "assignments",
    metavar="KEY=VALUE",
    multiple=True,
    help="Overrides a config key. The value is YAML.",
)
new_run_dir = click.option(
    "--run-dir", metavar="DIR", help="Where results go.  [default: a new folder under runs/]"
)
allow_import = click.option(
    "--allow-import",
    metavar="MODULE",
    multiple=True,
    help="A module that the learner's config may have this role import.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
