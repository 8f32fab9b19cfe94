"""The `apex-zmq` command. Each subcommand imports what it needs only when it runs."""

import importlib
import os
import sys
import time
import traceback
from contextlib import suppress
from typing import Any

import click

from apex_zmq import __version__
from apex_zmq.cli import experiments, inspection, preparing, results, roles, training
from apex_zmq.config.variables import conceal
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.launch import role_inputs
from apex_zmq.monitoring.logs import log_to_stderr
from apex_zmq.processes import fork_server
from apex_zmq.system import orphans, watchdog
from apex_zmq.system.memory import collector_paused, keep_freed_memory

_BUILD_NO_ENVIRONMENT = {"replay", "keygen", "status", "stop", "plot", "report", "serve"}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConfigError, RunError) as error:
            status = 2 if isinstance(error, ConfigError) else 1
            message = conceal(str(error))
            watchdog.fail(status, message)
            with suppress(OSError):  # standard error may go to the disk that is full
                click.echo(f"error: {message}", err=True)
            sys.exit(status)
        except (EOFError, BrokenPipeError, SystemExit):
            if ctx.invoked_subcommand == "status":
                raise  # the reader of its output has closed the pipe
            # The user's code raised it. Click would hide the first two kinds of exception, and a
            # SystemExit could report success.
            traceback.print_exc()
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@click.pass_context
def commands(context: click.Context) -> None:
    """Distributed reinforcement learning over ZeroMQ and Redis."""
    context.obj = time.monotonic()  # the command's start
    log_to_stderr(context.invoked_subcommand or "")
    keep_freed_memory()
    watchdog.adopt()
    if context.invoked_subcommand not in _BUILD_NO_ENVIRONMENT:
        orphans.end_with_this_process()
    role_inputs.inherit()


for _module in (preparing, training, roles, inspection, results, experiments):
    for _member in vars(_module).values():
        if isinstance(_member, click.Command):
            commands.add_command(_member)


def import_roles() -> None:
    roles = ("launch.start_learner", "learner.program", "actor.program", "evaluator.program")
    with collector_paused():
        for role in roles:
            importlib.import_module(f"apex_zmq.{role}")


def main() -> None:
    # This must precede NumPy's import, or every role would start a thread for each core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    arguments = sys.argv[1:]
    if arguments == [fork_server.ARGUMENT]:
        import_roles()
        arguments = sys.argv[1:] = fork_server.serve()
    commands(arguments, prog_name="apex-zmq")
