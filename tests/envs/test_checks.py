"""What an environment returns is checked in one place, and an error names it and the value."""

import pytest

import apex_zmq
from tests.pipeline import make_actor, play, resolve_config, simulator

MISTAKES = {
    "four values": r"4 values, .* from step\(\); expected the 5 values \(observation, reward,",
    "long observation": r"an observation of the shape \(3,\); expected the shape \(2,\)",
    "no observation": r"an observation that is None; expected the shape \(2,\)",
    "text observation": "an observation that holds .*'a'.*; expected numbers",
    "two rewards": r"the reward \[1, 2\]; expected one number",
    "no reward": "the reward None; expected one number",
    "text flag": "the terminated flag 'no'; expected one number",
    "no info": "the info None; expected a dict",
    "shades": "an observation that holds 0.5; expected whole numbers",
}
GLITCHES = {
    "huge reward": r"the reward -1e\+300; expected a finite float32",
    "huge observation": "inf at index 1 of the observation; expected a finite float32",
}


@pytest.mark.parametrize("name", ["Wrong", "LimitedWrong-v0"])
@pytest.mark.parametrize(("how", "message"), (MISTAKES | GLITCHES).items())
def test_a_wrong_result_is_refused_in_one_line(name, how, message):
    with pytest.raises(apex_zmq.ConfigError, match=f"^env: .*:{name} returned {message}[^\n]*$"):
        resolve_config(simulator(name, how=how))


@pytest.mark.parametrize(("how", "message"), MISTAKES.items())
def test_a_mistake_that_shows_later_is_no_glitch(how, message):
    actor = make_actor(resolve_config(simulator("Wrong", how=how, after=20)), 2)
    with pytest.raises(apex_zmq.RunError, match=f"Wrong returned {message}"):
        play(actor, 50)


def test_arrays_of_one_number_are_numbers(tmp_path):
    overrides = {"stop": {"eval_return": 1, "env_steps": 20_000}, "replay.warmup_steps": 200}
    summary = apex_zmq.train(
        simulator("Wrong", how="array reward"), tmp_path, overrides, serial=True
    )
    assert summary["stop_reason"] == "eval_return"
