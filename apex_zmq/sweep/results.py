"""Chooses a sweep's best settings, and shows its trials as a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from apex_zmq.config.flat import as_assignments, as_text
from apex_zmq.display.text import number
from apex_zmq.monitoring.ranking import SCORE_FIELD, Standing, iqm, standing
from apex_zmq.monitoring.runs import group_by_settings
from apex_zmq.sweep.folder import Trial
from apex_zmq.sweep.plan import Plan


class Best(NamedTuple):
    settings: dict[str, Any]
    score: float  # the interquartile mean over its seeds
    trials: list[int]


def find_best(plan: Plan, trials: Sequence[Trial]) -> Best | None:
    """Returns the best settings: those with the fewest failed runs, and then the best score."""
    experiments = group_by_settings(trials, lambda trial: trial.settings)

    def standing_of(repeats: list[Trial]) -> Standing:
        results = [result for trial in repeats for result in trial.run_results]
        failures = sum(trial.state in ("failed", "pruned") for trial in repeats)
        if not plan.searched:  # a seed that is yet to come may fail too
            failures = max(failures, plan.seeds - len(results))
        return standing(plan.metric, results, failures)

    scored = [repeats for repeats in experiments if any(t.state == "complete" for t in repeats)]
    if not scored:
        return None
    best = [trial for trial in max(scored, key=standing_of) if trial.state == "complete"]
    score = iqm([result.value for trial in best for result in trial.run_results])
    return Best(best[0].settings, score, [trial.number for trial in best])


def describe_best(plan: Plan, trials: Sequence[Trial], best: Best) -> str:
    results = [result for number in best.trials for result in trials[number].run_results]
    text = (
        f"{as_assignments(best.settings) or 'the config'}, with {plan.metric.name} {best.score:.4g}"
    )
    if missed := sum(result.missed for result in results):
        text += f", though {missed} of its {len(results)} runs missed the target"
    return text


def have_all_ended(plan: Plan, trials: Sequence[Trial]) -> bool:
    return sum(trial.state != "unfinished" for trial in trials[: plan.trials]) == plan.trials


def _count_states(plan: Plan, trials: Sequence[Trial]) -> str:
    counts = Counter[str](trial.state for trial in trials)
    counts["waiting"] = plan.trials - len(trials)
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count > 0)


def as_table(
    plan: Plan,
    trials: Sequence[Trial],
    running: Mapping[int, Mapping[str, Any]],
    most_rows: int | None = None,
) -> Table:
    """Lists the unfinished trials, and then the others from the best down.

    `running` holds the latest line of metrics of each trial that this command runs.
    """
    ranked = sorted(
        trials, key=lambda t: (t.state == "unfinished", t.standing(plan.metric)), reverse=True
    )
    table = Table(caption=Text(_count_states(plan, trials)), caption_justify="left", box=None)
    for heading in ("Trial", "State", "Seed", as_text(plan.metric.name)):
        table.add_column(
            Text(heading), justify="left" if heading == "State" else "right", no_wrap=True
        )
    table.add_column("Settings", overflow="fold")
    for trial in ranked[:most_rows]:
        state: str = trial.state
        if (report := running.get(trial.number)) is not None:
            state = f"{report.get('env_steps', 0):,} steps, eval {number(report.get(SCORE_FIELD))}"
        elif state == "unfinished" and trial.host:
            state = f"unfinished on {as_text(trial.host)}"
        if any(result.missed for result in trial.results):
            state += ", missed the target"
        if trial.losses:
            state += ", resumed with a loss"
        first, last = trial.seeds[0], trial.seeds[-1]
        seeds = str(first) if first == last else f"{first}-{last}"
        settings = as_assignments(trial.settings)
        cells = str(trial.number), state, seeds, number(trial.score), settings
        table.add_row(*map(Text, cells))
    return table
