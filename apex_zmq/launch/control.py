"""Reads a run's status and stops it from outside, through Redis or the run directory."""

import time
from collections.abc import Callable
from typing import Any

from apex_zmq.cluster.other_keys import describe_keys
from apex_zmq.display.bottleneck import bottleneck
from apex_zmq.display.curve import POINTS, Curve
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.monitoring.activity import describe_role
from apex_zmq.monitoring.run_stats import RunStats
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.transport.records import LearnerHeartbeat, Report, Status, Stop
from apex_zmq.transport.store_client import StoreClient

_APPEAR_SECONDS = 3.0  # that `stop` waits for a command that has only just been started
_CREATE_SECONDS = 10.0


def store_status(store: StoreClient) -> dict[str, Any]:
    beat = store.read(LearnerHeartbeat)
    living = [status for status in store.statuses() if not status.left]
    report = store.read(Report, run_id=beat.run_id if beat else None)
    _expect_no_trouble(store)
    if not (report or living):
        raise _unknown_run(store)
    fields = report.fields if report else _blank_report()
    if report and "stop_reason" in fields and not beat:
        has_newcomers = any(status.run_id != report.run_id for status in living)
        state = "waiting for a learner" if has_newcomers else "ended"
    else:
        state = "running" if beat else "waiting for a learner" if living else "dead"
    # The learner's report has each role's recent shares of work. The statuses say who is alive now.
    recent = {(role["host"], role["pid"]): role for role in fields["roles"]} if beat else {}
    roles = [
        {
            **describe_role(s),
            **recent.get((s.host, s.pid), {}),
            "waiting_for": s.waiting_for or None,
            "wait_cause": s.wait_cause,
        }
        for s in living
    ]
    shown = {"title": report.title, "curve": report.curve} if report else {"curve": []}
    return _judged({"state": state, **fields, "roles": roles, **shown})


def directory_status(path: str) -> dict[str, Any]:
    run_dir = RunDirectory(path)
    starting, running = run_dir.is_starting(), run_dir.is_running()
    fields = run_dir.latest_report() or _blank_report()
    if starting or running:
        state = "running" if running else "waiting for a learner"
    else:
        state = "ended" if "stop_reason" in fields else "dead"
    roles = fields["roles"] if state == "running" else []
    curve = Curve(run_dir.spread_reports(POINTS)).points
    title = run_dir.read_config().title
    return _judged({"state": state, **fields, "roles": roles, "title": title, "curve": curve})


def stop_roles(store: StoreClient) -> bool:
    """Asks all of a run's processes to stop, even without a learner. Returns whether any live."""
    deadline, found = time.monotonic() + _APPEAR_SECONDS, False
    while True:
        beat = store.read(LearnerHeartbeat)
        living = [status for status in store.statuses() if not status.left]
        ids = [status.id for status in living]
        stop = Stop(run_id=beat.run_id if beat else "", reason="stopped", role_ids=ids)
        learners = [status.id for status in living if status.role == "learner"]
        if beat or living:
            found = True
            store.post(stop)
            store.post_all(dict.fromkeys(learners, stop))  # for learners that are still starting
        _expect_no_trouble(store)
        if beat or learners or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    if not (found or store.read(Report)):
        raise _unknown_run(store)
    return found


def stop_directory(path: str) -> bool:
    """Asks the run in this directory to stop. Returns whether it was running."""
    run_dir = RunDirectory(path)
    # A new run has no directory until its slow imports and checks have passed.
    _wait_until(run_dir.config.exists, _CREATE_SECONDS)
    if not _wait_until(lambda: run_dir.is_starting() or run_dir.is_running(), _APPEAR_SECONDS):
        return False
    try:
        run_dir.stop_request.touch()
    except OSError as error:
        raise RunError(f"cannot write {run_dir.stop_request}: {error.strerror}") from None
    return True


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_true := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return is_true


def _unknown_run(store: StoreClient) -> Exception:
    """Returns the error for a run that Redis does not have, or has under another --key-file."""
    if others := store.other_keys(Status) or store.other_keys(Report):
        keys = describe_keys(f"run {store.run!r}", others[0], store.key, "this command")
        return ConfigError(f"{keys}; give it the same --key-file as the roles")
    return RunError(f"{store.backend.name} knows no run named {store.run!r}")


def _judged(status: dict[str, Any]) -> dict[str, Any]:
    return {**status, "bottleneck": bottleneck(status)}


def _blank_report() -> dict[str, Any]:
    return {**RunStats(time.monotonic() - 1).report({}), "wall_seconds": 0.0}


def expect_store(store: StoreClient) -> None:
    """Raises RunError if Redis cannot be reached."""
    store.statuses()
    _expect_no_trouble(store)


def _expect_no_trouble(store: StoreClient) -> None:
    if store.trouble:
        raise RunError(f"cannot use {store.trouble}")
