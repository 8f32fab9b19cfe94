"""`--resume` and `--init-from`, and checkpoints that meet a kill, a full disk or damage."""

import resource
import signal
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import apex_zmq
from apex_zmq.algorithms import ALGORITHMS
from apex_zmq.learner.learner import Learner
from apex_zmq.processes.fork_server import ForkServer
from apex_zmq.processes.process_group import ProcessGroup
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.storage.run_dir import RunDirectory
from tests.pipeline import quick_config, resolve_config
from tests.processes import BRISK, ENDLESS, latest, read_metrics, wait_for, wait_to_train


def train(run_dir, config=None, updates=8, overrides=(), **how):
    stop = {"updates": updates, "eval_return": None}
    overrides = {"stop": stop, "evaluation.max_steps": 20, **dict(overrides)}
    return apex_zmq.train(config, run_dir, overrides, serial=True, **how)


def saved(run_dir, which="last"):
    return Checkpoint.load(RunDirectory(run_dir).checkpoint(which))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_everything_is_restored_and_the_curves_go_on(tmp_path, algorithm):
    schedule = {"algorithm.learning_rate": [[0, 1e-3], [1e5, 0]], "learner.metrics_seconds": 0.01}
    first, lines = train(tmp_path, quick_config(algorithm), 6, schedule), read_metrics(tmp_path)
    learner = Learner(
        resolve_config(tmp_path / "config.yaml"), RunDirectory(tmp_path), time.monotonic()
    )
    np.testing.assert_equal(learner.trainer.state(), saved(tmp_path).arrays)
    kept = ["env_steps", "updates", "samples_trained", "episodes", "episode_return", "eval_return"]
    assert [learner.stats.report({})[key] for key in kept] == [first[key] for key in kept]

    with (tmp_path / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"torn')
    second, all_lines = train(tmp_path, updates=12, resume=True), read_metrics(tmp_path)
    assert (second["updates"], second["actors"][0]["name"] != "actor-0") == (12, True)
    assert all_lines[: len(lines)] == lines
    for key in ("env_steps", "updates", "samples_trained", "wall_seconds"):
        assert [line[key] for line in all_lines] == sorted(line[key] for line in all_lines)
    assert second["learning_rate"] < first["learning_rate"]
    assert len(
        EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("run/updates")
    ) == len(all_lines)
    if "steps_trained" in second:
        parts = (second[key] for key in ("steps_trained", "steps_dropped", "replay_size"))
        assert sum(parts) == second["env_steps"]


def test_a_limit_that_is_reached_ends_it_at_once_and_a_better_best_is_kept(tmp_path, caplog):
    train(tmp_path, "apex/cartpole", 40, {"checkpoint.replay": True})
    best = saved(tmp_path, "best")
    best.counters["eval_return"] = best.counters["eval_score"] = 400
    best.save(tmp_path / "checkpoints/best.safetensors")
    assert train(tmp_path, resume=True)["updates"] == 40
    assert "stop.updates is reached already" in caplog.text
    summary = train(tmp_path, updates=300, resume=True)
    assert summary["replay_size"] == summary["env_steps"]
    assert saved(tmp_path, "best").counters == best.counters


def test_what_cannot_be_resumed_is_refused_and_nothing_changes(tmp_path):
    train(tmp_path, "apex/cartpole")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for message, how in {
        "add --resume": {"config": "apex/cartpole"},
        r"network.hidden was \[128, 128\], and cannot become \[8\]": {
            "overrides": {"network.hidden": [8]}
        },
        "env.id was CartPole-v1": {"overrides": {"env.id": "Acrobot-v1"}},
        "head.value.output.bias is .* in the checkpoint, and absent here": {
            "overrides": {"algorithm.dueling": False}
        },
    }.items():
        with pytest.raises(apex_zmq.ConfigError, match=message):
            train(tmp_path, resume="config" not in how, **how)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == files


@pytest.mark.parametrize(
    ("key", "value", "needed"),
    [("motion_gain", 3, "null"), ("subtract_background", True, "false"), ("cosines", 2, "null")],
)
def test_weights_that_saw_plain_frames_are_refused_for_others(tmp_path, key, value, needed):
    config = {"env": {"id": "tests.toys:Noise-v0", "frame_stack": 2}, "stop": {"updates": 1}}
    config |= {"network": {"convolutions": [[4, 3, 1]]}, "replay": {"warmup_steps": 1}}
    apex_zmq.train(config, tmp_path / "plain", {"evaluation.max_steps": 1}, serial=True)
    with pytest.raises(apex_zmq.ConfigError, match=rf"need network\.torso_kwargs\.{key}={needed}"):
        apex_zmq.train(
            config,
            tmp_path / "new",
            {f"network.torso_kwargs.{key}": value},
            init_from=tmp_path / "plain",
        )


def test_a_new_run_starts_from_anothers_weights_and_nothing_else(tmp_path):
    train(first := tmp_path / "first", "impala/cartpole")
    overrides = {"stop.updates": 2, "seed": 5}
    summary = apex_zmq.train("appo/cartpole", tmp_path / "second", overrides, init_from=first)
    assert summary["updates"] == 2
    initial = saved(tmp_path / "second", "previous")
    for group in ("network", "target"):
        np.testing.assert_equal(initial.arrays[group], saved(first, "best").arrays["network"])
    assert not any(array.any() for array in initial.arrays["optimizer"].values())
    with pytest.raises(apex_zmq.ConfigError, match=r"--init-from: .* \(64, 4\) .* \(128, 4\) here"):
        train(tmp_path / "third", "apex/cartpole", init_from=first)
    assert not (tmp_path / "third").exists()


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-1], lambda d: d[:-9] + b"?" + d[-8:], lambda d: b""]
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(tmp_path, caplog, damage):
    train(tmp_path, "apex/cartpole", updates=4)
    train(tmp_path, resume=True)
    last, previous = (RunDirectory(tmp_path).checkpoint(which) for which in ("last", "previous"))
    last.write_bytes(damage(last.read_bytes()))
    value = apex_zmq.load_policy(previous).value(np.ones(4))
    assert apex_zmq.load_policy(tmp_path, "last").value(np.ones(4)) == value
    assert f"{last}: not a whole apex-zmq checkpoint" in caplog.text
    assert train(tmp_path, updates=6, resume=True)["updates"] == 6
    assert saved(tmp_path, "previous").counters["updates"] == 4
    for path in (last, previous):
        path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(apex_zmq.ConfigError, match=r"(?s)last.safetensors.*previous.safetensors"):
        train(tmp_path, resume=True)


