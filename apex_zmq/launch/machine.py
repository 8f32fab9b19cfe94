"""The whole run on one machine, as the very programs that users start on several."""

import contextlib
import json
import logging
import shutil
import time
from typing import TYPE_CHECKING, Self

from apex_zmq.config.schema import Config
from apex_zmq.errors import RunError, describe_exit
from apex_zmq.launch import inheritance
from apex_zmq.launch.child import Child
from apex_zmq.launch.family import Family, Process, terminate, wait_out
from apex_zmq.launch.nursery import Nursery
from apex_zmq.launch.private_store import start_store
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.run_dir import RunDirectory

if TYPE_CHECKING:
    from apex_zmq.resolve import Plan

log = logging.getLogger(__name__)

_SAVE_SECONDS = 600.0  # for the last checkpoint and snapshot
_EXIT_SECONDS = 1.5
_LEFT_SECONDS = 10.0  # by which the summary may lag a role's clean exit
_LOG_LINES = 80


class Machine:
    """Make it early: the roles' imports then run beside the parent's own."""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._family = stack.enter_context(Family())
            self._nursery = stack.enter_context(Nursery(self._family))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def train(
        self, plan: "Plan", run_dir: RunDirectory, for_learner: list[str], interrupt: Interrupt
    ) -> None:
        """`for_learner` are more of its arguments."""
        self._run_dir = run_dir
        self._log_starts: dict[str, int] = {}  # of each child's latest try
        config, plan_file = plan.config, self._family.scratch / "plan.json"
        plan_file.write_text(json.dumps(plan.as_data()))
        try:
            self._heirloom = inheritance.bequeath(config, self._family.scratch / "inheritance")
            self._url, redis = start_store(self._family, run_dir)
            imports = [f"--allow-import={module}" for module in config.modules]
            here = f"--run-dir={run_dir.path}"
            names = ["replay", *(f"replay-{i}" for i in range(1, config.replay.count))]
            replays = [self._child(name, ["replay", here]) for name in names]
            learner = self._child("learner", ["learner", str(plan_file), here, *for_learner])
            names = [f"actor-process-{i}" for i in range(config.actors.count)]
            others = [self._child(name, ["actor", *imports]) for name in names]
            others.append(self._child("evaluator", ["evaluator", *imports]))
            children = [learner, *replays, *others, *([redis] if redis else [])]
            failed = self._watch(children, config, interrupt)
            if self._stop_reason():
                wait_out([learner.process], _SAVE_SECONDS)  # a signal would hide its status
            terminate([learner.process], _SAVE_SECONDS)
            terminate([child.process for child in (*replays, *others)], _EXIT_SECONDS)
            wait_out([each.process for each in replays], _SAVE_SECONDS * config.checkpoint.replay)
            self._conclude(failed, learner)
        finally:
            self._stack.close()
            shutil.rmtree(run_dir.store, ignore_errors=True)

    def _child(self, name: str, arguments: list[str]) -> Child:
        def start(more: dict[str, str]) -> Process:
            variables, output = (
                {"APEX_REDIS": self._url, **more},
                self._run_dir.logs / f"{name}.log",
            )
            self._log_starts[name] = output.stat().st_size if output.exists() else 0
            if arguments[0] == "replay":  # it needs neither torch nor the user's code
                return self._family.start_command(arguments, variables, output)
            return self._nursery.start_command(arguments, variables | self._heirloom, output)

        return Child(name, start, self._family.scratch / name)

    def _watch(self, children: list[Child], config: Config, interrupt: Interrupt) -> Child | None:
        """Until the run ends. Returns the child that was given up, if one was."""
        left_at: dict[Child, float] = {}
        while not interrupt.requested and not self._stop_reason():
            for child in children:
                child.tend(config.restart)
                if child.status:
                    return child
                now = time.monotonic()
                if child.status == 0 and now - left_at.setdefault(child, now) > _LEFT_SECONDS:
                    log.warning("%s left the run; starting it again", child.name)
                    del left_at[child]
                    child.start()
            time.sleep(0.05)
        return None

    def _stop_reason(self) -> str:
        """Of a run that no restart would take further."""
        reason: str = (self._run_dir.read_summary() or {}).get("stop_reason", "")
        return "" if reason == "error" else reason

    def _conclude(self, failed: Child | None, learner: Child) -> None:
        run_dir, status, fate = self._run_dir, learner.process.poll(), failed and failed.fate
        if not failed and status and status > 0:
            failed, fate = learner, describe_exit(status)
        reason, report = self._stop_reason(), run_dir.latest_report()
        if report and (not reason or (failed and reason == "interrupted")):
            with contextlib.suppress(OSError):
                reason = "error" if failed else "interrupted"
                run_dir.write_summary({**report, "stop_reason": reason})
        if failed:
            path = run_dir.logs / f"{failed.name}.log"
            last_try = path.read_bytes()[self._log_starts.get(failed.name, 0) :]
            tail = "\n".join(last_try.decode(errors="replace").splitlines()[-_LOG_LINES:])
            raise RunError(f"{failed.name} {fate}. The end of {path}:\n{tail}")
