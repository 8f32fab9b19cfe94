from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.replay.rate_limit import RateLimit

sizes = st.integers(1, 1000)


@given(st.floats(0.01, 100), st.integers(0, 1000), st.floats(0, 1000), sizes, sizes, st.randoms())
def test_one_side_may_always_go_and_the_ratio_holds(ratio, warmup, slack, chunk, batch, random):
    limit, samples = RateLimit(ratio, warmup, slack), 0
    for _ in range(300):
        assert limit.room > 0 or limit.learner_may_go
        if limit.learner_may_go and (limit.room <= 0 or random.random() < 0.5):
            assert limit.steps >= max(warmup, 1)
            limit.spend(batch)
            samples += batch
        else:
            limit.earn(chunk)
        if limit.warm:
            owed = ratio * (limit.steps - max(warmup, 1)) - samples
            assert -batch - 1e-6 <= owed <= max(slack, 1) + ratio * chunk + 1e-6


def test_without_a_ratio_only_the_warm_up_is_waited_for():
    limit = RateLimit(None, 10, 0)
    assert (limit.room > 0, limit.learner_may_go) == (True, False)
    for change in (limit.earn, limit.spend):
        change(10**9)
        assert (limit.room > 0, limit.learner_may_go) == (True, True)


def test_after_a_loss_the_actors_may_warm_it_up_again_whatever_the_credit():
    limit = RateLimit(8, 100, 50)
    limit.earn(10_000)
    limit.steps = 0
    assert (limit.room, limit.learner_may_go) == (100, False)
