"""Plots, videos, windows and saliency."""

import json
import shutil

import av
import numpy as np
import pygame
import pytest
import torch

import apex_zmq
from apex_zmq.acting.agent import Agent
from apex_zmq.algorithms.base import PolicyInput
from apex_zmq.envs.building.make import make_single
from apex_zmq.monitoring.curves import align
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.tools import plot
from apex_zmq.tools.evaluate import Showing, evaluate
from apex_zmq.tools.saliency import Saliency
from tests.pipeline import resolve_config, toy
from tests.processes import BRISK, ENDLESS, ROOT, wait_for
from tests.report.test_report import data


def show(run_dir, *arguments):
    return evaluate(run_dir.path, run_dir.read_config(), "best", *arguments)


def trained(run_dir, config, **overrides):
    overrides = {"stop.updates": 1, "evaluation": {"max_steps": 12, "episodes": 1}, **overrides}
    apex_zmq.train(config, run_dir, {"replay.warmup_steps": 50, **overrides}, serial=True)
    return RunDirectory(run_dir)


def frames_of(path):
    with av.open(path) as video:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def test_a_groups_line_ends_with_its_first_run_and_no_run_is_carried_on():
    x, values, rests = align([np.array([[0, 2, 4], [0, 2, 4]]), np.array([[1, 3], [3, 3]])], 9)
    assert (x.tolist(), values.tolist()) == ([1, 2, 3], [[1, 2, 3], [3, 3, 3]])
    assert [rest.tolist() for rest in rests] == [[[3, 4], [3, 4]]]
    x, _, rests = align([np.array([[1], [5]]), np.array([[2, 3], [6, 7]])], 9)
    assert (x.tolist(), [rest.tolist() for rest in rests]) == ([], [[[1], [5]], [[2, 3], [6, 7]]])


def test_seeds_share_a_line_and_names_stay_text(tmp_path):
    names = [r"_$\a$", "b", "c"]
    for name, seed, envs in zip(names, (0, 1, 0), (4, 4, 2), strict=True):
        trained(tmp_path / name, "apex/cartpole", seed=seed, actors={"count": 2, "envs": envs})
    plot.plot([tmp_path / name for name in names], tmp_path / "a.svg", "time", [], actors=True)
    drawn = (tmp_path / "a.svg").read_text()
    for label in (r"_$\a$ and 1 more", "c", "Each actor of b", "actor-0", "seconds"):
        assert f"<!-- {label} -->" in drawn
    with pytest.raises(apex_zmq.ConfigError, match="--metric los: these runs have no such"):
        plot.plot([tmp_path / "b"], tmp_path / "a.png", "steps", ["los"], actors=False)


def test_plot_and_report_agree_on_which_runs_are_seeds_of_one_experiment(tmp_path):
    for seed in (0, 1):
        trained(tmp_path / str(seed), "apex/cartpole", seed=seed)
    apex_zmq.train(
        tmp_path / "0/config.yaml", tmp_path / "2", init_from=tmp_path / "0", serial=True
    )
    trained(tmp_path / "3", "apex/cartpole", seed=2, **{"checkpoint.every_seconds": 9})
    trained(tmp_path / "4", "apex/cartpole", seed=3, **{"stop.updates": 2})
    plot.plot([tmp_path / name for name in "01234"], tmp_path / "a.svg", "steps", [], actors=False)
    for label in ("0 and 2 more", "2", "4"):
        assert f"<!-- {label} -->" in (tmp_path / "a.svg").read_text()
    assert sorted(len(group["runs"]) for group in data(tmp_path)["groups"]) == [1, 1, 3]
    parent = json.loads((tmp_path / "2/provenance.json").read_text())["parent"]
    assert parent == {"path": str(tmp_path / "0"), "checkpoint": "best", "updates": 1}


