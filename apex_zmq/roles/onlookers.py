"""What `actor --render` and `--verbose` add to an actor."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from apex_zmq.envs import pictures
from apex_zmq.envs.vector import Environments
from apex_zmq.experience.rows import FIRST, Step, is_step
from apex_zmq.reports.screens import Window
from apex_zmq.timers import Every

log = logging.getLogger(__name__)

Onlooker = Callable[[Step], None]


@dataclass(frozen=True)
class Onlooking:
    window: Window | None = None
    verbose: bool = False

    def onlookers(self, envs: Environments) -> list[Onlooker]:
        shown = [_showing(envs, self.window)] if self.window else []
        return shown + ([_telling(envs.count)] if self.verbose else [])


def _showing(envs: Environments, window: Window) -> Onlooker:
    """At most 30 pictures a second, so that the actor is hardly slowed."""
    pictures.expect_pictures(envs)
    due = Every(1 / 30)

    def show(step: Step) -> None:
        if window.is_open and due():
            window.show(pictures.rendered(envs, step))

    return show


def _telling(count: int) -> Onlooker:
    scores, lengths = np.zeros(count), np.zeros(count, int)

    def tell(step: Step) -> None:
        scores[:] += step.reward
        lengths[:] += (step.flags & FIRST) == 0
        for env in np.flatnonzero(~is_step(step.flags)):
            log.info(
                "episode in environment %d: return %g in %d steps", env, scores[env], lengths[env]
            )
            scores[env] = lengths[env] = 0

    return tell
