"""By default a user's code means what it says in Python, and the package's own parts are a tape."""

import pytest
import torch

from apex_zmq.capture import recording
from apex_zmq.display.bottleneck import bottleneck
from apex_zmq.errors import ConfigError
from apex_zmq.tools.check import check
from tests.gpu.runs import SmallRun, small_config
from tests.monitoring.test_live import running

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def trained(name, recurrent, sets, batches=14):
    run = SmallRun(small_config(name, recurrent, "vector", sets), torch.device("cpu"))
    for _ in range(batches):
        run.train()
    return run


def path_of_an_equal_run(name, recurrent, sets, capture=None):
    eager, found = (
        trained(name, recurrent, sets | {"learner.capture": x}) for x in (False, capture)
    )
    torch.testing.assert_close(found.trainer.state(), eager.trainer.state(), rtol=0, atol=0)
    return found.trainer.path


@pytest.mark.parametrize("torso", ["LateStart", "Checkpointed", "Rebinding"])
@pytest.mark.parametrize(
    ("name", "recurrent"), [("apex", False), ("r2d2", True), ("sac", False), ("ppo", False)]
)
def test_a_torso_runs_as_python_inside_the_tape(name, recurrent, torso):
    sets = {"network.torso": f"tests.hard_cases:{torso}"} | (
        {"algorithm.passes": 1} if name == "ppo" else {}
    )
    assert path_of_an_equal_run(name, recurrent, sets) == "tape"


def test_an_actors_gradient_follows_its_torso():
    sets = {"network.torso": "tests.hard_cases:LateStart"}
    runs = [trained("a3c", False, sets | {"learner.capture": x}, 0) for x in (False, None)]
    torch.testing.assert_close(*([chunk.items for chunk in run._chunks] for run in runs))
    assert runs[1]._chunks[-1].items["gradient"][0, 0, :8].any()


def test_an_algorithm_of_ones_own_stays_eager_and_status_says_when_capture_would_pay():
    sets = {"algorithm.name": "tests.hard_cases:FadingBonus"}
    assert path_of_an_equal_run("apex", False, sets) == "eager"
    status = running(learner=0.98) | trained("apex", False, sets, 1).pipeline.take_device_report()
    assert "learner.capture=true" in bottleneck(status | {"updates_per_second": 300})
    assert "capture" not in bottleneck(status | {"updates_per_second": 3})


@pytest.mark.parametrize("capture", [None, True])
@pytest.mark.parametrize("torso", ["Scripted", "Branching"])
def test_what_cannot_be_recorded_still_trains(torso, capture):
    sets = {"network.torso": f"tests.hard_cases:{torso}", "learner.capture": capture}
    assert trained("apex", False, sets, 7).trainer.updates == 7


@pytest.mark.parametrize("broken", ["_Recorder.__enter__", "_written", "_obstacle"])
def test_a_change_to_torchs_private_interfaces_leaves_it_eager(monkeypatch, broken):
    monkeypatch.setattr(f"{recording.__name__}.{broken}", lambda *_: 1 / 0)
    assert path_of_an_equal_run("apex", False, {}) == "eager"


@pytest.mark.parametrize("torso", ["LateStart", "Checkpointed", "Scripted"])
def test_check_compares_what_a_user_asks_to_capture(monkeypatch, torso):
    monkeypatch.setattr("apex_zmq.tools.capture_check._MOST_UPDATES", 40)
    monkeypatch.setattr("apex_zmq.tools.check._SECONDS", 0.1)
    sets = {"network.torso": f"tests.hard_cases:{torso}", "learner.capture": True}
    sets |= {"network.torso_kwargs.quiet": 30} if torso == "LateStart" else {}
    findings = check(small_config("apex", False, "vector", sets))
    if torso == "LateStart":
        with pytest.raises(ConfigError, match=r"after 40 updates, .* differs from eager"):
            dict(findings)
    else:  # the proof finds that the recomputed mask differs
        said = "runs eagerly" if torso == "Checkpointed" else "gives eager torch's weights"
        assert said in dict(findings)["capture"]


@pytest.mark.parametrize("capture", [False, None])
def test_layers_may_be_frozen_and_thawed_during_a_run(capture):
    sets = {"network.torso": "tests.hard_cases:Swapping", "learner.capture": capture}
    run, biases = trained("apex", False, sets, 0), []
    torso = run.trainer.network.torso.own.module
    for batches in (0, 8, 2, 8):
        for _ in range(batches):
            run.train()
        biases.append(torch.stack([torso.early.bias, torso.late.bias]).detach())
    moved = torch.stack(biases).diff(dim=0).any(-1).tolist()
    assert (moved[0], moved[2]) == ([True, False], [False, True])
