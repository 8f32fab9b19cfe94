"""The progress bar of `train`. It reads the run's metrics file, so any process may train."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from apex_zmq.config.evaluation import StopSettings
from apex_zmq.display.text import one_line
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.timers import Every

log = logging.getLogger(__name__)

_LINE_SECONDS = 10.0  # between the lines that replace the bar where there is no terminal


@contextmanager
def progress_bar(run_dir: RunDirectory, stop: StopSettings, *, serial: bool) -> Iterator[None]:
    """Shows the bar, each kind of warning once, and an environment's first error.

    That error is left out for a `serial` (one-process) run, which logs it itself.
    """
    console = Console(stderr=True)
    columns = (BarColumn(15), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task("starting", total=None)
    done, line_due = threading.Event(), Every(_LINE_SECONDS, wait_first=True)

    def follow() -> None:
        shown, is_last = serial, False
        warned: set[str] = set()
        while not is_last:
            is_last = done.wait(0.5)
            if report := run_dir.latest_report():
                if not shown and (fault := report.get("latest_fault")):
                    shown = True
                    log.warning("an episode is lost: %s. See %s", fault, run_dir.logs)
                for warning in () if is_last else report.get("warnings", ()):
                    if (remedy := warning.rpartition(": ")[2]) not in warned:
                        warned.add(remedy)
                        log.warning("%s", warning)
                share = _share_done(report, stop)
                total = None if share is None else 1
                bar.update(task, description=one_line(report), completed=share, total=total)
                if bar.disable and line_due():
                    console.out(f"{report['wall_seconds']:.0f} s: {one_line(report)}")
            bar.refresh()

    thread = threading.Thread(target=follow, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _share_done(report: dict[str, Any], stop: StopSettings) -> float | None:
    """Returns progress from 0 to 1 towards the nearest limit of steps, updates or seconds."""
    limits = {"env_steps": stop.env_steps, "updates": stop.updates, "wall_seconds": stop.seconds}
    return max((report[key] / limit for key, limit in limits.items() if limit), default=None)
