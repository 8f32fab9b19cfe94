"""The step callbacks behind `actor --render` and `actor --verbose`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from apex_zmq.display.screens import Viewer
from apex_zmq.envs import pictures
from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.envs.stepping.episodes import EpisodeTracker
from apex_zmq.experience.rows import Step
from apex_zmq.system.timers import Every

log = logging.getLogger(__name__)

StepCallback = Callable[[Step], None]


@dataclass(frozen=True)
class StepCallbacks:
    viewer: Viewer | None = None
    verbose: bool = False

    def callbacks(self, envs: Environments) -> list[StepCallback]:
        shown = [_showing(envs, self.viewer)] if self.viewer else []
        return shown + ([_telling(envs)] if self.verbose else [])


def _showing(envs: Environments, viewer: Viewer) -> StepCallback:
    """Returns a callback that displays the first environment, at most 30 times a second."""
    pictures.expect_pictures(envs)
    due = Every(1 / 30)

    def show(step: Step) -> None:
        if viewer.is_open and (step.envs[:1] < envs.seats).any() and due():
            viewer.show(pictures.rendered(envs, step))

    return show


def _telling(envs: Environments) -> StepCallback:
    tracker = EpisodeTracker(envs.slots, len(envs.metrics))

    def tell(step: Step) -> None:
        tracker.end(envs.failed)
        if ended := tracker.add(step):
            for episode in zip(ended.envs, ended.returns, ended.lengths, strict=True):
                log.info("episode in environment %d: return %g in %d steps", *episode)

    return tell
