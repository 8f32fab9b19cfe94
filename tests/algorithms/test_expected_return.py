"""With `init`'s config, what is maximized is the expected return, in any units and bounds."""

import numpy as np
import onnxruntime
import pytest

import apex_zmq
from apex_zmq.acting.policy import load_checkpoint
from apex_zmq.tools.export import export
from apex_zmq.tools.init import write_config
from tests.algorithms.test_learning import mean_return


def from_init(folder, task, kwargs, steps, **sets):
    sets = {key.replace("__", "."): value for key, value in sets.items()}
    sets |= {"env.kwargs": kwargs, "evaluation.episodes": 0, "network.hidden": [32]}
    write_config(f"tests.hard_cases:{task}", sets, folder / "config.yaml")
    apex_zmq.train(folder / "config.yaml", folder / "run", {"stop.env_steps": steps}, serial=True)
    return folder / "run"


@pytest.mark.parametrize(
    ("name", "chance"),
    [("apex", 0.25), ("rainbow", 0.25), ("iqn", 0.25), ("iqn", 0.05), ("r2d2", 0.25)],
)
def test_a_rare_prize_counts_in_full(tmp_path, name, chance):
    sets = {"network__recurrent": False, "algorithm__name": name}
    sets |= {"algorithm__epsilon": 1, "algorithm__reward_scale": 1}
    sets["algorithm__learning_rate"] = [[0, 1e-2], [10_000, 1e-3]]
    run = from_init(tmp_path, "Lottery", {"chance": chance}, 12_000, **sets)
    values = apex_zmq.load_policy(run).action_values(np.zeros(2))
    assert values == pytest.approx([0, 1.5], abs=0.3 if chance > 0.1 else 0.5)


@pytest.mark.parametrize("name", ["apex", "ppo"])
@pytest.mark.parametrize(
    "kwargs", [{"swing": 1e-6}, {"swing": 1e-22, "pay": 1e-7}, {"swing": 1e25}]
)
def test_any_unit_is_learnt(tmp_path, name, kwargs):
    run = from_init(tmp_path, "Sensor", kwargs, 8_000, algorithm__name=name)
    assert mean_return(run, 40) == pytest.approx(kwargs.get("pay", 1))


@pytest.mark.parametrize(
    ("name", "bound"), [("ppo", 5), ("appo", -300), ("sac", 300), ("adaptive_sac", 300)]
)
def test_an_action_with_one_bound_starts_inside_it(tmp_path, name, bound):
    steps = {"ppo": 10_000, "appo": 30_000}.get(name, 12_000)
    run = from_init(tmp_path, "Sensor", {"bound": bound}, steps, algorithm__name=name)
    assert mean_return(run, 40) > -0.2


def test_ppo_learns_from_minibatches_of_one_step(tmp_path):
    sets = {"algorithm__name": "ppo", "actors__envs": 4, "algorithm__unroll_length": 8}
    sets |= {"algorithm__minibatches": 32, "algorithm__passes": 2}
    assert mean_return(from_init(tmp_path, "Sensor", {}, 400, **sets), 40) == 1


@pytest.mark.parametrize(
    "kwargs",
    [
        {"level": 1.7e9, "swing": 10, "dtype": "float64"},
        {"level": 5e6, "swing": 0.1, "dtype": "float64", "nested": True},
        {"level": 1.7e15, "swing": 3e3, "dtype": "int64"},
    ],
)
def test_a_small_change_of_a_large_reading_is_learnt_and_exported(tmp_path, kwargs):
    run = from_init(tmp_path, "Sensor", kwargs, 8_000)
    assert mean_return(run, 40) == 1
    if "nested" in kwargs:
        (name,) = export(load_checkpoint(run, "last"), tmp_path / "policy.onnx")
        readings = np.array([[5e6 - 0.1, 0], [5e6 + 0.1, 0]])
        session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
        assert session.run(["action"], {name: readings})[0].tolist() == [0, 1]
