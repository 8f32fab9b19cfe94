"""Says when the numbers of a run show that learning has gone wrong, and what to try."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.display.text import number
from apex_zmq.envs.stepping.unchanged import WHOLE, WITHIN_EPISODES
from apex_zmq.monitoring.history import LEAST_EPISODES, STANDARD_ERRORS, History, Mean, highest
from apex_zmq.storage.score import Score

_LEAST_STEPS = 5_000  # before a missing reward or a constant observation is worth a warning
_LEARNING_STEPS, _IMAGE_LEARNING_STEPS = 50_000, 500_000  # to beat random play within
_LONG_EPISODE_STEPS = 1_200  # above the usual time limits
_LEAST_LEAD = 2  # a return beats random play's if it leads by this many standard errors


class Health:
    def __init__(
        self, config: Config, float_actions: int, *, seats: int = 1, time_limit: int = 0
    ) -> None:
        """Watches a run with `seats` learning agents per environment. `time_limit` 0 is unknown."""
        self.history = History()
        self.returns_show_progress = True  # if not, a low or falling return is no warning
        self.has_actors = True  # whose experience most warnings are about
        self._config, self._settings = config, config.algorithm.model_dump()
        self._float_actions, self._seats, self._time_limit = float_actions, seats, time_limit
        self._latest: Mean | None = None  # of the episodes in the later half of the run

    def resume(self, counters: Mapping[str, Any]) -> None:
        """Restores the history. An old checkpoint has none, and gets one that raises no warning."""
        steps = {"episodes": counters["episodes"], "steps_at_episode": counters["env_steps"]}
        unknown = {"returns_differ": True, "largest_reward": 1e30, "began_trained": True, **steps}
        self.history = History(**counters.get("health", unknown))

    def warnings(
        self, report: Mapping[str, Any], returns: Collection[float], largest_reward: float
    ) -> list[str]:
        """Adds a line of metrics to the history, and returns the warnings that apply now."""
        if not self.has_actors:
            return [*self._score(report)]
        self._remember(report, returns, largest_reward)
        checks = (self._observations, self._rewards, self._episodes, self._collapse, self._values)
        return [found for check in (*checks, self._entropy, self._score) for found in check(report)]

    def _remember(
        self, report: Mapping[str, Any], returns: Collection[float], largest_reward: float
    ) -> None:
        past, entropy = self.history, report.get("entropy")
        past.largest_reward = max(past.largest_reward, largest_reward)
        past.add_returns(report, returns)
        later = [*returns][-max(report["episodes"] // 2, 1) :]
        self._latest = Mean.of(later) if 2 * len(later) >= LEAST_EPISODES else None
        if entropy is not None:
            past.highest_entropy = highest(past.highest_entropy, entropy)
            bonus = abs(entropy) * (report.get("temperature") or 0)
            bonus *= report.get("reward_unit") or 1 / self._settings.get("reward_scale", 1)
            past.largest_bonus = max(past.largest_bonus, bonus)

    def _observations(self, report: Mapping[str, Any]) -> Iterator[str]:
        names, steps = report["evidence"]["unchanged"], report["env_steps"]
        # A bandit needs no observation, and a policy that learns well may not need a constant part.
        is_blind = WHOLE in names and WITHIN_EPISODES in names
        if names and steps >= _LEAST_STEPS and (is_blind or not self._does_well(report)):
            yield describe_unchanged(names, steps)

    def _rewards(self, report: Mapping[str, Any]) -> Iterator[str]:
        past, steps, score = self.history, report["env_steps"], report["episode_return"]
        if steps < _LEAST_STEPS or self._has_reached_target(report):
            return
        remedy = ", or ".join(self._ways_to_explore())
        if not (past.largest_reward or score):
            yield f"no reward has been seen in {steps:,} steps: {remedy}"
        elif not past.returns_differ and report["episodes"] >= LEAST_EPISODES:
            yield f"every episode has returned {number(score)}, so none is better: {remedy}"
        elif self._has_had_time(report) and not self._does_well(report):
            assert past.random_play
            assert self._latest
            yield (
                f"after {steps:,} steps the return, {number(self._latest.value)}, is no better "
                f"than random play's, {number(past.random_play.value)} ± "
                f"{number(_LEAST_LEAD * past.error_of_lead(self._latest.error))}: check that the "
                f"observation shows what the task needs, or {remedy}"
            )

    def _ways_to_explore(self) -> Iterator[str]:
        """Yields advice on how to explore more, leaving out what the config does already."""
        settings = self._settings
        for key in ("repeat_random_actions", "pink_noise"):
            if settings.get(key) is False:
                yield f"set algorithm.{key}"
        if settings.get("epsilon", 1) < 1:
            yield "raise algorithm.epsilon"
        if "entropy_cost" in settings:
            yield "raise algorithm.entropy_cost"
        if self._config.curriculum.stages:
            yield "make the first of curriculum.stages easier"
        else:
            yield "start with an easier task (curriculum.stages)"

    def _episodes(self, report: Mapping[str, Any]) -> Iterator[str]:
        past = self.history
        length = (report["env_steps"] - past.steps_at_episode) // self._slots(report)
        usual = past.steps_at_episode / past.episodes if past.episodes else 0
        if length > max(_LONG_EPISODE_STEPS, 20 * usual) and not self._time_limit:
            how = "for a plain Gymnasium one add the wrapper TimeLimit to env.wrappers"
            how = "have its client send `truncated`" if self._config.has_clients else how
            yield (
                f"no episode has ended in {length:,} steps of each environment: give it a time "
                f"limit, or {how}"
            )

    def _collapse(self, report: Mapping[str, Any]) -> Iterator[str]:
        past, score = self.history, report["episode_return"]
        if past.best_return is None or not self.returns_show_progress:
            return
        # The first episodes to end are the shortest. Where each step costs, their returns are the
        # highest, and then fall although nothing has been lost.
        if not (past.began_trained or past.has_risen_to(past.best_return)):
            return
        half_gain = (past.best_return - past.start) / 2
        if past.best_return - score > max(half_gain, STANDARD_ERRORS * past.deviation):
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
            remedy = "lower algorithm.learning_rate"
            if not self._settings["normalize_observations"]:
                remedy += ", or set algorithm.normalize_observations"
            yield (
                f"the values have exploded to {number(value)}, where the rewards allow "
                f"{number(possible)}: {remedy}"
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
        has_learnt = past.began_trained or past.has_risen_to(score)
        if not (has_learnt if target is None else score >= target):
            yield (
                f"the policy's entropy has vanished ({number(entropy)}), so it explores no more: "
                "raise algorithm.entropy_cost, or lower algorithm.learning_rate"
            )

    def _score(self, report: Mapping[str, Any]) -> Iterator[str]:
        score = Score.read(report)
        if score.mean_return is not None and score.value is None:
            yield (
                f"no episode of the latest evaluation gave {self._config.evaluation.metric}, so it "
                "can neither choose best nor end the run: check evaluation.metric"
            )

    def _slots(self, report: Mapping[str, Any]) -> int:
        if self._config.has_clients:
            return max(1, report.get("clients", 1))
        return self._seats * self._config.actors.envs * max(1, len(report["actors"]))

    def _has_reached_target(self, report: Mapping[str, Any]) -> bool:
        target = self._config.stop.eval_return
        returns = report["episode_return"], Score.read(report).mean_return
        return target is not None and any(x is not None and x >= target for x in returns)

    def _has_had_time(self, report: Mapping[str, Any]) -> bool:
        """Returns whether the run can fairly be compared with random play by now."""
        config, start = self._config, self.history.random_play
        steps = _LEARNING_STEPS if config.network.torso == "mlp" else _IMAGE_LEARNING_STEPS
        slots = self._slots(report)
        is_known = start and self._latest and self.returns_show_progress
        return bool(is_known and report["env_steps"] >= steps and report["episodes"] >= 3 * slots)

    def _does_well(self, report: Mapping[str, Any]) -> bool:
        """Returns whether the actors or the greedy policy beat random play, as far as is known."""
        start, latest, config = self.history.random_play, self._latest, self._config
        if self.history.began_trained or not self.returns_show_progress:
            return True
        if not (start and latest):
            return False
        scores = [(latest.value, latest.error)]
        greedy_return = Score.read(report).mean_return
        if greedy_return is not None and config.for_evaluation().env == config.env:
            error = start.deviation / math.sqrt(max(1, config.evaluation.episodes))
            scores.append((greedy_return, error))
        return any(
            x - start.value > _LEAST_LEAD * self.history.error_of_lead(error) for x, error in scores
        )


def describe_unchanged(names: Sequence[str], steps: int) -> str:
    """Returns the warning that the observation, or the named parts of it, never change."""
    subject = names[0] if names[0] in (WHOLE, WITHIN_EPISODES) else " and the ".join(names)
    return (
        f"the {subject} never changes (in {steps:,} steps), so the policy cannot react to it: "
        "check what the environment and its wrappers return"
    )
