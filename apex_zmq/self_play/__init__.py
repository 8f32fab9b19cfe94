"""Self-play: the pool of the policy's earlier versions, playing against them, and their ratings.

The actor, learner and evaluator each get their self-play hooks from one function here. Without
`self_play.enabled` those do nothing, so no caller has to ask whether self-play is on. `exchange.py`
is not imported here, since a single-process run must not need Redis.
"""

from apex_zmq.envs.stepping.environments import Environments
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.matches import Matches
from apex_zmq.self_play.opponents import TrainingOpponents
from apex_zmq.self_play.parts import ActorPart, EvaluatorPart, LearnerPart, Pool
from apex_zmq.self_play.pool import OpponentPool
from apex_zmq.storage.run_dir import RunDirectory

__all__ = ["Pool", "for_actor", "for_evaluator", "for_learner"]


def for_actor(
    resolved: ResolvedConfig, envs: Environments, actor_index: int, pool: Pool | None
) -> ActorPart:
    if not resolved.config.self_play.enabled:
        return ActorPart()
    return TrainingOpponents(resolved, envs, actor_index, pool or Pool())


def for_learner(resolved: ResolvedConfig, run_dir: RunDirectory, updates: int) -> LearnerPart:
    if not resolved.config.self_play.enabled:
        return LearnerPart()
    return OpponentPool(resolved, run_dir, updates)


def for_evaluator(resolved: ResolvedConfig, pool: Pool | None, *, render: bool) -> EvaluatorPart:
    """Returns the evaluator's hooks. Without a `pool`, no earlier version is an opponent."""
    if not resolved.config.self_play.enabled:
        return EvaluatorPart(resolved)
    return Matches(resolved, pool, render=render)
