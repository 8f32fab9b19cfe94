"""Settings that may change as a run goes on."""

import itertools
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationError, WrapValidator

from apex_zmq.config.section import Whole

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


# A number, or [env_steps, number] points with straight lines between them and level ends.
Schedule = Annotated[_Value | _Points, WrapValidator(_read)]


def value_at(schedule: Schedule, env_steps: int) -> float:
    if isinstance(schedule, tuple):
        steps, values = zip(*schedule, strict=True)
        return float(np.interp(env_steps, steps, values))
    return schedule


def is_always_zero(schedule: Schedule) -> bool:
    return not (any(value for _, value in schedule) if isinstance(schedule, tuple) else schedule)
