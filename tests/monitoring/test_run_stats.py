import time

import numpy as np

from apex_zmq.monitoring.queue_stats import QueueStats
from apex_zmq.monitoring.run_stats import RunStats
from apex_zmq.transport.messages import Progress


def progress(index, env_steps, returns, version=0):
    counts = {"env_steps": env_steps, "episodes": len(returns), "steps_dropped": 0}
    return Progress(index=index, host="h", pid=1, returns=returns[-100:], version=version, **counts)


def test_repeated_and_late_reports_count_once():
    stats = RunStats(time.monotonic())
    early, late = progress(0, 10, [1]), progress(0, 30, [1, 2, 3])
    for heard in (early, late, late, early, progress(1, 5, [10])):
        stats.record_actor(heard)
    report = stats.report({})
    assert (report["env_steps"], report["episodes"], report["episode_return"]) == (35, 4, 4)
    assert [actor["episode_return"] for actor in report["actors"]] == [2, 10]


def test_the_return_is_that_of_the_latest_hundred_episodes():
    stats = RunStats(time.monotonic())
    stats.record_actor(progress(0, 1, [0] * 500))
    stats.record_actor(progress(1, 1, [1] * 25))
    assert stats.report({})["episode_return"] == 0.25


def test_an_actor_that_gets_no_new_weights_shows_it_though_its_chunks_are_dropped():
    stats = QueueStats(time.monotonic())
    for steps in range(1, 101):
        actor = np.array([min(steps - 1, 1)])  # after the first, only another's are trained on
        stats.count_update({"steps": np.ones(1), "version": np.zeros(1, int), "actor": actor})
        stats.record_actor(progress(0, steps, []))
    assert stats.report({})["actors"][0]["policy_lag"] == 100


def test_policy_lag_is_in_updates():
    stats = RunStats(time.monotonic())
    for _ in range(9):
        stats.count_update({"steps": np.ones(32)})
    stats.record_actor(progress(0, 1, [], version=2))
    report = stats.report({})
    assert (report["actors"][0]["policy_lag"], report["samples_trained"]) == (7, 288)
