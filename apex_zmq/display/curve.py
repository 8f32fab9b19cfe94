"""A run's returns against its steps, in few enough points to send and to draw in a terminal."""

from collections.abc import Iterable
from typing import Any

import numpy as np

POINTS = 120

Point = tuple[int, float]

_BLOCKS = " ▁▂▃▄▅▆▇█"


class Curve:
    def __init__(self, reports: Iterable[dict[str, Any]] = ()) -> None:
        self.points: list[Point] = []
        for report in reports:
            self.add(report)

    def add(self, report: dict[str, Any]) -> None:
        """Adds a point. It replaces the newest point if that is too near to the one before."""
        if report["episode_return"] is None:
            return
        points, steps = self.points[-2 * POINTS :], report["env_steps"]
        if len(points) > 1 and points[-1][0] - points[-2][0] < steps / POINTS:
            points.pop()
        if len(points) >= 2 * POINTS - 1:
            points = points[::2]
        self.points = [*points, (steps, report["episode_return"])]


def draw(points: list[Point], width: int, height: int) -> tuple[list[str], float, float]:
    """Returns rows of block characters from the top down, and the lowest and highest return."""
    steps, returns = np.array(points, float).T
    low, high = returns.min(), returns.max()
    values = np.interp(np.linspace(steps[0], steps[-1], width), steps, returns)
    eighths = 1 + np.rint((values - low) / (high - low or 1) * (8 * height - 1)).astype(int)
    rows = ((eighths - 8 * row).clip(0, 8) for row in reversed(range(height)))
    return ["".join(_BLOCKS[level] for level in row) for row in rows], low, high
