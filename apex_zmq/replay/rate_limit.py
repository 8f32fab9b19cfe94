"""Flow control between actors and the learner."""

import math


class RateLimit:
    """Keeps the replay ratio: environment steps after the warm-up earn credit; samples spend it.

    The learner may go on while the credit is not negative, and the actors while it is below `slack`
    samples, which is positive. One of the two always holds, so there is no deadlock.
    """

    def __init__(self, samples_per_step: float | None, warmup_steps: int, slack: float) -> None:
        self._ratio = samples_per_step
        self._warmup_steps = max(1, warmup_steps)
        self.slack = max(1.0, slack)
        self._credit = 0.0
        self.steps = 0  # that the living shards have taken in; set it when one comes or goes

    def earn(self, steps: int) -> None:
        self.steps += steps
        self._credit += (self._ratio or 0) * min(steps, max(0, self.steps - self._warmup_steps))

    def spend(self, samples: int) -> None:
        self._credit -= samples if self._ratio else 0

    @property
    def credit(self) -> float:
        """Returns how many samples the learner may take."""
        return self._credit if self._ratio else math.inf

    @property
    def warm(self) -> bool:
        return self.steps >= self._warmup_steps

    @property
    def learner_may_go(self) -> bool:
        return self.warm and self._credit >= 0

    @property
    def room(self) -> float:
        """Returns how many steps the actors may add. They wait unless it is above 0."""
        if self._ratio is None:
            return math.inf
        unspent = (self.slack - self._credit) / self._ratio
        return unspent if self.warm else self._warmup_steps - self.steps + max(0, unspent)
