"""`train` checks the config, takes the run directory, and runs until a stop condition."""

import logging
from contextlib import ExitStack
from typing import Any

from apex_zmq.errors import ConfigError, RunError
from apex_zmq.launch.callbacks import Callback, MetricsCallback
from apex_zmq.launch.machine import Machine
from apex_zmq.launch.run_request import RunRequest
from apex_zmq.monitoring.logs import log_file
from apex_zmq.system.signals import Interrupt

log = logging.getLogger(__name__)


def train(
    request: RunRequest,
    *,
    serial: bool,
    started: float,
    is_command: bool = False,
    callback: Callback | None = None,
) -> dict[str, Any]:
    """Trains on this machine, and returns the run's summary.

    Unless `is_command`, a SIGTERM or SIGHUP that ended the run is raised again after saving.
    """
    if not (callback is None or callable(callback)):
        raise ConfigError(f"callback: expected a function of one report, not {callback!r}")
    request.settings()  # most mistakes show before any process or slow import
    interrupt = Interrupt()
    with ExitStack() as stack:
        if not is_command:
            stack.callback(interrupt.resend_termination)
        with request.starting():
            machine = None if serial else stack.enter_context(Machine())
            resolved = request.resolved(all_roles=True, serial=serial)
            from apex_zmq.display.progress_bar import progress_bar

            stack.enter_context(interrupt)
            run_dir = stack.enter_context(request.directory(resolved))
        log.info("training %s in %s", resolved.config.env.id, run_dir.path)
        if resolved.config.has_clients and not resolved.is_offline:
            actors = resolved.config.actors
            log.info("clients connect to tcp://%s:%d", actors.bind, actors.port)
        started -= run_dir.earlier_seconds()
        updates = (run_dir.latest_report() or {}).get("updates")
        reports = MetricsCallback(callback, run_dir, resolved)
        with progress_bar(run_dir, resolved.config.stop, serial=serial):
            if machine:
                arguments = [f"--parent-started={started}"]
                arguments += [f"--init-from={request.initial}"] if request.initial else []
                machine.train(resolved, run_dir, arguments, interrupt, reports.poll)
            else:
                from apex_zmq.launch.serial import train_serially

                with log_file(run_dir.logs / "serial.log"):
                    train_serially(
                        resolved, run_dir, started, request.initial, interrupt, reports.poll
                    )
        reports.finish()
    summary = run_dir.read_summary()
    if summary is None and interrupt.requested:
        raise KeyboardInterrupt  # it came before the learner had started
    if summary is None:
        raise RunError(f"the run has ended, but {run_dir.summary} is missing; is the disk full?")
    if (
        request.resume and summary["updates"] == updates and not serial
    ):  # a serial run logs it itself
        reason = summary["stop_reason"]
        if hasattr(resolved.config.stop, reason):
            log.warning("stop.%s is reached already; raise it with --set", reason)
    return summary
