"""`evaluate`: play a saved policy, and show or film it."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq.acting.policy import load_to_act
from apex_zmq.config.evaluation import EvaluationSettings
from apex_zmq.config.schema import Config
from apex_zmq.display.screens import Video, Viewer, enlarged
from apex_zmq.envs import pictures
from apex_zmq.envs.building import atari
from apex_zmq.envs.building.make import find_spec
from apex_zmq.envs.building.variants import expect_to_fit
from apex_zmq.envs.stepping.probe import Measurements
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.experience.rows import Step
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import seed_global_generators
from apex_zmq.self_play.commands import choose_opponents
from apex_zmq.self_play.runs import expect_opponents
from apex_zmq.spaces.spaces import random_actions
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.system.files import replacing
from apex_zmq.system.threads import torch_threads
from apex_zmq.tools.saliency import Saliency, overlay

_LEAST_RANDOM_SECONDS = 2.0  # that random play may take; otherwise as long as the policy took


@dataclass(frozen=True)
class Showing:
    render: bool
    video: Path | None
    grad_cam: bool


def evaluate(
    path: Path,
    config: Config,
    which: str,
    episodes: int | None,
    seed: int,
    showing: Showing,
    opponents: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Plays episodes with the checkpoint `which`, and returns what `evaluate --json` prints.

    In a PettingZoo game, any `opponents` replace those that the run was evaluated against.
    """
    saved = load_to_act(path, which)
    self_play, pool = choose_opponents(path, config, saved.spaces, opponents)
    is_shown = bool(showing.render or showing.video)
    usual = config.evaluation.episodes or EvaluationSettings().episodes
    counts = {"episodes": episodes or (1 if is_shown else usual), "confirm_episodes": 0}
    settings = {
        "env": config.env,
        "restart": config.restart,
        "self_play": self_play,
        "seed": 2**63 + seed,  # above the seed of any training run
        "evaluation": config.evaluation.model_copy(update=counts),
    }
    config = saved.config.model_copy(update=settings)
    measured = Measurements() if is_shown else expect_to_fit(config, saved.spaces, "env")
    resolved = ResolvedConfig(config, saved.spaces, measured)
    expect_opponents(resolved)
    seed_global_generators(config.seed)
    with (
        torch_threads(1),
        closing(make_evaluator(resolved, pool, render=is_shown)) as evaluator,
        ExitStack() as stack,
    ):
        if is_shown:
            evaluator.envs.reset(0)  # this builds the environment
            evaluator.callback = _callback(evaluator, resolved, showing, stack)
        began = time.monotonic()
        scores = evaluator.evaluate(saved.arrays["network"])
        seconds = max(time.monotonic() - began, _LEAST_RANDOM_SECONDS)
        random_return = None if is_shown else _play_at_random(evaluator, saved, seconds)
    assert scores is not None
    return {
        "returns": scores.returns,
        "mean": scores.mean,
        "std": statistics.pstdev(scores.returns),
        "random_return": random_return,
        "lengths": scores.lengths,
        "info": scores.info,
        "faulted_episodes": scores.faulted_episodes,
        "capped_episodes": scores.capped_episodes,
        "checkpoint": saved.name,
        "updates": saved.counters["updates"],
    }


def _play_at_random(evaluator: Evaluator, saved: Checkpoint, seconds: float) -> float | None:
    """Returns the mean return of as many episodes of random play, unless they take too long."""
    rng, deadline = np.random.default_rng(0), time.monotonic() + seconds
    evaluator.agent.stand_in = lambda step: random_actions(saved.spaces, step.observation, rng)
    with suppress(RunError):  # a simulator may fail on random actions, and not on the policy's
        scores = evaluator.evaluate(saved.arrays["network"], lambda: time.monotonic() < deadline)
        return scores.mean if scores and not scores.cut_short else None
    return None


def _callback(
    evaluator: Evaluator, resolved: ResolvedConfig, showing: Showing, stack: ExitStack
) -> Callable[[Step], None]:
    envs, agent, settings = evaluator.envs, evaluator.agent, resolved.config.env
    viewer = video = None
    pictures.expect_pictures(envs)
    fps = getattr(envs.first, "metadata", {}).get("render_fps") or 30
    saliency = Saliency(agent) if showing.grad_cam else None
    # Only in plain Atari is the rendering known to cover the same area as the observation.
    lines_up = atari.is_atari(find_spec(settings.id)) and not settings.wrappers
    if showing.render:
        viewer = stack.enter_context(closing(Viewer(settings.id)))
    if showing.video:
        try:
            file = stack.enter_context(replacing(showing.video))
        except OSError as error:
            raise ConfigError(f"--video {showing.video}: {error.strerror}") from None
        video = stack.enter_context(closing(Video(showing.video, file, fps)))

    def picture(step: Step) -> np.ndarray:
        if not (saliency and agent.inputs):
            return pictures.rendered(envs, step)
        plain = enlarged((pictures.rendered if lines_up else pictures.observed)(envs, step), 200)
        return overlay(plain, saliency.of(agent.inputs, plain.shape[:2]))

    def look(step: Step) -> None:
        shown = picture(step)
        if viewer:
            viewer.show(shown, fps)
        if video:
            video.show(shown)

    return look
