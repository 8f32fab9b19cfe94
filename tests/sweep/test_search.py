"""A search's choices, its pruning and its study, with trials whose outcomes are made up."""

from contextlib import closing
from functools import partial

import pytest
import redis as redis_client

from apex_zmq.monitoring.ranking import Metric, Result
from apex_zmq.sweep import search
from apex_zmq.sweep.folder import Trial
from apex_zmq.sweep.journals import RedisJournal
from apex_zmq.sweep.plan import make_plan
from apex_zmq.sweep.space import Range
from apex_zmq.sweep.study import Study
from apex_zmq.transport.leases import Leases
from apex_zmq.transport.store import StoreError
from apex_zmq.transport.store_client import StoreClient
from tests.levels import level

RATE = "algorithm.learning_rate"
RATES = {RATE: Range(low=1e-4, high=1.0, log=True)}


def plan_of(space, trials, **overrides):
    overrides |= {"stop.env_steps": 1000}
    return make_plan(level(), overrides, space, searched=trials, seeds=1, metric=None, serial=True)


def searched(plan, result_of):
    trials = []
    for number in range(plan.trials):
        params = search.suggest(plan, trials, number)
        settings = plan.settings_of(number, params)
        results = [*filter(None, [result_of(settings)])]
        fields = {"settings": settings, "params": params, "results": results, "seeds": [0]}
        trials.append(Trial(number=number, state="complete" if results else "failed", **fields))
    return [trial.settings for trial in trials]


@pytest.mark.parametrize("seed", range(2))
def test_it_learns_to_avoid_settings_that_fail(seed):
    """The faster the better, until it diverges. Random draws would diverge 11 times in 30."""
    plan = plan_of(RATES, 30, seed=seed)
    rates = [s[RATE] for s in searched(plan, lambda s: s[RATE] <= 3e-2 and Result(s[RATE]))]
    assert sum(rate > 3e-2 for rate in rates) <= 5
    assert max(rate for rate in rates if rate <= 3e-2) > 1.5e-2


def test_it_keeps_away_from_runs_that_are_cheap_because_they_miss_the_target():
    plan = plan_of(RATES, 30, **{"stop.eval_return": 1})
    found = searched(plan, lambda s: Result(900) if s[RATE] < 1e-2 else Result(5, True, -1))
    assert sum(settings[RATE] >= 1e-2 for settings in found[10:]) <= 6  # of 20; by chance, 10


def test_it_repeats_no_setting_while_others_are_untried():
    space = {"network.hidden": [[4], [8], [16]], "algorithm.n_step": Range(low=1, high=5)}
    found = searched(plan_of(space, 17), lambda s: Result(s["algorithm.n_step"]))
    assert len({*map(str, found[:15])}) == len({*map(str, found)}) == 15


@pytest.mark.parametrize("minimize", [False, True])
@pytest.mark.parametrize(
    ("values", "is_hopeless"),
    [([9, 9, 1, 1], True), ([9, 9, 9, 1], False), ([1, 1, 1, 9], False), ([1], False)],
)
def test_a_trial_is_pruned_by_where_it_is_and_not_by_its_peak(minimize, values, is_hopeless):
    metric, fields = Metric("length", minimize), {"state": "complete", "settings": {}, "seeds": [0]}
    rivals = [
        Trial(number=n, progress=dict.fromkeys(range(1, 10), metric.merit(n)), **fields)
        for n in (4, 5, 6)
    ]
    progress = {step: metric.merit(value) for step, value in enumerate(values, 1)}
    assert search.is_hopeless(metric, progress, rivals) == is_hopeless
    assert not search.is_hopeless(metric, progress, rivals[:2])


def test_the_study_is_rebuilt_whichever_of_its_keys_is_evicted(redis):
    plan, client = plan_of(RATES, 4), redis_client.Redis.from_url(redis.url)

    def refreshed(study):
        try:
            study.refresh()
        except StoreError:
            study.disconnect()
            study.refresh()
        return study

    with closing(Leases(StoreClient(redis.url, "a"), "me")) as leases:
        command = partial(Study, plan, partial(RedisJournal, redis.url, "a"), leases)
        running = refreshed(command([], None))
        for outcome in (("complete", [Result(3)]), ("failed", [], "x")):
            trial = running.take([])
            running.should_prune(trial.number, {1: 2.5})
            running.finish(trial.ended(*outcome))
            running.refresh()
            running.release(trial.number)
        running.take([])
        known = refreshed(running).trials
        assert [trial.state for trial in known] == ["complete", "failed", "unfinished"]
        whole = {key: client.get(key) for key in client.keys("apex:a:study:*")}
        for key in whole:
            for has_the_folder in (True, False):
                client.mset(whole)
                running.disconnect()
                running.refresh()
                client.delete(key)
                joining = refreshed(command(known * has_the_folder, None))
                assert refreshed(running).trials == refreshed(joining).trials == known, key
