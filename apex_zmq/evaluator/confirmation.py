"""Says how many more episodes must confirm an evaluation that has reached the score to stop at."""

import math
import statistics
from collections.abc import Callable, Sequence

from apex_zmq.config.schema import Config
from apex_zmq.monitoring.ranking import Target, targets_of
from apex_zmq.transport.records import Scores

_USUAL_EPISODES = 20
# A mean that stays in doubt gets about this many further steps, within these numbers of episodes.
_STEPS, _FEWEST_EPISODES, _MOST_EPISODES = 50_000, 10, 480
_CLEAR_ERRORS = 3.0  # standard errors; two would be too few, since every round tests again


def episodes_to_confirm(
    config: Config, scores: Scores, values_of: Callable[[str], Sequence[float]]
) -> int:
    """Returns how many more episodes to play: 0 once the target is confirmed or missed.

    `values_of` gives a metric's value in each episode so far.
    """
    leads = {
        target: target.lead(score)
        for target in targets_of(config)
        if (score := scores.score(target.metric.name)) is not None and target.lead(score) >= 0
    }
    if not leads:
        return 0
    settings = config.evaluation
    played = len(scores.returns) - settings.episodes
    if settings.confirm_episodes is not None:
        return settings.confirm_episodes - played

    def is_clear(target: Target) -> bool:
        if len(values := values_of(target.metric.name)) < 2:
            return False
        return leads[target] >= _CLEAR_ERRORS * statistics.stdev(values) / math.sqrt(len(values))

    affordable = int(_STEPS / max(statistics.fmean(scores.lengths), 1))
    most = min(max(affordable, _FEWEST_EPISODES), _MOST_EPISODES)
    if played < (fewest := min(max(settings.episodes, _USUAL_EPISODES), most)):
        return fewest - played
    return 0 if any(map(is_clear, leads)) else max(most - played, 0)