def test_a_film_of_pong_is_in_colour_and_grad_cam_is_drawn_over_it(tmp_path):
    run_dir = trained(tmp_path, "apex/pong")
    for name, grad_cam in (("plain.mp4", False), ("cam.webm", True)):
        showing = Showing(False, tmp_path / name, grad_cam)
        assert show(run_dir, None, 0, showing)["returns"] == [0]
    plain, cam = frames_of(tmp_path / "plain.mp4"), frames_of(tmp_path / "cam.webm")
    assert plain.shape == cam.shape == (12, 210, 160, 3)
    assert plain[-1, 100, 5] == pytest.approx([144, 72, 17], abs=6)  # the court
    assert cam[-1, ..., 0].max() > 200  # the glow: white is dimmed to 177


def test_the_coloured_game_is_the_one_that_is_played():
    env = make_single(
        resolve_config("apex/pong", {"env.sticky_actions": True}).config.env, render=True
    )
    env.reset(seed=3)
    for action in np.random.default_rng(0).integers(6, size=300):
        seen = env.step(action)[0]
    paddle, drawn = seen[14:76, 74] > 120, env.render()[34:190, 141, 1] > 150
    assert np.flatnonzero(paddle).mean() + 14 == pytest.approx(
        (np.flatnonzero(drawn).mean() + 34) * 0.4, abs=1.5
    )


def test_saliency_lies_where_the_value_comes_from():
    agent = Agent(resolve_config(toy("Match", form="HW"), {"network.convolutions": [[4, 3, 3]]}), 1)
    weight = agent.algorithm.network.torso.dense[0].weight.data.view(-1, 12, 13, 4)
    weight[:, :8] = weight[:, :, 4:] = 0  # only the bottom left corner counts
    seen = PolicyInput(
        torch.full((1, 36, 39, 1), 200, dtype=torch.uint8), torch.zeros(1), torch.zeros(1, 0)
    )
    heat = Saliency(agent).of(seen, (36, 39))
    assert heat[24:, :12].max() == 1
    assert heat[:21].max() == heat[:, 15:].max() == 0


def test_what_cannot_be_shown_is_named_and_leaves_no_file(tmp_path):
    cartpole, blind = (
        trained(tmp_path / "a", "apex/cartpole"),
        trained(tmp_path / "b", toy("Script")),
    )
    for run_dir, name, grad_cam, message in (
        (cartpole, "a.mp4", True, "no convolutions"),
        (cartpole, "a.txt", False, "must end in .mp4"),
        (cartpole, "nowhere/a.mp4", False, "No such file"),
        (blind, "a.mp4", False, "gives no pictures"),
    ):
        with pytest.raises(apex_zmq.ConfigError, match=message):
            show(run_dir, 1, 0, Showing(False, tmp_path / name, grad_cam))
    assert {path.name for path in tmp_path.iterdir()} == {"a", "b"}


def test_a_window_shows_each_step(tmp_path, monkeypatch):
    shown = []
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(
        pygame.display,
        "flip",
        lambda: shown.append(pygame.surfarray.array3d(pygame.display.get_surface())),
    )
    (steps,) = show(trained(tmp_path, "apex/cartpole"), 1, 0, Showing(True, None, False))["lengths"]
    assert len(shown) == steps
    assert shown[0].shape == (600, 400, 3)
    assert (shown[0] != shown[-1]).any()


def test_an_actor_renders_one_environment_and_prints_each_episode(shell, redis, tmp_path):
    shutil.copy(ROOT / "examples/courier.py", tmp_path)
    with (tmp_path / "courier.py").open("a") as module:
        module.write("        \n\nclass Told(Courier):\n    def render(self):\n")
        module.write("        print(id(self), flush=True)\n        return super().render()\n")
    env = {"APEX_REDIS": redis.url, "SDL_VIDEODRIVER": "dummy"}
    shell("learner", "apex/cartpole", "--set=env.id=courier:Told", *BRISK, *ENDLESS, env=env)
    shell("replay", env=env)
    actor = shell("actor", "--render", "--verbose", "--allow-import=courier", env=env)
    actor.wait_to_say(": return -1.2 in 60 steps")
    wait_for(lambda: len(actor.stdout.split()) > 3)
    assert len(set(actor.stdout.split()[:-1])) == 1
