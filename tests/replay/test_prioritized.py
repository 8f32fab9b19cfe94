import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.config.schema import ReplaySettings
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Column, Layout, Window
from apex_zmq.replay.prioritized import PRIORITY_FLOOR, PrioritizedTable, importance_weights

LAYOUT = Layout(
    "prioritized",
    Window(1, 1, 1),
    {"flags": Column("uint8"), "id": Column("int64")},
    {"steps": Column("uint32"), "priority": Column("float32")},
    Column("int64", (1, 1, 1)),
)


def make_table(capacity, **settings):
    settings = ReplaySettings(**{"capacity": capacity, "alpha": 1, "beta": 1, **settings})
    return PrioritizedTable(settings, LAYOUT, np.random.default_rng(0), 32)


def chunk_of(priorities, first=0, steps=1):
    """Items are numbered from `first`, in a column and in their frames."""
    ids = first - 1 + np.arange(len(priorities) + 2)
    rows = {
        "id": ids[None],
        "flags": np.zeros((1, len(ids))),
        "observation": ids.reshape(1, -1, 1, 1, 1),
    }
    items = {"priority": np.array([priorities]), "steps": np.ones((1, len(priorities))) * steps}
    return Chunk.pack(rows, items, LAYOUT)


def shares(table, items, first=0):
    ids = np.concatenate([table.sample(50).columns["id"][:, 1] for _ in range(200)])
    return np.bincount(ids - first, minlength=items) / len(ids)


@pytest.mark.parametrize("capacity", [3, 4, 5, 16, 17, 1000, 1024])
def test_items_are_drawn_by_priority_at_any_capacity(capacity):
    table = make_table(capacity)
    table.insert(chunk_of([1, 1, 8]))
    assert shares(table, 3) == pytest.approx([0.1, 0.1, 0.8], abs=0.01)


def test_items_are_drawn_by_priority_after_the_table_has_wrapped():
    table = make_table(3)
    for first in range(0, 70, 7):
        table.insert(chunk_of([50] * 7, first))
    table.insert(chunk_of([1, 1, 8], 70))
    assert shares(table, 3, 70) == pytest.approx([0.1, 0.1, 0.8], abs=0.01)


@pytest.mark.parametrize("chunks", [1, 2, 20, 23, 24, 25, 57])
@pytest.mark.parametrize("recent", [20, 100])
def test_three_draws_in_four_are_of_the_recent_steps_wherever_the_ring_stands(recent, chunks):
    table = make_table(400, recent_steps=recent)
    for first in range(0, 20 * chunks, 20):
        table.insert(chunk_of([1] * 20, first))
    expected = np.full(table.size, 0.25 / table.size)
    expected[-recent:] += 0.75 / min(recent, table.size)
    drawn = shares(table, table.size, 20 * chunks - table.size)
    assert drawn.cumsum() == pytest.approx(expected.cumsum(), abs=0.01)


@pytest.mark.parametrize("recent", [390, 395, 399])
def test_recent_steps_near_the_capacity_favour_no_one_item(recent):
    table = make_table(400, recent_steps=recent)
    for first in range(0, 900, 30):
        table.insert(chunk_of([1] * 30, first))
        assert np.unique(table.sample(20).items["key"], return_counts=True)[1].max() <= 2


def test_recent_rows_that_hold_no_item_leave_the_draws_to_the_whole_table():
    table = make_table(100, recent_steps=1)
    for first in range(0, 300, 30):
        table.insert(chunk_of([1] * 30, first, steps=[1] * 27 + [0] * 3))
        assert np.unique(table.sample(20).items["key"], return_counts=True)[1].max() <= 2


def test_recent_steps_are_drawn_by_priority_and_keep_their_importance_weights():
    table = make_table(10, recent_steps=2)
    table.insert(chunk_of([3, 3]))
    table.insert(chunk_of([1, 3], 2))
    expected = np.array([3, 3, 1, 3]) / 10 * 0.25 + np.array([0, 0, 1, 3]) / 4 * 0.75
    assert shares(table, 4) == pytest.approx(expected, abs=0.01)
    sample = table.sample(50)
    assert (sample.items["drawn"] == np.array([3, 3, 1, 3])[sample.columns["id"][:, 1]]).all()


def test_alpha_tempers_priorities():
    table = make_table(10, alpha=0.5)
    table.insert(chunk_of([1, 9]))
    assert shares(table, 2) == pytest.approx([0.25, 0.75], abs=0.01)


@pytest.mark.parametrize(("beta", "rare", "usual"), [(1, 2.5, 0.625), (0.5, 1, 0.5), (0, 1, 1)])
def test_importance_weights(beta, rare, usual):
    table = make_table(10, beta=beta)
    table.insert(chunk_of([1, 4]))
    sample = table.sample(10)
    weights = importance_weights(sample.items["drawn"], beta)
    assert set(zip(sample.columns["id"][:, 1], weights, strict=True)) == {
        (0, rare),
        (1, usual),
    }


def test_a_priority_of_zero_stays_drawable():
    table = make_table(10)
    table.insert(chunk_of([0, 1]))
    table.update(table.sample(1).items["key"], np.array([3 * PRIORITY_FLOOR]))
    assert shares(table, 2) == pytest.approx([0.25, 0.75], abs=0.01)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, -np.inf])
def test_bad_priorities_are_refused_and_counted(bad):
    table = make_table(10)
    assert table.insert(chunk_of([1, bad, 3])) == 2
    table.update(table.sample(1).items["key"], np.array([bad]))
    assert (table.priorities_refused, table.steps_refused, table.size) == (2, 1, 2)
    assert shares(table, 3) == pytest.approx([0.25, 0, 0.75], abs=0.01)


@pytest.mark.parametrize("restarted", [False, True])
def test_an_update_for_an_item_that_is_gone_changes_nothing(restarted):
    table = make_table(4)
    table.insert(chunk_of([1] * 4))
    old_keys = table.sample(4).items["key"]
    table = make_table(4) if restarted else table
    for first in range(4, 40, 4):
        table.insert(chunk_of([1] * 4, first))
        table.update(old_keys, np.array([1e6, 0, 1e6, 0]))
        assert shares(table, 4, first) == pytest.approx([0.25] * 4, abs=0.01)


def test_an_update_does_not_revive_an_evicted_item_of_a_chunk_that_is_still_held():
    table = make_table(4)
    table.insert(chunk_of([1] * 4))
    keys = table.sample(4).items["key"]
    table.insert(chunk_of([1], 4))
    table.update(keys, np.ones(4))
    assert shares(table, 5)[0] == 0


@given(st.integers(1, 60), st.lists(st.integers(1, 30), min_size=1, max_size=20))
def test_it_holds_exactly_the_newest_steps_with_their_own_windows(capacity, lengths):
    table, total = make_table(capacity), 0
    for length in lengths:
        table.insert(chunk_of([1] * length, total))
        total += length
        assert table.size == min(total, capacity)
        rows = table.sample(table.size).windows(LAYOUT)
        expected = np.arange(total - table.size, total)[:, None] + [-1, 0, 1]
        np.testing.assert_array_equal(np.sort(rows["id"], axis=0), expected)
        np.testing.assert_array_equal(rows["observation"].reshape(-1, 3), rows["id"])
