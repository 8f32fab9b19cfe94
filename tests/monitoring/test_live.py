"""What `status` shows: the curve, the dead, the bottleneck, and the live view in a terminal."""

import itertools
import os
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from apex_zmq.display.bottleneck import bottleneck
from apex_zmq.display.curve import POINTS, Curve, draw
from apex_zmq.display.live import live_view
from apex_zmq.launch.control import directory_status
from apex_zmq.monitoring.activity import Activity
from apex_zmq.monitoring.liveness import Liveness
from apex_zmq.storage.run_dir import RunDirectory
from tests.processes import BRISK, ENDLESS, ROOT, latest, wait_for

STORED = directory_status(ROOT / "tests/stored/v1-apex")


def running(learner=1.0, replay=0.1, actor=0.1, actors=1, cause=None):
    shares = [("learner", learner), ("replay", replay), *[("actor", actor)] * actors]
    common = {"host": "[red]" + 40 * "h", "pid": 1, "waiting_for": "words", "wait_cause": cause}
    roles = [
        {"name": f"{role}-{number}", "role": role, "work_share": share, **common}
        for number, (role, share) in enumerate(shares)
    ]
    return {**STORED, "state": "running", "roles": roles, "updates_per_second": 9}


def on_gpu(wait_share):
    return {"device": "cuda:1", "gpu_wait_share": wait_share}


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (running(), "the learner: lower replay.samples_per_step, or use a GPU"),
        (running() | on_gpu(0.02), "the learner on cuda:1: lower replay.samples_per_step"),
        (
            running(learner=0.98, actor=1, cause="loader") | on_gpu(0.6),
            "the GPU (cuda:1)",
        ),
        (running(learner=0.3, actor=0.95) | on_gpu(0.2), "the actors"),
        ({**running(), "steps_trained": 1}, "the learner: raise learner.batch_size"),
        (running(learner=0.3, actor=0.95), "the actors: raise actors.count"),
        (running(learner=0.3, replay=0.9), "the replay: start another"),
        (running(learner=0.2), "round trips: raise learner.batch_size"),
        (running(actors=0), "no actor is running"),
        (running(cause="warm_up"), "replay.warmup_steps"),
        (running(learner=0.1) | {"updates_per_second": 0}, "the learner waits for words"),
        (running(0.1, actor=1, cause="actors") | {"updates_per_second": 0}, "the actors: raise"),
        ({**running(), "state": "waiting for a learner"}, "--resume"),
    ],
)
def test_the_bottleneck_comes_with_its_setting(status, advice):
    assert advice in bottleneck(status)
    assert "device" not in status or "use a GPU" not in bottleneck(status)
    assert len(f"bottleneck: {bottleneck(status)}") <= 80


def test_a_role_is_dead_until_another_takes_its_place():
    liveness, (first, second, leaver, successor) = Liveness(), [Activity("actor") for _ in range(4)]

    def dead(*statuses):
        time.sleep(0.001)
        liveness.record(list(statuses))
        return len(liveness.dead())

    assert dead(first.status(""), second.status(""), leaver.status("")) == 0
    assert dead(first.status(""), second.status(""), leaver.status("", left=True)) == 0
    assert dead(first.status("")) == 1
    assert dead(Activity("replay").status("")) == 2
    assert dead(successor.status("")) == 2  # one actor and the replay
    assert dead(successor.status(""), first.status(""), second.status("")) == 1


def test_a_long_curve_stays_short_and_keeps_both_ends():
    points = Curve({"env_steps": n, "episode_return": n / 2} for n in range(50_000)).points
    assert POINTS / 4 < len(points) <= 2 * POINTS
    assert (points[0], points[-1]) == ((0, 0), (49_999, 24_999.5))
    assert max(b[0] - a[0] for a, b in itertools.pairwise(points)) < 5_000
    assert draw([(0, -1), (10, 1)], 3, 2) == ([" ▁█", "▁██"], -1, 1)


def test_a_long_file_of_metrics_is_read_from_end_to_end(tmp_path):
    (tmp_path / "metrics.jsonl").write_text(
        "".join(f'{{"n": {n}}}\n' for n in range(9_000)) + '{"n'
    )
    numbers = [line["n"] for line in RunDirectory(tmp_path).spread_reports(100)]
    assert (numbers[0], numbers[-1], len(numbers)) == (0, 8_999, pytest.approx(100, abs=10))
    assert numbers == sorted(set(numbers))


@given(st.integers(40, 200), st.integers(16, 60), st.integers(1, 99))
def test_the_view_fits_any_terminal(width, height, actors):
    status = {**running(actors=actors), "curve": [(0, -1e9), (5, 3)], "info": {"[b]": 1}}
    status |= {"bottleneck": bottleneck(status), "dead": status["roles"]}
    console = Console(width=width, force_terminal=False)
    with console.capture() as captured:
        console.print(live_view(status, width, height))
    lines = captured.get().splitlines()
    assert len(lines) <= height
    assert lines[-1].startswith("bottleneck: the learner")
    assert "[b] 1" in lines


def test_watching_in_a_real_terminal_of_80_columns(shell, redis, tmp_path, tmp_path_factory):
    env = {"APEX_REDIS": redis.url, "TMUX_TMPDIR": str(tmp_path_factory.mktemp("t"))}
    shell("learner", "apex/cartpole", "--run-dir=run", *BRISK, *ENDLESS, env=env)
    shell("replay", env=env)
    actor = shell("actor", env=env)

    def tmux(*arguments):
        return subprocess.check_output(
            ["tmux", "-u", *arguments], env=os.environ | env | {"TMUX": ""}, text=True
        )

    def shows(*texts):
        wait_for(lambda: all(text in tmux("capture-pane", "-p") for text in texts))

    wait_for(lambda: latest(tmp_path / "run"))
    tmux("new-session", "-d", "-x80", "-y24", "sh", "-c", '"$0" --watch; cat', ROOT / "bin/status")
    try:
        shows("running", "apex on CartPole-v1", " of 50,000", "▁", "actor-0", "bottleneck: ")
        actor.kill()
        shows("dead: actor-0 on ", "no actor is running")
        shell("stop", env=env).expect(0)
        shows("ended by stopped")
    finally:
        tmux("kill-server")  # the test's own
