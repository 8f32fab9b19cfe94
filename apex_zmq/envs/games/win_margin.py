"""Reads win and loss rates against fixed opponents (all but the policy's own past versions)."""

from collections.abc import Mapping
from typing import Any

from apex_zmq.config.evaluation import POOL


def fixed_opponents_in(info: Mapping[str, Any]) -> list[str]:
    """Returns the fixed opponents that have a win and a loss rate in an evaluation's metrics."""
    names = (key.removeprefix("win_rate/") for key in info if key.startswith("win_rate/"))
    return [name for name in names if name != POOL and f"loss_rate/{name}" in info]


def win_margin(info: Mapping[str, Any]) -> Any:
    """Returns the win rate less the loss rate, averaged over the fixed opponents, or None.

    The values of `info` are numbers, or arrays with one for each episode.
    """
    names = fixed_opponents_in(info)
    margins = [info[f"win_rate/{name}"] - info[f"loss_rate/{name}"] for name in names]
    return sum(margins) / len(margins) if margins else None
