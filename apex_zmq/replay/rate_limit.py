"""Flow control between actors and the learner."""


class RateLimit:
    """Steps beyond the warm-up earn credit, and samples spend it.

    The learner may go on while the credit is not negative, and the actors while it is below a
    positive slack. One of the two always holds, so there is no deadlock whatever the sizes.
    """

    def __init__(self, samples_per_step: float | None, warmup_steps: int, slack: float) -> None:
        """`slack` is the credit, in samples, by which the actors may run ahead."""
        self._ratio = samples_per_step
        self._warmup_steps = max(1, warmup_steps)
        self._slack = max(1.0, slack)
        self.steps = 0
        self.samples = 0

    @property
    def warm(self) -> bool:
        return self.steps >= self._warmup_steps

    @property
    def learner_may_go(self) -> bool:
        return self.warm and self._credit >= 0

    @property
    def actors_may_go(self) -> bool:
        return self._credit < self._slack

    @property
    def _credit(self) -> float:
        if self._ratio is None:
            return 0.0
        return self._ratio * (self.steps - self._warmup_steps) - self.samples
