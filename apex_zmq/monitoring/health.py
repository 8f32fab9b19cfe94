"""Says when the numbers of a run show that learning has gone wrong, and what to try."""

import math
import statistics
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from apex_zmq.config.schema import Config
from apex_zmq.monitoring.text import number

_LEAST_STEPS = 5_000  # before the lack of a reward means anything
_LEAST_EPISODES = 20
_LONG_EPISODE_STEPS = 1_200  # above the usual time limits
_STANDARD_ERRORS = 6  # by which two means of returns must differ, since many are compared
_EXPLORE = {
    "repeat_random_actions": "set algorithm.repeat_random_actions or raise algorithm.epsilon",
    "pink_noise": "set algorithm.pink_noise",
    "entropy_cost": "raise algorithm.entropy_cost",
}


class History(BaseModel):
    """What the checks remember of a run. A checkpoint keeps it."""

    largest_reward: float = 0.0  # in size
    largest_bonus: float = 0.0  # for entropy, which SAC's values include
    returns_differ: bool = False
    first_return: float | None = None
    best_return: float | None = None
    deviation: float = 0.0  # the largest standard error of a mean of returns
    highest_entropy: float | None = None
    episodes: int = 0
    steps_at_episode: int = 0  # when the count of episodes last grew
    curriculum: dict[str, Any] = {}


class Health:
    def __init__(self, config: Config, float_actions: int) -> None:
        self.history = History()
        self._config, self._settings = config, config.algorithm.model_dump()
        self._float_actions = float_actions

    def resume(self, counters: Mapping[str, Any]) -> None:
        """An older checkpoint has no history, and nothing is held against it."""
        steps = {"episodes": counters["episodes"], "steps_at_episode": counters["env_steps"]}
        unknown = {"returns_differ": True, "largest_reward": 1e30, **steps}
        self.history = History(**counters.get("health", unknown))

    def warnings(
        self, report: Mapping[str, Any], returns: Collection[float], largest_reward: float
    ) -> list[str]:
        """Takes in a line of metrics, and returns what is wrong now."""
        self._remember(report, returns, largest_reward)
        checks = (self._rewards, self._episodes, self._collapse, self._values, self._entropy)
        return [warning for check in (*checks, self._score) for warning in check(report)]

    def _remember(
        self, report: Mapping[str, Any], returns: Collection[float], largest_reward: float
    ) -> None:
        past, entropy = self.history, report.get("entropy")
        past.largest_reward = max(past.largest_reward, largest_reward)
        past.returns_differ |= len({*returns}) > 1
        if report["episodes"] != past.episodes:
            past.episodes, past.steps_at_episode = report["episodes"], report["env_steps"]
        if entropy is not None:
            past.highest_entropy = _highest(past.highest_entropy, entropy)
            bonus = abs(entropy) * (report.get("temperature") or 0)
            bonus /= self._settings.get("reward_scale", 1)
            past.largest_bonus = max(past.largest_bonus, bonus)
        if report["curriculum"] != past.curriculum:  # another task has other returns
            past.curriculum, past.first_return, past.best_return = report["curriculum"], None, None
        elif len(returns) >= _LEAST_EPISODES:
            mean = statistics.fmean(returns)
            past.first_return = mean if past.first_return is None else past.first_return
            past.best_return = _highest(past.best_return, mean)
            spread = math.sqrt(statistics.fmean((x - mean) ** 2 for x in returns) / len(returns))
            past.deviation = max(past.deviation, spread)

    def _rewards(self, report: Mapping[str, Any]) -> Iterator[str]:
        past, target = self.history, self._config.stop.eval_return
        if report["env_steps"] < _LEAST_STEPS:
            return
        ways = [way for key, way in _EXPLORE.items() if key in self._settings]
        remedy = ", or ".join([*ways, "start with an easier task (curriculum.stages)"])
        if not past.largest_reward:
            yield f"no reward has been seen in {report['env_steps']:,} steps: {remedy}"
        elif not past.returns_differ and report["episodes"] >= _LEAST_EPISODES:
            score = report["episode_return"]
            if target is None or score < target:
                yield f"every episode has returned {number(score)}, so none is better: {remedy}"

    def _episodes(self, report: Mapping[str, Any]) -> Iterator[str]:
        past, actors = self.history, self._config.actors
        envs = actors.envs * max(1, len(report["actors"]))
        length = (report["env_steps"] - past.steps_at_episode) // envs
        usual = past.steps_at_episode / past.episodes if past.episodes else 0
        if length > max(_LONG_EPISODE_STEPS, 20 * usual):
            yield (
                f"no episode has ended in {length:,} steps of each environment: add the wrapper "
                "TimeLimit to env.wrappers"
            )

    def _collapse(self, report: Mapping[str, Any]) -> Iterator[str]:
        past, score = self.history, report["episode_return"]
        if past.best_return is None or past.first_return is None or self._config.self_play.enabled:
            return
        half_gain = (past.best_return - past.first_return) / 2
        if past.best_return - score > max(half_gain, _STANDARD_ERRORS * past.deviation):
            yield (
                f"the return has collapsed from {number(past.best_return)} to {number(score)}: "
                "lower algorithm.learning_rate, and use the best checkpoint"
            )

    def _values(self, report: Mapping[str, Any]) -> Iterator[str]:
        past, value = self.history, report.get("mean_q") or report.get("mean_value") or 0
        horizon = 1 / max(1 - self._settings["gamma"], 1 / (1 + report["env_steps"]))
        possible = (past.largest_reward + past.largest_bonus) * horizon
        untrained = 10 / self._settings.get("reward_scale", 1)
        if abs(value) > 2 * possible + untrained:
            yield (
                f"the values have exploded to {number(value)}, where the rewards allow "
                f"{number(possible)}: lower algorithm.learning_rate, or set "
                "algorithm.normalize_observations"
            )

    def _entropy(self, report: Mapping[str, Any]) -> Iterator[str]:
        past, entropy = self.history, report.get("entropy")
        if entropy is None or past.highest_entropy is None or "entropy_cost" not in self._settings:
            return
        # Three nats make a Gaussian's deviation twenty times smaller.
        least = past.highest_entropy - 3 * self._float_actions if self._float_actions else 0.01
        score, target = report["episode_return"], self._config.stop.eval_return
        if entropy >= least or score is None or past.first_return is None:
            return
        has_learnt = score - past.first_return > _STANDARD_ERRORS * past.deviation
        if not (has_learnt if target is None else score >= target):
            yield (
                f"the policy's entropy has vanished ({number(entropy)}), so it explores no more: "
                "raise algorithm.entropy_cost, or lower algorithm.learning_rate"
            )

    def _score(self, report: Mapping[str, Any]) -> Iterator[str]:
        if report.get("eval_return") is not None and report.get("eval_score") is None:
            yield (
                f"no episode of the latest evaluation gave {self._config.evaluation.metric}, so it "
                "can neither choose best nor end the run: check evaluation.metric"
            )


def _highest(known: float | None, value: float) -> float:
    return value if known is None else max(known, value)
