"""Looking at a run and stopping it, from outside: through the store or its directory."""

import time
from typing import Any

from apex_zmq.errors import RunError
from apex_zmq.reports.activity import describe_role
from apex_zmq.reports.bottleneck import bottleneck
from apex_zmq.reports.curve import POINTS, Curve
from apex_zmq.reports.ledger import Ledger
from apex_zmq.run_dir import RunDirectory
from apex_zmq.transport.board import Board
from apex_zmq.transport.notices import Beat, Report, Stop


def store_status(board: Board) -> dict[str, Any]:
    beat, living = board.read(Beat), [status for status in board.statuses() if not status.left]
    report = board.read(Report, run_id=beat.run_id if beat else None)
    _expect_store(board)
    if not (report or living):
        raise RunError(f"{board.store.name} knows no run named {board.run!r}")
    fields = report.fields if report else _blank_report()
    if "stop_reason" in fields and not beat:
        state = "waiting for a learner" if any(not s.run_id for s in living) else "ended"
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
    running, fields = run_dir.is_running(), run_dir.latest_report() or _blank_report()
    state = "running" if running else "ended" if "stop_reason" in fields else "dead"
    roles = fields["roles"] if state == "running" else []
    curve, title = Curve(run_dir.spread_reports(POINTS)).points, run_dir.read_config().title
    return _judged({"state": state, **fields, "roles": roles, "title": title, "curve": curve})


def stop_roles(url: str, run: str) -> bool:
    """Returns whether any role was there to stop. Those that wait for a learner stop too."""
    board = Board(url, run)
    beat, ids = board.read(Beat), [status.id for status in board.statuses() if not status.left]
    if beat or ids:
        board.post(Stop(run_id=beat.run_id if beat else "", reason="stopped", role_ids=ids))
    _expect_store(board)
    return bool(beat or ids)


def stop_directory(path: str) -> bool:
    run_dir = RunDirectory(path)
    if running := run_dir.is_running():
        run_dir.stop_request.touch()
    return running


def _judged(status: dict[str, Any]) -> dict[str, Any]:
    return {**status, "bottleneck": bottleneck(status)}


def _blank_report() -> dict[str, Any]:
    return {**Ledger(time.monotonic() - 1).report({}), "wall_seconds": 0.0}


def _expect_store(board: Board) -> None:
    if board.trouble:
        raise RunError(f"cannot use {board.trouble}")
