"""Roles that are killed, paused or cut off from Redis, and come back."""

import shutil
import signal
import sys
import time

import psutil
import pytest
from redis import Redis

from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.transport.records import AssignmentRecord
from apex_zmq.transport.store_client import StoreClient
from tests.processes import (
    ROOT,
    latest,
    read_metrics,
    read_summary,
    wait_for,
    wait_for_updates,
    wait_to_train,
)


def test_each_role_is_killed_in_turn_and_the_run_goes_on_to_its_end(role, learner, redis, tmp_path):
    run_dir, store = tmp_path / "run", StoreClient(redis.url, "default")
    trainer = learner("--set=checkpoint.every_seconds=0.5", "--set=replay.capacity=1e6")
    replay, actor, doomed = role("replay"), role("actor"), role("actor")

    def ladder():
        assignment_records = (
            store.read(AssignmentRecord, status.id) for status in store.statuses()
        )
        return sorted(
            (each.assignment.first_env, each.assignment.total_envs)
            for each in assignment_records
            if each
        )

    wait_for(lambda: ladder() == [(0, 32), (16, 32)])
    wait_for_updates(run_dir)
    shutil.copy(run_dir / "checkpoints/last.safetensors", tmp_path / "old")
    old = Checkpoint.load(tmp_path / "old").counters["updates"]
    doomed.kill()
    replay.kill()
    trainer.wait_to_say("waiting for the replay")
    replay = role("replay")
    wait_to_train(run_dir)
    wait_for(lambda: ladder() == [(0, 16)])

    redis.close()
    actor.wait_to_say("waiting for Redis")
    redis.start()
    wait_to_train(run_dir, 300)

    trainer.kill()
    before = read_metrics(run_dir)
    shutil.copy(tmp_path / "old", run_dir / "checkpoints/last.safetensors")
    trainer = role("learner", "--run-dir=run", "--resume", f"--set=stop.updates={old + 100}")
    for command in (trainer, replay, actor):
        command.expect(0)
    summary = read_summary(run_dir)
    assert read_metrics(run_dir)[: len(before)] == before
    assert summary["replay_size"] > before[-1]["replay_size"]  # the living replay kept its steps
    (assigned,) = summary["actors"]
    assert (assigned["name"], assigned["pid"]) == ("actor-2", actor.process.pid)
    assert old <= assigned["policy_version"] <= summary["updates"] < before[-1]["updates"]


def test_sigterm_ends_only_the_learner_and_a_killed_replay_has_its_snapshot(
    role, learner, redis, tmp_path
):
    replay, actor = role("replay"), role("actor")
    trainer = learner("--set=checkpoint={replay: true, every_seconds: 0.5}")
    wait_to_train(tmp_path / "run")
    trainer.process.terminate()
    trainer.expect(0)
    actor.wait_to_say("waiting for the learner")
    (snapshot,) = wait_for(lambda: [*tmp_path.glob("runs/replay/*/0/snapshot.lz4")])
    for _ in range(2):  # so that one has begun since the last chunk
        seen = snapshot.stat().st_mtime_ns
        wait_for(lambda seen=seen: snapshot.stat().st_mtime_ns != seen)
    for command in (replay, actor):
        command.kill()
    before = read_summary(tmp_path / "run")
    limit = f"--set=stop.updates={before['updates'] + 1}"
    for command in (role("learner", "--run-dir=run", "--resume", limit), role("replay")):
        command.expect(0)  # with no actor to warm it up
    assert read_summary(tmp_path / "run")["replay_size"] >= before["replay_size"]


@pytest.mark.parametrize("seconds", [11, pytest.param(60, marks=pytest.mark.long)])
def test_nothing_piles_up_while_the_learner_or_the_replay_is_paused(
    role, learner, redis, tmp_path, seconds
):
    sets = ["--set=env.id=tests.launch.hazards:Wide", "--set=replay.capacity=1e5"]
    roles = {"learner": learner(*sets, "--set=replay.warmup_steps=1000"), "replay": role("replay")}
    roles["actor"] = role("actor", "--allow-import=tests.launch.hazards")
    run_dir, store = tmp_path / "run", StoreClient(redis.url, "default")

    def steps():
        return max(status.progress.env_steps for status in store.statuses() if status.progress)

    def held():
        return [psutil.Process(each.process.pid).memory_info().rss for each in roles.values()]

    wait_to_train(run_dir)
    for name in ("learner", "replay"):
        roles[name].process.send_signal(signal.SIGSTOP)
        before, memory = steps(), held()
        time.sleep(seconds)  # longer than any time-out
        # A chunk is 2 MB. An actor that ran free would add 40 MB in a second or two.
        assert max(now - then for now, then in zip(held(), memory, strict=True)) < 40e6
        assert steps() - before < 5_000
        roles[name].process.send_signal(signal.SIGCONT)
        wait_to_train(run_dir)


def test_fifty_replays_die_between_a_request_and_its_reply(role, learner, redis, shell, tmp_path):
    trainer = learner()
    role("actor")
    process, files = psutil.Process(trainer.process.pid), []
    for deaths in ("1", "49"):
        command = [sys.executable, ROOT / "tests/cluster/dying_replay.py", redis.url, deaths]
        shell.start(command, {"PYTHONPATH": str(ROOT)}).expect(0)
        files.append(process.num_fds())
    role("replay")
    wait_to_train(tmp_path / "run")
    # A dead shard's socket goes with its notice. A thread may add a file or a Redis connection.
    wait_for(lambda: process.num_fds() <= files[0] + 5)


def test_redis_is_flushed_is_full_and_hangs(role, learner, redis, tmp_path):
    run_dir, server = tmp_path / "run", Redis.from_url(redis.url)
    everyone = [learner(), role("actor"), role("replay")]
    wait_to_train(run_dir)
    server.flushall()
    wait_to_train(run_dir)

    server.config_set("maxmemory", 1)
    for command in everyone[:2]:
        command.wait_to_say("maxmemory")
    server.config_set("maxmemory", 0)
    wait_to_train(run_dir)

    redis.process.send_signal(signal.SIGSTOP)
    everyone[1].wait_to_say("Timeout")
    redis.process.send_signal(signal.SIGCONT)
    wait_to_train(run_dir)
    version = latest(run_dir)["updates"]
    wait_for(lambda: latest(run_dir)["actors"][0]["policy_version"] > version)


def test_weights_of_64_mb_reach_the_actor(shell, tmp_path):
    sets = ["network.hidden=[4096, 4096]", "replay={warmup_steps: 1, samples_per_step: 1}"]
    sets += ["learner={batch_size: 4, metrics_seconds: 0.2}", "evaluation.max_steps=1"]
    sets += ["actors={envs: 1, chunk_length: 4}"]
    train = shell("train", "apex/cartpole", "--run-dir=run", *(f"--set={s}" for s in sets))
    wait_for(lambda: any(a["policy_version"] for a in latest(tmp_path / "run").get("actors", [])))
    train.process.terminate()
    train.expect(0)
    assert (tmp_path / "run/checkpoints/last.safetensors").stat().st_size > 4 * 64e6
    shutil.rmtree(tmp_path / "run")
