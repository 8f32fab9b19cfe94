"""The warnings of `check`: those of `train`, and an environment that cannot run twice at once."""

from collections.abc import Iterator
from contextlib import closing

from apex_zmq.envs.building.make import is_built_here, make_single
from apex_zmq.envs.stepping.steppers import FAULTS
from apex_zmq.errors import describe_error
from apex_zmq.monitoring.pitfalls import find_pitfalls
from apex_zmq.resolve import ResolvedConfig


def find(resolved: ResolvedConfig) -> Iterator[str]:
    yield from find_pitfalls(resolved)
    config = resolved.config
    is_several = config.actors.envs * config.actors.count > 1 or config.evaluation.episodes
    if is_several and is_built_here(config.env.id):
        yield from _single_instance(resolved)


def _single_instance(resolved: ResolvedConfig) -> Iterator[str]:
    with closing(make_single(resolved.config.env, disable_env_checker=True)) as first:
        try:
            first.reset(seed=0)
            with closing(make_single(resolved.config.env, disable_env_checker=True)) as second:
                second.reset(seed=1)
        except FAULTS as error:
            yield (
                f"a second {resolved.config.env.id} cannot run beside the first "
                f"({describe_error(error)}); set actors.envs to 1 and evaluation.episodes to 0, "
                "and run one actor on each host"
            )
