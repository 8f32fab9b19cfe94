"""A run through `bin/learner`, `bin/replay`, `bin/actor` and `bin/evaluator`, as users start it.

python -m benchmarks.programs CONFIG SEED...
"""

import contextlib
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click

from apex_zmq.monitoring.evaluations import read_evaluations
from apex_zmq.storage.run_dir import RunDirectory
from tests.processes import RedisServer, Shell, read_metrics


class Result(NamedTuple):
    seconds: float  # from the commands' start to the learner's exit
    summary: dict
    metrics: list
    evaluations: list
    choices: list  # what the programs said that they chose

    def rate(self, field):
        """Returns a count's growth a second, over the last three quarters of the training."""
        lines = [line for line in self.metrics if line["updates"]]
        first, last = lines[len(lines) // 4], lines[-1]
        return (last[field] - first[field]) / (last["wall_seconds"] - first["wall_seconds"])


def run_programs(config, *assignments):
    """They meet in a Redis on loopback, or without that program in a folder."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = (folder / "store").as_uri()
        if shutil.which("redis-server"):
            url = stack.enter_context(contextlib.closing(RedisServer(folder).start())).url
        shell, began = stack.enter_context(contextlib.closing(Shell(folder))), time.monotonic()
        sets = [f"--set={assignment}" for assignment in assignments]
        commands = [("learner", config, "--run-dir=run", *sets), ("replay",), ("actor",)]
        commands.append(("evaluator",))
        started = [shell(*each, env={"APEX_REDIS": url}, fresh=True) for each in commands]
        started[0].expect(0, seconds=3_600)
        seconds, run_dir = time.monotonic() - began, RunDirectory(folder / "run")
        said = [line for each in started for line in each.stderr.splitlines()]
        return Result(
            seconds,
            json.loads(run_dir.summary.read_text()),
            read_metrics(run_dir.path),
            read_evaluations(run_dir),
            [*dict.fromkeys(line.partition(" chose ")[2] for line in said if " chose " in line)],
        )


@click.command(help=__doc__)
@click.argument("config")
@click.argument("seeds", type=int, nargs=-1, required=True)
@click.option("--set", "assignments", multiple=True, help="Passed on to bin/learner.")
def main(config, seeds, assignments):
    for seed in seeds:
        run = run_programs(config, *assignments, f"seed={seed}")
        curve = " ".join(f"{x['env_steps'] // 1000}k:{x['mean']:.0f}" for x in run.evaluations)
        print(
            f"{config} seed {seed}: {run.seconds:.0f} s, {run.summary['env_steps']:,} steps, ended "
            f"by {run.summary['stop_reason']}; evaluations: {curve}",
            flush=True,
        )


if __name__ == "__main__":
    main()
