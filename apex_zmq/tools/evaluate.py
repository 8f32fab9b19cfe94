"""`evaluate`: play a saved policy, and show or film it."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq.config.schema import Config, EvaluationSettings, SelfPlaySettings
from apex_zmq.config.validate import validate
from apex_zmq.envs import atari, pictures
from apex_zmq.envs.make import find_spec
from apex_zmq.envs.probe import Measurements
from apex_zmq.envs.variants import expect_to_fit
from apex_zmq.errors import ConfigError
from apex_zmq.evaluator.evaluator import Evaluator
from apex_zmq.evaluator.games import make_evaluator
from apex_zmq.experience.rows import Step
from apex_zmq.monitoring.screens import Video, Window, enlarged
from apex_zmq.policy import load_to_act
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.seeds import seed_global_generators
from apex_zmq.self_play.pool import read_members
from apex_zmq.self_play.runs import expect_opponents
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import replacing
from apex_zmq.system.threads import torch_threads
from apex_zmq.tools.saliency import Saliency, overlay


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
    """Plays the environment of `config`, and returns what `evaluate --json` prints.

    With `opponents` it plays a PettingZoo game against those, and not against the run's own.
    """
    saved = load_to_act(path, which)
    if opponents and not saved.spaces.agents:
        raise ConfigError(f"--opponent: only for a PettingZoo game, and {config.env.id} is none")
    play = config.self_play.model_dump()
    if fixed := opponents or play["evaluation_opponents"]:
        play |= {"opponents": fixed, "evaluation_opponents": ()}
    play["enabled"] |= bool(opponents)
    pool = read_members(RunDirectory(path)) if play["enabled"] and not opponents else ()
    is_shown = bool(showing.render or showing.video)
    usual = config.evaluation.episodes or EvaluationSettings().episodes
    counts = {"episodes": episodes or (1 if is_shown else usual), "confirm_episodes": 0}
    settings = {
        "env": config.env,
        "restart": config.restart,
        "self_play": validate(SelfPlaySettings, play, "self_play."),
        "seed": 2**63 + seed,  # above any run's own
        "evaluation": config.evaluation.model_copy(update=counts),
    }
    config = saved.config.model_copy(update=settings)
    measured = Measurements() if is_shown else expect_to_fit(config, saved.spaces, "env")
    resolved = ResolvedConfig(config, saved.spaces, measured)
    expect_opponents(resolved)
    seed_global_generators(config.seed)
    with (
        torch_threads(1),
        closing(make_evaluator(resolved, render=is_shown, rated=bool(pool))) as evaluator,
        ExitStack() as stack,
    ):
        evaluator.find_pool = lambda _: pool
        if is_shown:
            evaluator.envs.reset(0)  # which builds it
            evaluator.callback = _callback(evaluator, resolved, showing, stack)
        scores = evaluator.evaluate(saved.arrays["network"])
    assert scores is not None
    return {
        "returns": scores.returns,
        "mean": scores.mean,
        "std": statistics.pstdev(scores.returns),
        "lengths": scores.lengths,
        "info": scores.info,
        "checkpoint": saved.name,
        "updates": saved.counters["updates"],
    }


def _callback(
    evaluator: Evaluator, resolved: ResolvedConfig, showing: Showing, stack: ExitStack
) -> Callable[[Step], None]:
    envs, agent, window, video = evaluator.envs, evaluator.agent, None, None
    pictures.expect_pictures(envs)
    fps = getattr(envs.first, "metadata", {}).get("render_fps") or 30
    saliency = Saliency(agent) if showing.grad_cam else None
    # Only there is the drawing known to cover the same area as the observation.
    lines_up = (
        atari.is_atari(find_spec(resolved.config.env.id)) and not resolved.config.env.wrappers
    )
    if showing.render:
        window = stack.enter_context(closing(Window(resolved.config.env.id)))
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
        if window:
            window.show(shown, fps)
        if video:
            video.show(shown)

    return look
