"""The whole run on one machine, as the very programs that users start on several."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from apex_zmq.config.schema import Config
from apex_zmq.envs.make import module_of
from apex_zmq.errors import RunError
from apex_zmq.launch.family import Family, describe_exit, terminate, wait_out
from apex_zmq.launch.private_store import start_store
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.run_dir import RunDirectory

_SAVE_SECONDS = 60.0  # for the learner's last checkpoint
_EXIT_SECONDS = 1.5
_LOG_LINES = 30

Children = dict[str, subprocess.Popen[bytes]]


def train_in_processes(
    config: Config, run_dir: RunDirectory, started: float, interrupt: Interrupt
) -> None:
    try:
        with (
            tempfile.TemporaryDirectory(prefix="apex-zmq-") as scratch,
            Family([Path(scratch), run_dir.store]) as family,
        ):
            url = start_store(family, Path(scratch), run_dir)
            children = {
                name: family.start_role(arguments, url, "default", run_dir.logs / f"{name}.log")
                for name, arguments in _commands(config, run_dir, started).items()
            }
            failed = _watch(children, interrupt)
            if (run_dir.latest_report() or {}).get("stop_reason") == "diverged":
                wait_out([children["learner"]], _SAVE_SECONDS)  # a signal would hide its status
            terminate([children["learner"]], _SAVE_SECONDS)
            terminate(children.values(), _EXIT_SECONDS)
    finally:
        shutil.rmtree(run_dir.store, ignore_errors=True)
    learner = children["learner"].returncode
    if learner > 0 or (learner and run_dir.metrics.exists() and not failed):
        failed = "learner"  # the others' failures follow from its own
    if failed:
        _raise_failure(failed, children[failed].returncode, run_dir)


def _commands(config: Config, run_dir: RunDirectory, started: float) -> dict[str, list[str]]:
    module = module_of(config.env.id)
    imports = [f"--allow-import={module}"] if module else []
    learner = [str(run_dir.config), f"--run-dir={run_dir.path}", f"--parent-started={started}"]
    return {
        "learner": ["learner", *learner],
        "replay": ["replay"],
        **{f"actor-process-{i}": ["actor", *imports] for i in range(config.actors.count)},
        "evaluator": ["evaluator", *imports],
    }


def _watch(children: Children, interrupt: Interrupt) -> str:
    """Until the run ends. Returns the name of a child that failed, if one did."""
    left_at = None
    while not interrupt.requested:
        statuses = {name: child.poll() for name, child in children.items()}
        if failed := [name for name, status in statuses.items() if status]:
            return failed[0]
        if statuses["learner"] == 0:
            break
        if left := [name for name, status in statuses.items() if status == 0]:
            left_at = left_at or time.monotonic()  # the learner is normally just behind
            if time.monotonic() - left_at > 10:
                return left[0]
        time.sleep(0.05)
    return ""


def _raise_failure(name: str, status: int, run_dir: RunDirectory) -> None:
    summary = run_dir.latest_report()
    if summary and summary.get("stop_reason") == "interrupted":
        run_dir.write_summary({**summary, "stop_reason": "error"})
    log = run_dir.logs / f"{name}.log"
    tail = "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
    raise RunError(f"{name} {describe_exit(status)}. The end of {log}:\n{tail}")
