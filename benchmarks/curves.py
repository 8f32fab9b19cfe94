"""Draws the returns of run directories against time. Each argument is LABEL=RUN_DIR."""

import json
from pathlib import Path

import click
from matplotlib.figure import Figure


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, required=True)
@click.option("--output", type=Path, required=True)
def main(runs, output):
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for run in runs:
        label, _, folder = run.partition("=")
        lines = list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))
        minutes = [line["wall_seconds"] / 60 for line in lines]
        scores = [line["eval_return"] for line in lines]
        fresh = [i for i in range(1, len(lines)) if scores[i] != scores[i - 1]]
        (curve,) = axes.plot([minutes[i] for i in fresh], [scores[i] for i in fresh], "o-", ms=3)
        curve.set_label(label)
        training = [line["episode_return"] for line in lines]
        axes.plot(minutes, training, ":", color=curve.get_color())
    axes.set(xlabel="minutes from the command's start", ylabel="return", xlim=0)
    axes.set_title("Greedy evaluation; dotted, the latest 100 training episodes", size=10)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(output, dpi=100)


if __name__ == "__main__":
    main()
