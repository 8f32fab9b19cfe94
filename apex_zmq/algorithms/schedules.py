"""Settings that may change as a run goes on."""

import itertools
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, ValidationError, WrapValidator
from torch import Tensor

from apex_zmq.config.section import Section, Whole

_Value = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Points = Annotated[tuple[tuple[Whole, _Value], ...], Field(min_length=1)]


def _read(value: Any, validate: Any) -> Any:
    try:
        schedule = validate(value)
    except ValidationError:
        raise ValueError(
            "expected a finite number of 0 or more, or [env_steps, number] pairs such as "
            f"[[0, 1e-3], [1e6, 0]], not {value!r}"
        ) from None
    if isinstance(schedule, tuple) and any(a[0] >= b[0] for a, b in itertools.pairwise(schedule)):
        raise ValueError(f"the steps of a schedule must rise, and those of {value!r} do not")
    return schedule


_READER = WrapValidator(_read)
# A number, or [env_steps, number] points with straight lines between them and level ends.
Schedule = Annotated[_Value | _Points, _READER]


def value_at(schedule: Schedule, env_steps: int) -> float:
    if isinstance(schedule, tuple):
        steps, values = zip(*schedule, strict=True)
        return float(np.interp(env_steps, steps, values))
    return schedule


def highest(schedule: Schedule) -> float:
    return max(value for _, value in schedule) if isinstance(schedule, tuple) else schedule


def is_always_zero(schedule: Schedule) -> bool:
    return highest(schedule) == 0


class ScheduleValues(dict[str, Tensor]):
    """The present value of each scheduled setting, as a tensor that is updated in place."""

    def __init__(self, settings: Section, device: torch.device) -> None:
        fields = type(settings).model_fields
        names = [name for name, field in fields.items() if _READER in field.metadata]
        schedules = {name: getattr(settings, name) for name in names}
        for name, schedule in schedules.items():
            self[name] = torch.full((), value_at(schedule, 0), dtype=torch.float32, device=device)
        self._changing = {k: points for k, points in schedules.items() if isinstance(points, tuple)}
        self.env_steps = 0

    def advance_to(self, env_steps: int) -> None:
        if env_steps != self.env_steps:
            self.env_steps = env_steps
            for name, points in self._changing.items():
                self[name].fill_(value_at(points, env_steps))


def decayed(final: np.ndarray, env_steps: int, decay_steps: int) -> np.ndarray:
    """Returns values that fall from 1 to `final` in a straight line over `decay_steps`."""
    return final if env_steps >= decay_steps else 1 + (final - 1) * (env_steps / decay_steps)
