"""Reads all of a config's datasets, with a progress bar, and packs their episodes into chunks."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
from rich.console import Console
from rich.progress import track

from apex_zmq.config.schema import Config
from apex_zmq.data.dataset import Dataset, find_folder
from apex_zmq.envs.goals import GoalTask
from apex_zmq.experience.chunks import Chunk
from apex_zmq.experience.episodes import as_block, join
from apex_zmq.experience.hindsight import Hindsight
from apex_zmq.experience.layout import Layout
from apex_zmq.experience.rows import Columns
from apex_zmq.seeds import Stream, generator
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.system import watchdog
from apex_zmq.system.timers import Every

log = logging.getLogger(__name__)

_GROUP_BYTES = 4 << 20  # of the episodes that are packed together
_SEGMENT_ROWS = 128
_LINE_SECONDS = 10.0  # between the lines that replace the bar where there is no terminal


def with_absolute_folders(config: Config) -> Config:
    """Names each dataset by its absolute folder, so that a resume finds it from anywhere."""
    if not config.data.datasets:
        return config
    folders = tuple(str(find_folder(name)) for name in config.data.datasets)
    return config.model_copy(update={"data": config.data.model_copy(update={"datasets": folders})})


def read_episodes(config: Config, spaces: Spaces) -> Iterator[Columns]:
    console, line_due = Console(stderr=True), Every(_LINE_SECONDS, wait_first=True)
    for dataset in [Dataset(name) for name in config.data.datasets]:
        episodes, is_hidden = dataset.read(config.env, spaces), not console.is_terminal
        bar = track(
            episodes,
            "reading",
            dataset.episodes,
            console=console,
            transient=True,
            disable=is_hidden,
        )
        for number, rows in enumerate(bar):
            watchdog.beat()
            if is_hidden and line_due():
                log.info("read %d of the %d episodes of %s", number, dataset.episodes, dataset.name)
            yield rows


def expect_sound(config: Config, spaces: Spaces) -> None:
    """Reads every episode, so that a bad one is refused before anything starts."""
    goals = (
        GoalTask(config.env, spaces) if config.replay.hindsight and config.data.datasets else None
    )
    for rows in read_episodes(config, spaces):
        if goals:
            goals.watch(rows)


def as_chunks(
    episodes: Iterable[Columns], config: Config, spaces: Spaces, layout: Layout
) -> Iterator[Chunk]:
    """Packs episodes as an actor would, with any hindsight. Every priority starts at 1."""
    window, hindsight = layout.window, None
    if share := config.replay.hindsight:
        rng = generator(config.seed, Stream.HINDSIGHT)
        hindsight = Hindsight(GoalTask(config.env, spaces), window, share, rng)
    for group in _grouped(episodes):
        yield _pack(as_block(join(group), window, -(-_SEGMENT_ROWS // window.stride)), layout)
        if hindsight and (copies := hindsight.copies(group)):
            yield _pack(copies, layout)


def _grouped(episodes: Iterable[Columns]) -> Iterator[list[Columns]]:
    group, size = [], 0
    for rows in episodes:
        group.append(rows)
        if (size := size + sum(column.nbytes for column in rows.values())) >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield from [group] if group else []


def _pack(rows: Columns, layout: Layout) -> Chunk:
    """Gives zeros for what only an actor knows, such as a recurrent state."""
    steps = layout.window.item_steps(rows["flags"])
    grids = ((rows["flags"].shape, layout.columns), (steps.shape, layout.items))
    columns, items = (
        {name: np.zeros((*grid, *shape), dtype) for name, (dtype, shape) in wanted.items()}
        for grid, wanted in grids
    )
    items |= {"steps": steps, "priority": np.ones(steps.shape)}
    return Chunk.pack(columns | rows, items, layout)
