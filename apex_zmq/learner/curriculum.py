"""Decides which keyword arguments the actors' environments have at each point of a run."""

import logging
from typing import Any

from apex_zmq.config.environment import CurriculumSettings
from apex_zmq.storage.curriculum import read_chosen
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.timers import Every

log = logging.getLogger(__name__)


class Curriculum:
    """Merges the config's stage for this step with the arguments that a callback has chosen.

    The callback's arguments take precedence. They are in the run directory, so a resume keeps them.
    """

    def __init__(self, settings: CurriculumSettings, run_dir: RunDirectory, env_steps: int) -> None:
        self.kwargs: dict[str, Any] = {}  # replaced whole, since other threads read it
        self._settings = settings
        self._run_dir = run_dir
        self._chosen = read_chosen(run_dir)
        self._read_due = Every(0.25)
        self.advance(env_steps)

    def advance(self, env_steps: int, *, read_now: bool = False) -> None:
        if self._read_due() or read_now:
            self._chosen = read_chosen(self._run_dir)
        if (kwargs := self._settings.kwargs_at(env_steps) | self._chosen) != self.kwargs:
            log.info("from step %d on, the environments are built with %s", env_steps, kwargs)
            self.kwargs = kwargs
