"""The GPU's code paths, on the `meta` device and with stand-ins for the driver."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from apex_zmq import algorithms
from apex_zmq.acting.agent import Agent
from apex_zmq.algorithms.apex import Apex
from apex_zmq.config.schema import Config
from apex_zmq.errors import ConfigError
from apex_zmq.networks.noise import Noise
from apex_zmq.networks.torsos import use_bfloat16
from apex_zmq.system.devices import pick_device
from tests.gpu.meta_device import META, DeviceFault, FakeCuda, refusing_faults
from tests.gpu.runs import FORMS, SmallRun, small_config
from tests.pipeline import resolve_config, toy


@pytest.fixture
def cuda(monkeypatch):
    """No graph can be made, so updates are eager."""
    monkeypatch.setattr(Config, "captures", lambda *_: False)
    return FakeCuda(monkeypatch)


@pytest.mark.parametrize("inputs", ["vector", "image", "nested", "own"])
@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_an_update_stays_on_the_device_and_never_waits_for_it(cuda, name, recurrent, inputs):
    run = SmallRun(small_config(name, recurrent, inputs), META)
    with refusing_faults():
        while run.trainer.updates < 2:  # the second also copies any target network
            run.train()
    assert run.trainer.loss_sum.is_meta


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda q: q * torch.ones(q.shape), "mixes a CPU tensor"),
        (lambda q: q[torch.arange(len(q))], "mixes a CPU tensor"),
        (lambda q: q / q.max().item(), "is read from the device"),
        (lambda q: q if q.isfinite().all() else 0, "is read from the device"),
        (lambda q: q * torch.ones(1).to(q.device), "blocking copy to meta"),
        (lambda q: q * torch.tensor([1.0], device=q.device), "blocking copy to meta"),
        (lambda q: q.cpu(), "blocking copy to cpu"),
    ],
)
def test_a_planted_fault_is_found(cuda, monkeypatch, fault, message):
    run, q_values = SmallRun(small_config("apex", False, "vector"), META), Apex.q_values
    monkeypatch.setattr(Apex, "q_values", lambda *given: fault(q_values(*given)))
    with pytest.raises(DeviceFault, match=message), refusing_faults():
        run.train()


def test_no_thread_touches_another_gpu(cuda):
    run = SmallRun(small_config("apex", False, "image"), META)
    with ThreadPoolExecutor() as prefetcher, refusing_faults():
        [*run.pipeline.train(prefetcher.submit(run.load).result())]
    assert cuda.touched == {META}


def test_a_requests_priorities_are_read_together_once_the_gpu_has_finished_them(cuda):
    run, keys, handed = SmallRun(small_config("apex", False, "vector"), META), [], []
    with refusing_faults():
        for request in range(3):
            batches = run.pipeline.draw(run.replay, [], 3)
            keys.append([key for batch in batches for key in batch.items["key"].tolist()])
            for batch in batches:
                handed += [x for update in run.pipeline.train(batch) for x in update.priorities]
            assert len(handed) == cuda.event.synchronize.call_count == request
    assert [each.keys.tolist() for each in handed] == keys[:2]
    assert len(handed[0].values) == 3 * 8


@pytest.mark.parametrize("inputs", ["vector", "image", "nested"])
@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_acting_stays_on_the_device_and_waits_for_it_once(cuda, name, recurrent, inputs):
    resolved = small_config(name, recurrent, inputs)
    agent, step = Agent(resolved, 3, META), resolved.environments(3).reset(0)
    with refusing_faults():
        action = agent.act(step, np.random.default_rng(0))["action"]
    assert (len(action), cuda.event.synchronize.call_count, cuda.touched) == (3, 1, {META})


@pytest.mark.parametrize(("name", "recurrent"), FORMS)
def test_an_update_takes_no_random_number_from_the_host(cuda, monkeypatch, name, recurrent):
    run = SmallRun(small_config(name, recurrent, "vector"), META)
    monkeypatch.delattr(Noise, "draw")
    with refusing_faults():
        run.train()
    assert run.trainer.updates


@pytest.mark.parametrize("name", ["apex", "impala"])
def test_the_wait_for_a_saturated_gpu_is_reported(cuda, name):
    run = SmallRun(small_config(name, False, "vector"), META)
    with refusing_faults():
        run.train()
        run.pipeline.take_device_report()
        cuda.event.synchronize.side_effect = lambda: time.sleep(0.5)
        run.train()
        assert 0.1 < run.pipeline.take_device_report()["gpu_wait_share"] <= 1
    assert run.pipeline.take_device_report()["gpu_wait_share"] == 0


@pytest.mark.parametrize(
    ("config", "is_rounded"),
    [
        (toy("Script"), False),
        (toy("Match", form="discrete"), False),
        (toy("Match", form="float HWC"), False),
        ({"env": {"id": "tests.toys:Panel"}}, False),  # an image, and a vector of floats
        (toy("Noise"), True),
    ],
)
def test_a_users_torso_runs_in_bfloat16_only_on_images_of_bytes(cuda, config, is_rounded):
    resolved = resolve_config(config, {"network.torso": "tests.torsos:Everything"})
    torso, stored = (
        algorithms.build(*resolved).network.torso.eval(),
        resolved.spaces.observation.stored,
    )
    observation = torch.ones(2, *stored.shape, dtype=getattr(torch, stored.dtype))
    on_actors = torso(observation)
    use_bfloat16(torso, torch.device("cuda:1"))
    assert torch.equal(torso(observation), on_actors) != is_rounded


def plug_in(monkeypatch, capability, built):
    answers = {"is_available": True, "device_count": 1, "get_device_name": "Some Card"}
    answers |= {"get_device_capability": capability, "get_arch_list": built.split()}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize(
    ("capability", "built"),
    [
        ((8, 9), "sm_75 sm_86 sm_90"),
        ((9, 0), "sm_90a"),
        ((12, 0), "sm_100 sm_120"),
        ((12, 0), "sm_90 compute_90"),
        ((9, 4), "gfx90a gfx942"),
    ],
)
def test_a_gpu_with_kernels_is_taken(monkeypatch, capability, built):
    plug_in(monkeypatch, capability, built)
    assert pick_device("auto") == pick_device("cuda") == torch.device("cuda:0")


@pytest.mark.parametrize(
    ("capability", "built"),
    [((6, 1), "sm_75 sm_120 compute_120"), ((7, 0), "sm_75 sm_80"), ((12, 0), "sm_50 sm_90")],
)
def test_a_gpu_without_kernels_is_passed_over_or_refused(monkeypatch, caplog, capability, built):
    plug_in(monkeypatch, capability, built)
    reason = "no kernels for cuda:0 (Some Card, sm_{}{}), only for sm_".format(*capability)
    assert pick_device("auto") == pick_device("auto") == torch.device("cpu")
    assert caplog.text.count(reason) == 1
    for name in ("cuda", "cuda:0"):
        with pytest.raises(ConfigError, match=r"learner\.device: ") as refusal:
            pick_device(name)
        assert reason in str(refusal.value)
