"""Reads a run's status and stops it from outside, through the store or the run directory."""

import time
from collections.abc import Callable
from typing import Any

from apex_zmq.errors import RunError
from apex_zmq.monitoring.activity import describe_role
from apex_zmq.monitoring.bottleneck import bottleneck
from apex_zmq.monitoring.curve import POINTS, Curve
from apex_zmq.monitoring.run_stats import RunStats
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.transport.records import LearnerHeartbeat, Report, Stop
from apex_zmq.transport.store_client import StoreClient

_APPEAR_SECONDS = 3.0  # that `stop` waits for a command that has only just been started
_CREATE_SECONDS = 10.0


def store_status(store: StoreClient) -> dict[str, Any]:
    beat, living = (
        store.read(LearnerHeartbeat),
        [status for status in store.statuses() if not status.left],
    )
    report = store.read(Report, run_id=beat.run_id if beat else None)
    _expect_store(store)
    if not (report or living):
        raise _unknown_run(store)
    fields = report.fields if report else _blank_report()
    if report and "stop_reason" in fields and not beat:
        has_newcomers = any(status.run_id != report.run_id for status in living)
        state = "waiting for a learner" if has_newcomers else "ended"
    else:
        state = "running" if beat else "waiting for a learner" if living else "dead"
    # Shares over the last period where the learner has them; who lives and waits, as of now.
    recent = {(role["host"], role["pid"]): role for role in fields["roles"]} if beat else {}
    roles = [
        {
            **describe_role(s),
            **recent.get((s.host, s.pid), {}),
            "waiting_for": s.waiting_for or None,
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
    curve, title = Curve(run_dir.spread_reports(POINTS)).points, run_dir.read_config().title
    return _judged({"state": state, **fields, "roles": roles, "title": title, "curve": curve})


def stop_roles(url: str, run: str) -> bool:
    """Returns whether any role was there to stop. Those that wait for a learner stop too."""
    store, deadline, found = StoreClient(url, run), time.monotonic() + _APPEAR_SECONDS, False
    while True:
        beat, living = (
            store.read(LearnerHeartbeat),
            [status for status in store.statuses() if not status.left],
        )
        ids = [status.id for status in living]
        stop = Stop(run_id=beat.run_id if beat else "", reason="stopped", role_ids=ids)
        learners = [status.id for status in living if status.role == "learner"]
        if beat or living:
            found = True
            store.post(stop)
            store.post_all(dict.fromkeys(learners, stop))  # for those that are still starting
        _expect_store(store)
        if beat or learners or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    if not (found or store.read(Report)):
        raise _unknown_run(store)
    return found


def stop_directory(path: str) -> bool:
    """Returns whether a run was there to stop."""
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


def _unknown_run(store: StoreClient) -> RunError:
    return RunError(f"{store.backend.name} knows no run named {store.run!r}")


def _judged(status: dict[str, Any]) -> dict[str, Any]:
    return {**status, "bottleneck": bottleneck(status)}


def _blank_report() -> dict[str, Any]:
    return {**RunStats(time.monotonic() - 1).report({}), "wall_seconds": 0.0}


def _expect_store(store: StoreClient) -> None:
    if store.trouble:
        raise RunError(f"cannot use {store.trouble}")
