"""Describes what `train` and `learner` are asked for: a new run, or the resumption of one."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from apex_zmq import __version__
from apex_zmq.config.load import Source, load_config
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.imports import require
from apex_zmq.storage.provenance import record_start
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
                RunDirectory(self.run_dir).expect_no_run()
            return config
        if self.run_dir is None:
            raise ConfigError("--resume needs the --run-dir of the run")
        run_dir = RunDirectory(self.run_dir)
        run_dir.expect_idle()
        return load_config(self.source or {}, self.overrides, base=run_dir.config)

    def resolved(self, *, all_roles: bool = False, serial: bool = False) -> "ResolvedConfig":
        """Resolves the config, and raises for whatever would fail on this machine or the saved
        weights.
        """
        config = self.settings()
        if config.wandb.project:
            require("wandb", "wandb.project", "wandb")
        with collector_paused():
            from apex_zmq.launch.feasibility import expect_feasible
            from apex_zmq.learner.restore import expect_to_fit, find_starting_point
            from apex_zmq.resolve import resolve
            from apex_zmq.system.devices import pick_device

        resumed = RunDirectory(self.run_dir) if self.resume and self.run_dir is not None else None
        if start := find_starting_point(resumed, self.initial):
            # Weights fit only the guesses that were made for them.
            config = config.with_defaults(version=start.checkpoint.config.version)
        pick_device(config.learner.device)
        if all_roles:
            pick_device(config.actors.device, "actors.device")
        resolved = resolve(config)
        expect_feasible(resolved, all_roles=all_roles, serial=serial)
        if start:
            expect_to_fit(resolved, start)
        return resolved

    @contextmanager
    def directory(self, resolved: "ResolvedConfig") -> Iterator[RunDirectory]:
        """Holds the run directory, with the resolved config in it."""
        run_dir = RunDirectory.choose(self.run_dir, self.source)
        if not self.resume:
            with run_dir.create(resolved.config_text()):
                record_start(run_dir, __version__, is_resume=False)
                yield run_dir
            return
        earlier = run_dir.read_config()
        with run_dir.reopen(resolved.config_text()):
            record_start(run_dir, __version__, is_resume=True)
            for key, (before, now) in earlier.differences(run_dir.read_config()).items():
                log.info("%s was %s, and is now %s", key, before, now)
            yield run_dir
