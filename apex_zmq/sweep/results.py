"""Chooses a sweep's best settings, and shows its trials as a table."""

import json
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from apex_zmq.config.flat import as_assignments, as_text
from apex_zmq.monitoring.text import number
from apex_zmq.sweep.folder import Trial
from apex_zmq.sweep.plan import Plan


class Best(NamedTuple):
    settings: dict[str, Any]
    score: float  # the mean over its seeds
    trials: list[int]


def find_best(plan: Plan, trials: Sequence[Trial]) -> Best | None:
    """Returns the settings with the best mean, among those that completed the most seeds.

    So no setting wins by a lucky seed while its other seeds have failed.
    """
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        if trial.state == "complete":
            key = str(trial.number) if plan.searched else json.dumps(trial.settings)
            groups.setdefault(key, []).append(trial)
    found = [
        Best(
            each[0].settings, statistics.fmean(t.score or 0 for t in each), [t.number for t in each]
        )
        for each in groups.values()
    ]
    sign = -1 if plan.minimize else 1
    return max(found, key=lambda best: (len(best.trials), sign * best.score), default=None)


def count_states(plan: Plan, trials: Sequence[Trial]) -> str:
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
    sign = 1 if plan.minimize else -1
    ranked = sorted(
        trials, key=lambda t: (t.state != "unfinished", t.score is None, sign * (t.score or 0))
    )
    table = Table(caption=Text(count_states(plan, trials)), caption_justify="left", box=None)
    for heading in ("Trial", "State", "Seed", as_text(plan.metric)):
        table.add_column(
            Text(heading), justify="left" if heading == "State" else "right", no_wrap=True
        )
    table.add_column("Settings", overflow="fold")
    for trial in ranked[:most_rows]:
        state: str = trial.state
        if (report := running.get(trial.number)) is not None:
            state = f"{report.get('env_steps', 0):,} steps, eval {number(report.get('eval_score'))}"
        elif state == "unfinished" and trial.host:
            state = f"unfinished on {as_text(trial.host)}"
        seeds = f"{trial.seeds[0]}" + f"-{trial.seeds[-1]}" * (len(trial.seeds) > 1)
        cells = (
            str(trial.number),
            state,
            seeds,
            number(trial.score),
            as_assignments(trial.settings),
        )
        table.add_row(*map(Text, cells))
    return table
