"""The memory and CPU time of a real `bin/replay`: python -m benchmarks.replay [GAME...]"""

import itertools

import click

from benchmarks.stand_in import StandIn, per_cpu_second


def fills(game, capacity):
    """For each fill: bytes a step, and the inserts and the samples of one CPU second."""
    with StandIn({"env.id": f"ALE/{game}-v5", "replay.capacity": capacity}) as run:
        while True:
            inserts = per_cpu_second(run.replay, lambda: run.insert(max(capacity, 200_000)))
            with run.prefetcher() as prefetcher:
                samples = per_cpu_second(
                    run.replay, lambda prefetcher=prefetcher: run.take(prefetcher, 400)
                )
            yield (run.replay.memory_info().rss - run.empty_bytes) / capacity, inserts, samples


@click.command(help=__doc__)
@click.argument("games", nargs=-1)
@click.option("--capacity", default=1_000_000, show_default=True)
def main(games, capacity):
    for game in games or ("Pong", "MsPacman"):
        for held, inserts, samples in itertools.islice(fills(game, capacity), 3):
            print(
                f"{game}: {held:.0f} bytes a step; a CPU second takes in {inserts:,.0f} steps, "
                f"or serves {samples:,.0f} samples with their updates",
                flush=True,
            )


if __name__ == "__main__":
    main()
