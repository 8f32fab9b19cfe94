"""What `check` warns of: things that would run, and then disappoint."""

import pickle
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from apex_zmq.envs.groups import FAULTS, PlainGroup, Task
from apex_zmq.envs.make import make_single
from apex_zmq.envs.observations import Composite, parts_of
from apex_zmq.envs.spaces import random_actions
from apex_zmq.envs.survey import is_zero_sum
from apex_zmq.errors import describe_error
from apex_zmq.networks.torsos import Torso
from apex_zmq.resolve import ResolvedConfig

_STEPS = 10


def find(resolved: ResolvedConfig) -> Iterator[str]:
    yield from _blind_spots(resolved)
    is_plain = not (resolved.spaces.agents or resolved.spaces.is_batched)
    if (
        resolved.config.actors.envs * resolved.config.actors.count > 1
        or resolved.config.evaluation.episodes
    ):
        yield from _single_instance(resolved)
    if resolved.config.env.wrappers and is_plain:
        yield from _wrapper_with_state(resolved)
    if needs_self_play(resolved):
        yield "the agents' returns cancel, so their mean says nothing: set self_play.enabled"


def needs_self_play(resolved: ResolvedConfig) -> bool:
    agents = resolved.spaces.agents
    if not agents or len(agents.learners) < 2 or resolved.config.self_play.enabled:
        return False
    with closing(resolved.environments(1, synchronous=True)) as game:
        return is_zero_sum(game)


def _blind_spots(resolved: ResolvedConfig) -> Iterator[str]:
    """Finds the rows and columns of an image that no feature of the torso depends on."""
    space, settings = resolved.spaces.observation.as_floats().unscaled(), resolved.config.network
    if all(part.leaf.kind != "image" for part in parts_of(space)) or settings.torso == "mlp":
        return
    stack, (*sides, channels) = resolved.config.env.frame_stack, space.stored.shape
    inputs = torch.rand(16, *sides, stack * channels).requires_grad_()
    torso = Torso(
        settings.model_copy(update={"hidden": (), "subtract_background": False}), space, stack
    )
    features = torso.eval()(inputs)
    if not features.requires_grad:
        return
    (gradient,) = torch.autograd.grad(
        (features * torch.randn_like(features)).sum(), inputs, materialize_grads=True
    )
    is_seen = (gradient != 0).any(0).unflatten(-1, (stack, channels)).any(-2)
    for index, part in enumerate(parts_of(space)):
        own = is_seen[space.spans[index]] if isinstance(space, Composite) else is_seen
        if part.leaf.kind != "image" or not own.any():  # a frozen encoder may pass no gradient
            continue
        pixels = own.reshape(part.leaf.stored.shape).any(-1).numpy()
        missed = {"rows": np.flatnonzero(~pixels.any(1)), "columns": np.flatnonzero(~pixels.any(0))}
        if found := [f"{axis} {_ranges(places)}" for axis, places in missed.items() if len(places)]:
            advice = "; set network.padding, or use strides that fit" * (settings.torso == "nature")
            yield f"the torso never sees {' or '.join(found)} of {part.name or 'the image'}{advice}"


def _ranges(places: np.ndarray) -> str:
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ", ".join(texts[:4]) + (" and more" if len(texts) > 4 else "")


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


def _wrapper_with_state(resolved: ResolvedConfig) -> Iterator[str]:
    """Plays the same episode twice, and names the first wrapper whose results then differ."""
    env = make_single(resolved.config.env, disable_env_checker=True)
    layers: list[Any] = [env]
    while isinstance(layers[0], gym.Wrapper):
        layers.insert(0, layers[0].env)
    results = [_record_steps(layer) for layer in layers]
    task, plays = (
        Task(resolved.config.env, resolved.spaces, resolved.config.restart.hung_seconds),
        [],
    )
    with closing(PlainGroup(task, 1, lambda _: env)) as group:
        for _ in range(2):
            step, rng = task.no_rows(), np.random.default_rng(0)
            group.start({0: 0})
            for _ in range(_STEPS):
                step = group.step(step.envs, random_actions(resolved.spaces, step.observation, rng))
            if group.faults:
                return
            plays.append([[*each] for each in results])
            for each in results:
                each.clear()
    changed = [layer for layer, *both in zip(layers, *plays, strict=True) if both[0] != both[1]]
    if changed and changed[0] is not layers[0]:
        yield (
            f"{type(changed[0]).__name__} keeps state between episodes, which no checkpoint holds, "
            "so evaluation and a loaded policy will see other values; to normalise, use "
            "algorithm.normalize_observations"
        )


def _record_steps(env: Any) -> list[bytes]:
    """Returns a list that grows by the observation and the reward of each of its steps."""
    step, results = env.step, []

    def recording(action: Any) -> Any:
        result = step(action)
        results.append(pickle.dumps(result[:2]))
        return result

    env.step = recording
    return results
