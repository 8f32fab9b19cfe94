"""However the environments take turns, each step reaches one item, with its own window."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.experience.chunker import Chunker
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import Step, is_step
from apex_zmq.flows import FLOWS

windows = st.sampled_from(
    [
        ("prioritized", Window(2, 1, 3)),
        ("prioritized", Window(3, 4, 2, 2)),
        ("queue", Window(1, 3, 1, 3)),
    ]
)
turns = st.lists(st.tuples(st.sets(st.integers(0, 3), min_size=1), st.booleans()), max_size=80)


@given(windows, st.integers(1, 9), turns)
def test_every_step_is_in_one_item_among_its_own_neighbours(kind, chunk_length, turns):
    flow, window = kind
    chunker = Chunker(window, 4, chunk_length, looks_ahead=FLOWS[flow].sends_last_row_early)
    times, blocks = np.zeros(4, int), []
    for ready, cuts_short in turns:
        envs = np.array(sorted(ready))
        names = 1000 * envs + times[envs]
        chunker.observe(Step(names, names * 1.0, np.zeros(len(envs), np.uint8), envs, envs))
        blocks += [chunker.cut()] if chunker.is_full or cuts_short else []
        chunker.record(envs, {"action": -names})
        times[envs] += 1
    steps = []
    for block in [*filter(None, blocks), *chunker.finish()]:
        names = block["observation"]
        first, last = names.min(1, keepdims=True), names.max(1, keepdims=True)
        own = names[:, window.before, None] + np.arange(names.shape[1]) - window.before
        np.testing.assert_array_equal(names, own.clip(first, last))
        rows = slice(window.before, window.before + window.items_in(names.shape[1]) * window.stride)
        taken = is_step(block["flags"][:, rows])
        np.testing.assert_array_equal(block["action"][:, rows][taken], -names[:, rows][taken])
        steps += names[:, rows][taken].tolist()
    assert sorted(steps) == [1000 * env + t for env in range(4) for t in range(times[env] - 1)]
