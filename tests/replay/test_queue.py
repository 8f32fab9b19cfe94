import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.layout import Column, Layout, Window
from apex_zmq.replay.queue import QueueTable

ITEMS = {"steps": Column("uint32"), "version": Column("int64")}
WINDOW = Window(before=1, trained=2, after=1, stride=2)
LAYOUT = Layout("queue", WINDOW, {"id": Column("int64")}, ITEMS, Column("int64", (1, 1, 1)))

inserts = st.tuples(st.just("insert"), st.integers(1, 3), st.integers(1, 3), st.integers(0, 2))
others = st.tuples(st.sampled_from(["sample", "drop"]), st.integers(1, 6))


def make_chunk(number, envs, count, rng):
    ids = 1000 * number + np.arange(envs * WINDOW.rows_for(count)).reshape(envs, -1)
    observation = ids[..., None, None, None]
    items = {
        "steps": rng.integers(3, size=(envs, count)),
        "version": np.sort(rng.integers(8, size=count))[None].repeat(envs, 0),
    }
    return Chunk.pack({"id": ids, "flags": ids, "observation": observation}, items, LAYOUT)


@given(st.lists(inserts | others, max_size=30))
def test_it_agrees_with_a_list(operations):
    table, plain, rng, taken_in = QueueTable(LAYOUT), [], np.random.default_rng(0), 0
    for number, (operation, size, *rest) in enumerate(operations):
        if operation == "insert":
            count, actor = rest
            chunk = make_chunk(number, size, count, rng)
            taken_in += table.insert(chunk, actor)
            plain += [
                (
                    chunk.columns["id"][e, 2 * k :][:4].tolist(),
                    steps,
                    chunk.items["version"][e, k],
                    actor,
                )
                for k in range(count)
                for e in range(size)
                if (steps := chunk.items["steps"][e, k])
            ]
        elif operation == "drop":
            table.drop_older_than(size)
            plain = [item for item in plain if item[2] >= size]
        elif size <= len(plain):
            sample = table.sample(size)
            found = sample.items | sample.windows(LAYOUT)
            names = ("id", "steps", "version", "actor")
            assert list(zip(*(found[name].tolist() for name in names), strict=True)) == plain[:size]
            np.testing.assert_array_equal(found["observation"].reshape(-1, 4), found["id"])
            del plain[:size]
        assert (len(table), table.size) == (len(plain), sum(item[1] for item in plain))
        assert table.items_of.keys() == {item[3] for item in plain}
        assert table.size + table.steps_served + table.steps_stale == taken_in
