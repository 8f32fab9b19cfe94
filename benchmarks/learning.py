"""Time from the start of `bin/train` to its end, for each seed of a config."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import click

BIN = Path(__file__).resolve().parent.parent / "bin"


@click.command(help=__doc__)
@click.argument("config")
@click.argument("seeds", type=int, nargs=-1, required=True)
@click.option("--set", "assignments", multiple=True, help="Passed on to bin/train.")
@click.option("--confirm", type=int, help="Episodes that bin/evaluate then plays.")
@click.option("--keep", type=Path, help="A folder for the run directories.")
@click.option("--init", is_flag=True, help="CONFIG is an environment's id, for bin/init.")
def main(config, seeds, assignments, confirm, keep, init):
    with tempfile.TemporaryDirectory() as scratch:
        source = f"{scratch}/config.yaml" if init else config
        if init:
            subprocess.run([BIN / "init", config, f"--output={source}"], check=True)
        for seed in seeds:
            run_dir = (keep or Path(scratch)) / f"{Path(config).stem}-{seed}"
            sets = [f"--set={assignment}" for assignment in (*assignments, f"seed={seed}")]
            began = time.monotonic()
            subprocess.run([BIN / "train", source, f"--run-dir={run_dir}", *sets], check=True)
            seconds = time.monotonic() - began
            summary = json.loads((run_dir / "summary.json").read_text())
            line = (
                f"{config} seed {seed}: {seconds:.0f} s, {summary['env_steps']:,} steps, "
                f"ended by {summary['stop_reason']}, evaluation {summary['eval_return']}"
            )
            if confirm:
                command = [BIN / "evaluate", run_dir, f"--episodes={confirm}", "--json"]
                line += f", confirmed {json.loads(subprocess.check_output(command))['mean']:.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
