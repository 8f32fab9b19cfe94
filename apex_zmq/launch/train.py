"""`train`: check everything, make the run directory, and run until a stop condition."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from apex_zmq.algorithms.trainer import pick_device
from apex_zmq.config.load import Source, load_config
from apex_zmq.launch.machine import train_in_processes
from apex_zmq.reports.logs import log_file
from apex_zmq.reports.progress_bar import progress_bar
from apex_zmq.resolve import resolve
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.run_dir import RunDirectory

log = logging.getLogger(__name__)


def train(
    source: Source,
    path: str | os.PathLike[str] | None,
    overrides: Mapping[str, Any] | None,
    *,
    serial: bool,
    started: float,
) -> dict[str, Any]:
    plan = resolve(load_config(source, overrides))
    pick_device(plan.config.learner.device)
    run_dir = RunDirectory.choose(path, source)
    with Interrupt() as interrupt, run_dir.create(plan.config_text()):
        log.info("training %s in %s", plan.config.env.id, run_dir.path)
        with progress_bar(run_dir, plan.config.stop):
            if serial:
                from apex_zmq.launch.serial import train_serially  # slow imports

                with log_file(run_dir.logs / "serial.log"):
                    train_serially(plan, run_dir, started, interrupt)
            else:
                train_in_processes(plan.config, run_dir, started, interrupt)
    summary = run_dir.latest_report()
    if summary is None:
        raise KeyboardInterrupt  # it came before the learner had started
    return summary
