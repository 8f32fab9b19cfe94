"""Trains an algorithm on tiny tasks, and checks the edge cases that are easy to get wrong."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq import algorithms
from apex_zmq.acting.policy import Policy, load_checkpoint
from apex_zmq.config.load import load_config
from apex_zmq.errors import RunError
from apex_zmq.launch.run_request import RunRequest
from apex_zmq.launch.train import train
from apex_zmq.storage.checkpoint import Checkpoint

_QUICK = {
    "gamma": 0.5,
    "learning_rate": 3e-3,
    "unroll_length": 6,
    "initial_temperature": 0.01,
    "min_value": 0,
    "max_value": 3,
}
_QUICK_TARGET = {"target_every_updates": 10, "target_update_rate": 1}
_QUICK_SEQUENCES = {"burn_in": 2, "sequence_length": 6}


def check_algorithm(name: str, overrides: Mapping[str, Any] | None = None) -> list[str]:
    """Checks the algorithm `my_module:MyAlgorithm` in serial runs, which take seconds in all.

    It returns the names of the checks that applied, and raises AssertionError with every failure.
    `overrides` are config keys for all those runs.
    """
    runs = _Runs(name, overrides or {})
    checks: dict[str, Callable[[_Runs], str]] = {"learning": _learning, "time limits": _time_limits}
    checks |= {"masks": _masks} if not runs.is_continuous else {}
    checks |= {"memory": _memory} if runs.kind.can_recur else {}
    checks["capture"] = _capture
    if failures := [
        f"{title}: {fault}" for title, check in checks.items() if (fault := check(runs))
    ]:
        raise AssertionError("\n".join([f"{name} fails these checks:", *failures]))
    return [*checks]


class _Runs:
    def __init__(self, name: str, overrides: Mapping[str, Any]) -> None:
        self.kind = algorithms.find(name)
        self.is_continuous = "Discrete" not in self.kind.action_kinds
        self._name, self._overrides = name, overrides
        plain = load_config({"env.id": "", "algorithm.name": name}, overrides)
        self.is_recurrent = self.kind.apply_defaults(plain).network.recurrent

    def train(
        self, task: str, kwargs: dict[str, Any], settings: dict[str, Any]
    ) -> tuple[dict[str, Any], Checkpoint]:
        """Trains on one of the tiny tasks, and returns the summary and the last checkpoint."""
        replays, quick = self.kind.is_off_policy(), dict(_QUICK)
        quick |= _QUICK_TARGET if replays else {}
        quick |= _QUICK_SEQUENCES if settings.get("network.recurrent", self.is_recurrent) else {}
        keys = quick.keys() & self.kind.settings_class.model_fields.keys()
        config = {
            "env.id": f"apex_zmq.testing.tasks:{task}",
            "env.kwargs": {"continuous": self.is_continuous, **kwargs},
            "algorithm": {"name": self._name, **{key: quick[key] for key in keys}},
            "network.hidden": [32],
            **({"replay.warmup_steps": 300, "learner.batch_size": 32} if replays else {}),
            **settings,
        }
        with tempfile.TemporaryDirectory() as folder:
            request = RunRequest(config, folder, self._overrides)
            summary = train(request, serial=True, started=time.monotonic())
            return summary, load_checkpoint(Path(folder), "last")

    def solve(self, kwargs: dict[str, Any], **settings: Any) -> dict[str, Any]:
        stop = {"eval_return": 1, "env_steps": 40_000}
        evaluation = {"episodes": 32, "every_steps": 500}
        return self.train("Cue", kwargs, {"stop": stop, "evaluation": evaluation, **settings})[0]


def _learning(runs: _Runs) -> str:
    score = runs.solve({})["eval_return"]
    return "" if score == 1 else f"it scores {score}, not 1, where the observation shows the action"


def _time_limits(runs: _Runs) -> str:
    # An LSTM can tell a final observation from the others, and needs their like to judge it by.
    steps, settings = 6 if runs.is_recurrent else 1, {"stop.updates": 300, "evaluation.episodes": 0}
    for terminate, expected, ending in ((True, 1, "a termination"), (False, 2, "a time limit")):
        _, checkpoint = runs.train("Steady", {"terminate": terminate, "steps": steps}, settings)
        policy = Policy(checkpoint)
        for _ in range(steps - 1):
            policy.act([1], 1)
        if not abs((value := policy.value([1], 1)) - expected) < 0.25:
            return (
                f"with rewards of 1 and gamma 0.5, the value before {ending} is {value:.2f}, and "
                f"should be {expected}"
            )
    return ""


def _masks(runs: _Runs) -> str:
    try:
        summary = runs.solve({"masked": True})
    except RunError as error:
        return str(error)
    if summary["env_faults"]:
        return f"it took a masked action {summary['env_faults']} times"
    return "" if summary["eval_return"] == 1 else f"it scores {summary['eval_return']}, not 1"


def _memory(runs: _Runs) -> str:
    score = runs.solve({"delay": 2}, **{"network.recurrent": True})["eval_return"]
    return "" if score == 1 else f"it scores {score}, not 1, where a cue must be remembered"


def _capture(runs: _Runs) -> str:
    settings = {"stop.updates": 50, "evaluation.episodes": 0}
    eager, replayed = (
        runs.train("Cue", {}, {**settings, "learner.capture": capture})[1].arrays["network"]
        for capture in (False, True)
    )
    if all(np.allclose(eager[name], replayed[name], atol=1e-3) for name in eager):
        return ""
    return (
        "its weights differ with learner.capture on and off; take randomness from `rng`, and "
        "changing numbers from `context.schedule`"
    )
