import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq import algorithms
from apex_zmq.experience.chunks import Chunker
from apex_zmq.experience.layout import Layout, Window
from tests.pipeline import make_actor, plan_of, play, toy


@pytest.mark.parametrize("flow", ["prioritized", "queue"])
@given(st.integers(0, 4), st.integers(1, 5), st.integers(1, 5), st.lists(st.booleans(), min_size=1))
def test_each_step_is_in_one_item_wherever_chunks_are_cut(flow, before, stride, after, cuts):
    def row(t):
        return {"t": np.array([t]), "flags": np.zeros(1, np.uint8)}

    window = Window(before, stride, after, stride)
    chunker, blocks = Chunker(Layout(flow, window, {}, {}, None)), []
    for t, cut in enumerate([*cuts, False]):
        chunker.append(row(t))
        if cut and chunker.ready_rows:
            blocks.append(chunker.cut(row(t + 1)))
    chunker.finish()
    if chunker.ready_rows:
        blocks.append(chunker.cut({}))
    starts = []
    for block in blocks:
        for item in range(window.items_in(block["t"].shape[1])):
            rows = block["t"][0, item * stride :][: window.size]
            starts.append(rows[before])
            expected = np.arange(-before, stride + after) + rows[before]
            np.testing.assert_array_equal(rows, expected.clip(0, len(cuts)))
    assert starts == list(range(0, len(cuts), stride))
    assert sum(window.item_steps(block["flags"]).sum() for block in blocks) == len(cuts)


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
