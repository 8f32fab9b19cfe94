"""The commands that deal with many runs: `sweep` and `report`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from apex_zmq.cli import options
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.imports import require

_metric = click.option(
    "--metric",
    help="What scores a run: return, length or info.NAME of its last evaluation, episode_return, "
    "or the env_steps or wall_seconds that it took.  [default: evaluation.metric]",
)


@click.command()
@click.argument("config")
@click.option("--output", type=Path, metavar="DIR", required=True, help="Where the runs go.")
@options.assignments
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
@click.option(
    "--redis",
    "url",
    metavar="URL",
    envvar="APEX_REDIS",
    show_envvar=True,
    help="Share the trials with other machines.",
)
@click.option(
    "--run",
    "name",
    envvar="APEX_RUN",
    show_envvar=True,
    help="The sweep's name in Redis.  [default: that of --output]",
)
@options.as_json
def sweep(
    config: str,
    output: Path,
    assignments: tuple[str, ...],
    seeds: int,
    grid: tuple[str, ...],
    search: Path | None,
    trials: int | None,
    prune: bool,
    metric: str | None,
    jobs: int | None,
    serial: bool,
    url: str | None,
    name: str | None,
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

    from apex_zmq.config.flat import as_assignments
    from apex_zmq.config.load import parse_assignments
    from apex_zmq.monitoring.scores import read_metric
    from apex_zmq.sweep import program, results
    from apex_zmq.sweep.folder import VERSION, SweepFolder
    from apex_zmq.sweep.plan import make_plan
    from apex_zmq.sweep.space import read_grid, read_search

    metric = read_metric(metric)
    space = read_search(search.expanduser()) if search else read_grid(grid)
    folder, overrides = SweepFolder(output), parse_assignments(assignments)
    name = name or folder.path.resolve().name
    if url:
        program.expect_redis(url, name)
    with redirect_stdout(sys.stderr):
        searched = (trials or 20) if search else 0
        plan = make_plan(
            config, overrides, space, searched=searched, seeds=seeds, metric=metric, serial=serial
        )
    found = program.run_sweep(plan, folder, program.Options(url, name, jobs, serial, prune))
    best = results.find_best(plan, found)
    ended = sum(trial.state != "unfinished" for trial in found[: plan.trials]) == plan.trials
    if as_json:
        rows = [
            trial.model_dump(exclude={"params", "distributions", "progress"}) for trial in found
        ]
        result = {"metric": plan.metric, "ended": ended, "best": best and best._asdict()}
        click.echo(json.dumps({"version": VERSION, **result, "trials": rows}))
    else:
        Console().print(results.as_table(plan, found, {}))
    if best:
        settings = as_assignments(best.settings) or "the config"
        click.echo(
            f"wrote {folder.best}: {settings}, with {plan.metric} {best.score:.4g}", err=True
        )
    if not ended:
        click.echo("the sweep is not finished; the same command goes on with it", err=True)
    elif not best:
        errors = [trial.error for trial in found if trial.error]
        raise RunError(": ".join(["no trial was completed", *errors[:1]]))


@click.command()
@click.argument("folders", nargs=-1, required=True)
@_metric
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write it as .html, .csv or .json.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.as_json
def report(
    folders: tuple[str, ...], metric: str | None, output: Path | None, as_csv: bool, as_json: bool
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

    from apex_zmq.monitoring.scores import read_metric
    from apex_zmq.report.runs import find_runs
    from apex_zmq.system.files import write_atomically

    metric = read_metric(metric)
    runs = find_runs(folders)
    from apex_zmq.report import tables
    from apex_zmq.report.comparison import compare

    comparison = compare(runs, metric)
    texts = {
        ".json": json.dumps(tables.as_data(comparison)) + "\n",
        ".csv": tables.as_csv(comparison),
    }
    if output:
        if output.suffix.lower() == ".html":
            from apex_zmq.report.page import as_page

            texts[".html"] = as_page(comparison)
        try:
            write_atomically(output.expanduser(), texts[output.suffix.lower()].encode())
        except OSError as error:
            raise ConfigError(f"cannot write {output}: {error.strerror}") from None
    if as_json or as_csv:
        click.echo(texts[".json" if as_json else ".csv"], nl=False)
    else:
        Console().print(tables.as_table(comparison))
    for line in (*comparison.notes, *([f"wrote {output}"] if output else [])):
        click.echo(line, err=True)
