import dataclasses

import numpy as np
import pytest

from apex_zmq import algorithms
from tests.pipeline import make_actor, plan_of, play, toy


def test_a_chunk_that_does_not_fit_the_layout_is_named():
    plan = plan_of(toy("Noise"))
    layout, (chunk,) = algorithms.build(*plan).layout, play(make_actor(plan), 10)
    chunk.check(layout)
    wide = {**chunk.columns, "reward": chunk.columns["reward"].astype(np.float64)}
    for change, message in [
        ({"columns": wide}, "reward: float64"),
        ({"columns": {}}, "columns are"),
        ({"items": {name: array[:, 1:] for name, array in chunk.items.items()}}, "reward"),
        ({"frames": chunk.frames[1:]}, "do not add up"),
    ]:
        with pytest.raises(ValueError, match=message):
            dataclasses.replace(chunk, **change).check(layout)