def test_kills_during_checkpoint_writes(tmp_path):
    sets = {"network.hidden": [512, 512], "checkpoint.every_seconds": 0.05}
    train(tmp_path, "impala/cartpole", 1, sets)
    arguments = ["train", "--serial", f"--run-dir={tmp_path}", "--resume", "--set=stop.updates=1e4"]
    folder, updates = tmp_path / "checkpoints", []
    with ProcessGroup() as process_group, ForkServer(process_group) as fork_server:
        for _ in range(6):
            left, process = set(folder.glob(".*")), fork_server.start_command(arguments, {})
            while not set(folder.glob(".*")) - left:
                assert process.poll() is None
            process.send_signal(signal.SIGKILL)
            wait_for(process.poll)
            newest, *_ = map(Checkpoint.load, RunDirectory(tmp_path).checkpoints_for("last"))
            updates.append(newest.counters["updates"])
    assert updates == sorted(updates)
    assert len([*folder.glob(".*")]) <= 1


def test_training_goes_on_while_the_disk_is_full(shell, tmp_path):
    sets = ["--set=checkpoint={every_seconds: 0.2, replay: true}", *BRISK, *ENDLESS]
    command, run_dir = (
        shell("train", "apex/cartpole", "--serial", "--run-dir=run", *sets),
        tmp_path / "run",
    )

    def allow_files_of(size):
        resource.prlimit(command.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    wait_to_train(run_dir, 1)
    wait_for(lambda: (run_dir / "metrics.jsonl").stat().st_size > 10_000)
    allow_files_of((run_dir / "metrics.jsonl").stat().st_size + 2000)
    for name in (
        "last.safetensors: File too large",
        "snapshot.lz4: File too",
        "metrics.jsonl, and",
    ):
        command.wait_to_say(name)
    before = saved(run_dir).counters["updates"]
    allow_files_of(resource.RLIM_INFINITY)
    wait_for(lambda: latest(run_dir)["updates"] > before + 200)
    allow_files_of(10_000)
    command.process.terminate()
    command.expect(1)
    assert saved(run_dir).counters["updates"] >= before
    assert read_metrics(run_dir)  # every line is whole
