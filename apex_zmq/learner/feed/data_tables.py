"""The learner's own tables of `data.datasets`. No replay holds them, so none can lose them."""

import logging
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from apex_zmq.algorithms.base import Algorithm
from apex_zmq.data.loading import as_chunks, read_episodes
from apex_zmq.envs.building.make import is_built_here
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.rows import Columns
from apex_zmq.replay.prioritized import PrioritizedTable
from apex_zmq.seeds import Stream, generator

log = logging.getLogger(__name__)

_HELD_OUT_EVERY, _MOST_HELD_OUT_STEPS = 10, 20_000  # one episode in ten, from the second on


class DataTables(NamedTuple):
    trained: PrioritizedTable
    held_out: PrioritizedTable | None  # where no environment can score the policy


def load_tables(algorithm: Algorithm[Any], rank: int = 0) -> DataTables:
    config, spaces, layout = algorithm.config, algorithm.spaces, algorithm.layout
    held_out: list[Columns] = []

    def trained() -> Iterator[Columns]:
        room = (
            _MOST_HELD_OUT_STEPS
            if algorithm.is_offline() and not is_built_here(config.env.id)
            else 0
        )
        for number, rows in enumerate(read_episodes(config, spaces)):
            if room > 0 and number % _HELD_OUT_EVERY == 1:
                held_out.append(rows)
                room -= len(rows["flags"])
            else:
                yield rows

    def table_of(chunks: deque[Chunk]) -> PrioritizedTable:
        sizes = {"capacity": sum(chunk.steps for chunk in chunks), "recent_steps": None}
        rng = generator(config.seed, Stream.REPLAY, 3 + rank)
        table = PrioritizedTable(config.replay.model_copy(update=sizes), layout, rng, 128)
        while chunks:
            table.insert(chunks.popleft())
        return table

    table = table_of(deque(as_chunks(trained(), config, spaces, layout)))
    log.info("read %d steps to train on, and held %d episodes out", table.size, len(held_out))
    others = deque(as_chunks(held_out, config, spaces, layout))
    return DataTables(table, table_of(others) if others else None)
