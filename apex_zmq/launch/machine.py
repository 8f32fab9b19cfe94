"""Runs the roles (actors, replay, learner, evaluator) as supervised processes on one machine."""

import contextlib
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from apex_zmq.config.schema import Config
from apex_zmq.config.variables import ALLOWED, allowed_variables, variables_in
from apex_zmq.errors import RunError, describe_exit
from apex_zmq.launch import role_inputs
from apex_zmq.launch.private_store import private_store
from apex_zmq.processes.fork_server import ForkServer
from apex_zmq.processes.process_group import Files, Process, ProcessGroup, terminate
from apex_zmq.processes.supervised_process import SAVE_SECONDS, SupervisedProcess
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system import watchdog
from apex_zmq.system.signals import PATIENCE_SECONDS, Interrupt

if TYPE_CHECKING:
    from apex_zmq.resolve import ResolvedConfig
    from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_EXIT_SECONDS = 1.5
_LOG_LINES = 80
_RUN = "default"


class Machine:
    """Starts and supervises the roles.

    Enter it early, so that its fork server imports torch while the caller checks the config.
    """

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._process_group = stack.enter_context(ProcessGroup())
            self._fork_server = stack.enter_context(ForkServer(self._process_group))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def train(
        self,
        resolved: "ResolvedConfig",
        run_dir: RunDirectory,
        for_learner: list[str],
        interrupt: Interrupt,
        on_turn: Callable[[], None],
    ) -> None:
        """Runs the roles until the run ends. `for_learner` are further arguments of the learner."""
        self._run_dir, self._interrupt = run_dir, interrupt
        self._log_starts: dict[str, int] = {}  # where each child's latest start begins in its log
        self._updates_seen = 0
        from apex_zmq.monitoring.resume_losses import ReplayLoss
        from apex_zmq.transport.store_client import StoreClient

        self._replay_loss = ReplayLoss(resolved.config, run_dir)
        try:
            self._inherited = role_inputs.pass_on(resolved, self._process_group)
            self._url, self._redis = self._stack.enter_context(
                private_store(self._process_group, run_dir)
            )
            self._store = StoreClient(self._url, _RUN)
            self._start_roles(resolved, for_learner)
            failed = self._watch(resolved.config, on_turn)
            with watchdog.saving():
                self._end_roles(resolved.config)
            self._say_replay_loss()
            self._conclude(failed)
        finally:
            self._stack.close()
            run_dir.remove_store()

    def _start_roles(self, resolved: "ResolvedConfig", for_learner: list[str]) -> None:
        config, is_online = resolved.config, not resolved.is_offline
        imports = [f"--allow-import={module}" for module in config.modules]
        allowed = allowed_variables() | variables_in(config.model_dump(mode="json"))
        self._variables = {"APEX_REDIS": self._url, "APEX_RUN": _RUN, ALLOWED: ",".join(allowed)}
        here = f"--run-dir={self._run_dir.path}"
        names = ["replay", *(f"replay-{i}" for i in range(1, config.replay.count))] * is_online
        self._replays = [self._child(name, ["replay", here]) for name in names]
        self._learner = self._child("learner", ["learner", here, *for_learner])
        names = [f"actor-process-{i}" for i in range(config.actors.count * is_online)]
        self._others = [*self._replays, *(self._child(name, ["actor", *imports]) for name in names)]
        if config.evaluation.episodes and not config.has_clients:
            self._others.append(self._child("evaluator", ["evaluator", *imports]))

    def _child(self, name: str, arguments: list[str]) -> SupervisedProcess:
        def start(files: Files) -> Process:
            variables, output = self._variables, self._log_path(name)
            self._log_starts[name] = output.stat().st_size if output.exists() else 0
            if arguments[0] == "replay":  # it needs neither torch nor the user's code
                return self._process_group.start_command(arguments, variables, output, files=files)
            return self._fork_server.start_command(
                arguments, variables, output, files | self._inherited
            )

        return SupervisedProcess(name, start, self._process_group, may_leave=name == "learner")

    def _watch(self, config: Config, on_turn: Callable[[], None]) -> SupervisedProcess | None:
        """Supervises the roles until the run ends. Returns a role that keeps failing, if any."""
        learner = self._learner
        while not self._interrupt.requested and not self._stop_reason() and learner.status is None:
            learner.supervise(config.restart)
            if failed := self._supervise_redis(config) or self._supervise_others(config):
                return failed
            self._say_replay_loss()
            on_turn()
            time.sleep(0.05)
        return learner if learner.status else None

    def _say_replay_loss(self) -> None:
        """Warns on the terminal if a resumed run has lost the experience in its replay."""
        if self._replay_loss.is_pending:
            self._replay_loss.record_statuses(self._store.statuses())

    def _supervise_redis(self, config: Config) -> SupervisedProcess | None:
        """Restarts Redis if it has exited. Returns its process if it keeps failing.

        Redis sends no heartbeats, so it never counts as hung, and it counts as working whenever the
        learner makes an update.
        """
        if not (redis := self._redis):
            return None
        updates = self._learner.watchdog.progress
        redis.watchdog.beats += 1
        redis.watchdog.progress += updates > self._updates_seen
        self._updates_seen = updates
        redis.supervise(config.restart)
        return redis if redis.status else None

    def _supervise_others(self, config: Config) -> SupervisedProcess | None:
        """Restarts the replay, actors and evaluator as needed. Returns a role that keeps failing.

        No role is restarted while the learner finishes a run that has ended.
        """
        exited = []
        for child in self._others:
            if child.process.poll() is None:
                child.kill_if_hung(config.restart)
            else:
                exited.append(child)
        if exited and not _is_ending(self._store):
            for child in exited:
                child.supervise(config.restart)
                if child.status and not self._go_on_without(child, config):
                    return child
        return None

    def _go_on_without(self, child: SupervisedProcess, config: Config) -> bool:
        """Drops an evaluator that keeps failing, unless the run could then never end."""
        if child.name != "evaluator" or config.stop.needs_evaluation:
            return False
        self._others.remove(child)
        exception = self._log_tail(child)[-1:] if child.process.poll() == 1 else []
        cause = child.message or "".join(exception)
        log.warning(
            "training goes on without evaluation, since the evaluator %s%s (see %s)",
            child.fate,
            cause and f": {cause}",
            self._log_path(child.name),
        )
        return True

    def _end_roles(self, config: Config) -> None:
        """Ends the learner first, because it tells the others and counts their last steps."""
        if not self._stop_reason():  # a signal would hide the status of a learner that is exiting
            self._learner.process.send_signal(signal.SIGTERM)
        self._wait_to_save([self._learner], SAVE_SECONDS)
        terminate([child.process for child in self._others], _EXIT_SECONDS)
        if config.checkpoint.replay is not False:
            self._wait_to_save(self._replays, PATIENCE_SECONDS)

    def _wait_to_save(self, children: list[SupervisedProcess], silent_seconds: float) -> None:
        """Waits for the roles to save and exit.

        A role is killed after `silent_seconds` without a sign of life, or sooner after a second
        Ctrl-C.
        """
        deadline = time.monotonic() + SAVE_SECONDS
        while time.monotonic() < deadline:
            if not (children := [child for child in children if child.process.poll() is None]):
                return
            for child in children:
                is_urgent = self._interrupt.insisted
                child.kill_if_silent(PATIENCE_SECONDS if is_urgent else silent_seconds)
            time.sleep(0.02)

    def _stop_reason(self) -> str:
        """Returns why the run has ended, or "" if a restart of the learner could go on with it."""
        reason = self._run_dir.stop_reason()
        return "" if reason == "error" else reason

    def _conclude(self, failed: SupervisedProcess | None) -> None:
        """Writes the summary if the learner could not, and raises RunError if a role failed."""
        run_dir, learner = self._run_dir, self._learner
        fate = failed and failed.fate
        status = learner.watchdog.failure_status or learner.process.poll() or 0
        reason, report = self._stop_reason(), run_dir.latest_report()
        # SIGTERM kills only a learner that has not begun.
        died_unsaved = status < 0 and status != -signal.SIGTERM and not reason
        if not failed and (status > 0 or died_unsaved):
            failed, fate = learner, describe_exit(status)
        if report and (not reason or (failed and reason == "interrupted")):
            with contextlib.suppress(OSError):
                reason = "error" if failed else "interrupted"
                run_dir.write_summary({**report, "stop_reason": reason})
        if failed:
            path = self._log_path(failed.name)
            if failed.message:
                raise RunError(f"{failed.name} {fate}: {failed.message}\nIts log is {path}")
            tail = "\n".join(self._log_tail(failed))
            raise RunError(f"{failed.name} {fate}. The end of {path}:\n{tail}")

    def _log_path(self, name: str) -> Path:
        return self._run_dir.logs / f"{name}.log"

    def _log_tail(self, child: SupervisedProcess) -> list[str]:
        with contextlib.suppress(OSError), self._log_path(child.name).open("rb") as file:
            file.seek(self._log_starts.get(child.name, 0))
            return file.read().decode(errors="replace").splitlines()[-_LOG_LINES:]
        return []


def _is_ending(store: "StoreClient") -> bool:
    """Returns whether the learner has told the other roles to end, and has no successor."""
    from apex_zmq.transport.records import LearnerHeartbeat, Stop

    stop, beat = store.read(Stop), store.read(LearnerHeartbeat)
    return stop is not None and (beat is None or beat.run_id == stop.run_id)
