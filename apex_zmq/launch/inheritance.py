"""What `train` hands down to its roles: the plan, and a script's or a notebook's definitions."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from apex_zmq.launch.family import Family, Files

if TYPE_CHECKING:
    from apex_zmq.resolve import Plan

_DEFINITIONS = "APEX_INHERITANCE"
_PLAN = "APEX_PLAN"


def bequeath(plan: "Plan", family: Family) -> Files:
    """Returns the files that a role needs."""
    from apex_zmq.envs import definitions

    defined = definitions.dump(plan.config.env.id, plan.config.own_names)
    return {
        _DEFINITIONS: family.memory_file(defined),
        _PLAN: family.memory_file(json.dumps(plan.as_data()).encode()),
    }


def inherit() -> None:
    """Takes the parent's definitions, if there is a parent."""
    if path := os.environ.pop(_DEFINITIONS, None):
        from apex_zmq.envs import definitions

        definitions.load(Path(path).read_bytes())


def inherited_plan() -> "Plan":
    from apex_zmq.resolve import Plan

    return Plan.of(json.loads(Path(os.environ[_PLAN]).read_bytes()))
