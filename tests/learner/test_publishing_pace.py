import pytest

from apex_zmq import algorithms
from apex_zmq.learner.cluster import publishing_pace
from tests.pipeline import resolve_config

LARGE = {"network.hidden": [1580, 1580]}  # 10 MB


def published_at(monkeypatch, config, overrides, updates_a_second, other_hosts=0):
    """Returns the seconds at which the weights go out, in the first ten."""
    pace = publishing_pace.PublishingPace(algorithms.build(*resolve_config(config, overrides)), 0)
    pace.other_hosts, times = other_hosts, []
    for update in range(1, 10 * updates_a_second + 1):
        now = update / updates_a_second
        monkeypatch.setattr(publishing_pace.time, "monotonic", lambda now=now: now)
        times += [now] * pace.is_due(update)
        assert not pace.is_due(update)
    monkeypatch.undo()
    return times


@pytest.mark.parametrize(
    ("config", "overrides", "updates_a_second", "other_hosts", "seconds"),
    [
        ("apex/cartpole", {}, 1000, 0, 0.1),
        ("apex/cartpole", LARGE, 20, 0, 2),
        ("apex/cartpole", LARGE, 200, 0, 0.5),  # every 100 updates
        ("apex/cartpole", LARGE, 200, 30, 3),  # 100 MB a second in all
        ("impala/cartpole", LARGE, 200, 0, 0.125),  # a quarter of max_policy_lag
        ("ppo/cartpole", LARGE, 200, 30, 0.005),  # its actors wait for each
    ],
)
def test_the_pace(monkeypatch, config, overrides, updates_a_second, other_hosts, seconds):
    times = published_at(monkeypatch, config, overrides, updates_a_second, other_hosts)
    assert times[2] - times[1] == pytest.approx(seconds, rel=0.05)
