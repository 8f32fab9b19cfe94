"""The arguments of the `train` and `learner` commands, which ask for a new run or a resume."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apex_zmq import __version__
from apex_zmq.config.flat import flatten
from apex_zmq.config.load import Source, load_config
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.imports import require
from apex_zmq.storage.authorship import expect_no_run, expect_resumable
from apex_zmq.storage.provenance import latest_choices, record_start
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.memory import collector_paused

if TYPE_CHECKING:
    from apex_zmq.resolve import ResolvedConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunRequest:
    source: Source | None
    run_dir: str | os.PathLike[str] | None
    overrides: Mapping[str, Any] | None
    resume: bool = False
    init_from: str | os.PathLike[str] | None = None

    @property
    def initial(self) -> Path | None:
        return None if self.init_from is None else Path(self.init_from).expanduser().absolute()

    def settings(self) -> Config:
        """Loads the config. That needs no slow import, and finds most mistakes."""
        if self.initial and not self.initial.exists():
            raise ConfigError(f"--init-from {self.initial}: no such run or checkpoint")
        if not self.resume:
            if self.source is None:
                raise ConfigError("give a CONFIG, or --run-dir DIR --resume")
            config = load_config(self.source, self.overrides)
            if self.run_dir is not None:
                expect_no_run(RunDirectory(self.run_dir))
            return config
        if self.run_dir is None:
            raise ConfigError("--resume needs the --run-dir of the run")
        run_dir = RunDirectory(self.run_dir)
        expect_resumable(run_dir)
        return load_config(
            self.source or {}, self.overrides, run_dir.config, latest_choices(run_dir)
        )

    def resolved(self, *, all_roles: bool = False, serial: bool = False) -> "ResolvedConfig":
        """Fills in the config's defaults, and checks it against the machine and saved weights."""
        config = self.settings()
        if config.wandb.project:
            require("wandb", "wandb.project", "wandb")
        with collector_paused():
            from apex_zmq.data.loading import expect_sound, with_absolute_folders
            from apex_zmq.fitting.choices import fit_learner, fit_run
            from apex_zmq.fitting.hardware import Hardware
            from apex_zmq.launch.feasibility import expect_feasible
            from apex_zmq.learner.restore import expect_to_fit, find_starting_point, inherit
            from apex_zmq.monitoring.pitfalls import find_pitfalls
            from apex_zmq.resolve import resolve
            from apex_zmq.system.devices import pick_device

        resumed = RunDirectory(self.run_dir) if self.resume and self.run_dir is not None else None
        start = find_starting_point(resumed, self.initial)
        if start and not start.is_own:
            config = inherit(config, start.checkpoint.config, flatten(self.overrides or {}))
        config = with_absolute_folders(config)
        pick_device(config.learner.device)
        if all_roles:
            pick_device(config.actors.device, "actors.device")
        resolved, hardware = resolve(config), Hardware.here()
        if all_roles:
            resolved = fit_run(resolved, hardware, serial=serial)
        else:
            resolved = fit_learner(resolved, hardware)
        expect_feasible(resolved, all_roles=all_roles, serial=serial)
        if start:
            expect_to_fit(resolved, start)
        expect_sound(*resolved)
        for warning in find_pitfalls(resolved):
            log.warning("%s", warning)
        return resolved

    def starting(self) -> AbstractContextManager[None]:
        """Marks a resumed run as starting, so that `stop` reaches it during the slow imports."""
        return RunDirectory(self.run_dir or "").starting() if self.resume else nullcontext()

    @contextmanager
    def directory(self, resolved: "ResolvedConfig") -> Iterator[RunDirectory]:
        """Creates or reopens the run directory, writes the config into it, and keeps it locked."""
        from apex_zmq.fitting.choices import say_choices
        from apex_zmq.monitoring.resume_losses import say_lost_updates

        run_dir = RunDirectory.choose(self.run_dir, self.source)
        say_choices(resolved)
        if not self.resume:
            with run_dir.create(resolved.config_text()):
                record_start(run_dir, __version__, resolved.chosen, is_resume=False)
                yield run_dir
            return
        earlier = run_dir.read_config()
        with run_dir.reopen(resolved.config_text()):
            record_start(run_dir, __version__, resolved.chosen, is_resume=True)
            for key, (before, now) in earlier.differences(run_dir.read_config()).items():
                log.info("%s was %s, and is now %s", key, before, now)
            say_lost_updates(run_dir)
            yield run_dir
