"""The commands that deal with many runs: `sweep` and `report`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from apex_zmq.cli import options
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.imports import require

_metric = options.together(
    click.option(
        "--metric",
        help="What scores a run: return, length or info.NAME of its last evaluation, "
        "episode_return, or the env_steps or wall_seconds that it took.  [default: env_steps if "
        "all runs stop at one target, and else evaluation.metric]",
    ),
    click.option(
        "--minimize/--maximize",
        default=None,
        help="Which way the metric is better.  [default: as evaluation.minimize says]",
    ),
)
_JSON_VERSION = 1  # of what `sweep --json` prints


@click.command()
@click.argument("config")
@click.option("--output", type=Path, metavar="DIR", required=True, help="Where the runs go.")
@options.overrides
@click.option(
    "--seeds",
    type=click.IntRange(1, 10_000),
    default=1,
    show_default=True,
    help="For each setting.",
)
@click.option("--grid", metavar="KEY=[VALUE, ...]", multiple=True, help="Try every combination.")
@click.option("--search", type=Path, metavar="FILE", help="Let Optuna choose from this space.")
@click.option(
    "--trials", type=click.IntRange(1), help="Of the search, on all machines.  [default: 20]"
)
@click.option("--prune/--no-prune", default=True, help="End a search's hopeless trials early.")
@_metric
@click.option(
    "--jobs", type=click.IntRange(1), help="Runs at a time.  [default: as the cores allow]"
)
@click.option("--serial", is_flag=True, help="Each run is one process, on one core.")
@options.redis(help="Share the trials with other machines.")
@options.with_variable("--run", help="The sweep's name in Redis.  [default: that of --output]")
@options.as_json
def sweep(
    config: str,
    output: Path,
    overrides: dict[str, Any],
    seeds: int,
    grid: tuple[str, ...],
    search: Path | None,
    trials: int | None,
    prune: bool,
    metric: str | None,
    minimize: bool | None,
    jobs: int | None,
    serial: bool,
    url: str | None,
    run: str | None,
    as_json: bool,
) -> None:
    """Train with several seeds and settings, and write the best config.

    The same command goes on with a sweep that was stopped, or joins one that is running.
    """
    if grid and search:
        raise ConfigError("give --grid or --search, not both; a search can have lists of choices")
    if trials and not search:
        raise ConfigError("--trials is for --search; a grid runs each combination with --seeds")
    require("sweep", "sweep", "optuna")
    from rich.console import Console

    from apex_zmq.launch.control import expect_store
    from apex_zmq.monitoring.scores import read_metric
    from apex_zmq.sweep import program, results
    from apex_zmq.sweep.folder import SweepFolder
    from apex_zmq.sweep.plan import make_plan
    from apex_zmq.sweep.space import read_grid, read_search

    metric = read_metric(metric)
    space = read_search(search.expanduser()) if search else read_grid(grid)
    folder = SweepFolder(output)
    name = run or folder.path.resolve().name
    if url:
        expect_store(options.open_store(url, name, None))
    with redirect_stdout(sys.stderr):
        record = folder.read()
        plan = make_plan(
            config,
            overrides,
            space,
            searched=(trials or 20) if search else 0,
            seeds=seeds,
            metric=metric,
            minimize=minimize,
            serial=serial,
            saved=record.definition if record else None,
        )
    found = program.run_sweep(plan, folder, program.Options(url, name, jobs, serial, prune))
    best = results.find_best(plan, found)
    ended = results.have_all_ended(plan, found)
    if as_json:
        rows = [
            trial.model_dump(exclude={"params", "distributions", "progress"}) for trial in found
        ]
        result = {"metric": plan.metric.name, "minimize": plan.metric.minimize, "ended": ended}
        result["best"] = best and best._asdict()
        click.echo(json.dumps({"version": _JSON_VERSION, **result, "trials": rows}))
    else:
        Console().print(results.as_table(plan, found, {}))
    if best:
        kept = "" if folder.best.name == "best.yaml" else ", since best.yaml has been edited"
        click.echo(
            f"wrote {folder.best}{kept}: {results.describe_best(plan, found, best)}", err=True
        )
    if not ended:
        click.echo("the sweep is not finished; the same command goes on with it", err=True)
    elif not best:
        errors = [trial.error for trial in found if trial.error]
        raise RunError(": ".join(["no trial was completed", *errors[:1]]))


@click.command()
@click.argument("folders", nargs=-1, required=True)
@_metric
@click.option("--output", type=options.OUTPUT_FILE, help="Also write it as .html, .csv or .json.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.as_json
def report(
    folders: tuple[str, ...],
    metric: str | None,
    minimize: bool | None,
    output: Path | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Compare groups of runs that differ only in their seeds.

    FOLDERS are run directories, or folders that hold some, such as a sweep's.
    """
    if as_csv and as_json:
        raise ConfigError("give --csv or --json, not both")
    if output and output.suffix.lower() not in (".html", ".csv", ".json"):
        raise ConfigError(f"--output {output}: expected a name that ends in .html, .csv or .json")
    require("report", "report", "scipy", "matplotlib", "jinja2")
    from rich.console import Console

    from apex_zmq.monitoring.runs import find_runs
    from apex_zmq.monitoring.scores import read_metric
    from apex_zmq.storage.outputs import expect_replaceable, write_output

    metric = read_metric(metric)
    if output:
        expect_replaceable(output.expanduser(), "report")
    runs = find_runs(folders)
    from apex_zmq.report import tables
    from apex_zmq.report.comparison import compare

    comparison = compare(runs, metric, minimize)
    texts = {
        ".json": json.dumps(tables.as_data(comparison)) + "\n",
        ".csv": tables.as_csv(comparison),
    }
    if output:
        if output.suffix.lower() == ".html":
            from apex_zmq.report.page import as_page

            texts[".html"] = as_page(comparison)
        try:
            write_output(output.expanduser(), texts[output.suffix.lower()].encode(), "report")
        except OSError as error:
            raise ConfigError(f"cannot write {output}: {error.strerror}") from None
    if as_json or as_csv:
        click.echo(texts[".json" if as_json else ".csv"], nl=False)
    else:
        Console().print(tables.as_table(comparison))
    for note in comparison.notes:
        click.echo(note, err=True)
    if output:
        click.echo(f"wrote {output}", err=True)
