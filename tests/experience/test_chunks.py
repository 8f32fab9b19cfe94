import dataclasses

import numpy as np
import pytest

from apex_zmq import algorithms
from tests.pipeline import make_actor, play, resolve_config, toy


def test_a_chunk_that_does_not_fit_the_layout_is_named():
    resolved = resolve_config(toy("Noise"))
    layout, (chunk,) = algorithms.build(*resolved).layout, play(make_actor(resolved), 10)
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
