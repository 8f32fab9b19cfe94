"""Demonstrations as a share of each batch, and as the start of a policy gradient."""

import numpy as np
import pytest
import torch

import apex_zmq
from apex_zmq.learner.feed.batches import BatchPipeline
from apex_zmq.learner.trainer import Trainer
from apex_zmq.replay.shard import make_shard
from tests.data.recording import demonstrated, maze
from tests.pipeline import is_discrete, make_actor, play, resolve_config
from tests.processes import BRISK, ENDLESS, latest, wait_for, wait_to_train


def test_each_batch_ends_in_its_share_whose_priorities_stay_with_the_learner(tmp_path):
    folder = demonstrated(tmp_path / "demos", discrete=True, episodes=2)
    overrides = {"replay": {"warmup_steps": 1, "capacity": 64, "samples_per_step": None}}
    overrides |= {"learner.batch_size": 10, "data": {"datasets": [folder], "share": 0.3}}
    resolved = resolve_config({"env": maze(discrete=True)}, overrides)
    pipeline = BatchPipeline(Trainer(resolved.algorithm(), torch.device("cpu")))
    table, replay = pipeline.loader.demonstrations, make_shard(resolved.config, pipeline.layout)
    keys, steps, priorities = table.sample(table.size).items["key"], table.size, []
    actor = make_actor(resolved)
    for chunk in play(actor, 300):  # which evicts much from the replay
        replay.insert(chunk, actor.progress())
        for batch in pipeline.draw(replay, priorities, batches=3):
            assert np.isin(batch.items["key"], keys).tolist() == [False] * 7 + [True] * 3
            weight = batch.payload.weight
            assert [weight[:7].mean(), weight[7:].mean()] == pytest.approx([1, 1])
            priorities = [each for update in pipeline.train(batch) for each in update.priorities]
    assert table.size == steps != pytest.approx(table.total)


@pytest.mark.parametrize("name", ["apex", "r2d2", "dpg", "sac", "adaptive_sac", "ppo", "impala"])
def test_it_gets_through_a_maze_only_with_demonstrations(tmp_path, name):
    discrete = is_discrete(name)
    config = {
        "env": maze(3, discrete),
        "algorithm": {"name": name, "normalize_observations": True, "learning_rate": 2e-3},
    }
    config |= {"evaluation": {"metric": "info.is_success", "episodes": 5, "confirm_episodes": 0}}
    config["evaluation"]["cpu_share"] = 0.5
    config["stop"] = {"eval_score": 1, "env_steps": 40_000}
    if name == "sac":
        config["algorithm"] |= {"initial_temperature": 0.1, "n_step": 3}
    if name in ("ppo", "impala"):
        del config["algorithm"]["learning_rate"]
    if name == "r2d2":
        config["network"] = {"hidden": [64], "lstm_size": 32}
    if name not in ("ppo", "impala"):
        config["replay"] = {"warmup_steps": 500}
    data = {"data.datasets": [demonstrated(tmp_path / "demos", 3, discrete)]}
    shown = apex_zmq.train(config, tmp_path / "shown", data, serial=True)
    assert shown["stop_reason"] == "eval_score"
    steps = {"stop.env_steps": max(shown["env_steps"], 5_000)}
    assert apex_zmq.train(config, tmp_path / "alone", steps, serial=True)["best_eval_score"] == 0


def test_demonstrations_outlast_every_shard_and_the_learner(shell, redis, tmp_path):
    def role(*arguments):
        return shell(*arguments, env={"APEX_REDIS": redis.url})

    demonstrated(tmp_path / "demos", discrete=True, episodes=3)
    sets = [f"--set=env={maze(discrete=True)}", "--set=data.datasets=[demos]", *BRISK, *ENDLESS]
    learner = role("learner", "apex/cartpole", "--run-dir=run", *sets)
    shards, _ = [role("replay"), role("replay")], role("actor", "--allow-import=examples.maze")
    wait_to_train(tmp_path / "run")
    for shard in shards:
        shard.kill()
    learner.wait_to_say("waiting for the replay")
    role("replay")
    wait_to_train(tmp_path / "run")
    learner.process.terminate()
    updates = latest(tmp_path / "run")["updates"] if learner.expect(0) else 0
    role("learner", "--run-dir=run", "--resume")
    wait_for(lambda: latest(tmp_path / "run")["updates"] > updates)
    assert latest(tmp_path / "run")["imitation_loss"] > 0
