from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.replay.rate_limit import RateLimit

sizes = st.integers(1, 1000)


@given(st.floats(0.01, 100), st.integers(0, 1000), st.floats(0, 1000), sizes, sizes, st.randoms())
def test_one_side_may_always_go_and_the_ratio_holds(ratio, warmup, slack, chunk, batch, random):
    limit = RateLimit(ratio, warmup, slack)
    for _ in range(300):
        assert limit.actors_may_go or limit.learner_may_go
        if limit.learner_may_go and (not limit.actors_may_go or random.random() < 0.5):
            assert limit.steps >= max(warmup, 1)
            limit.samples += batch
        else:
            limit.steps += chunk
        if limit.warm:
            owed = ratio * (limit.steps - max(warmup, 1)) - limit.samples
            assert -batch <= owed <= max(slack, 1) + ratio * chunk + 1e-6


def test_without_a_ratio_only_the_warm_up_is_waited_for():
    limit = RateLimit(None, 10, 0)
    assert (limit.actors_may_go, limit.learner_may_go) == (True, False)
    for limit.steps, limit.samples in [(10**9, 0), (10, 10**9)]:
        assert (limit.actors_may_go, limit.learner_may_go) == (True, True)
