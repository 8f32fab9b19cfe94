"""What the machine can do with nothing of this package: the emulator, and a Q-learning update."""

import multiprocessing
import time

import ale_py
import numpy as np
import torch
from torch import nn

from apex_zmq.system.resources import usable_cores
from benchmarks.gpu.updates import per_second


def emulator_on_all_cores(game, seconds):
    with multiprocessing.get_context("spawn").Pool(cores := usable_cores()) as pool:
        start = time.time() + 10 + cores  # by when all have imported their libraries
        return sum(pool.starmap(_emulate, [(game, start, seconds)] * cores))


def _emulate(game, start, seconds):
    games = ale_py.AtariVectorEnv(game, 16, num_threads=1, stack_num=1)
    games.reset(seed=0)
    rng, choices = np.random.default_rng(0), games.single_action_space.n
    time.sleep(max(0, start - time.time()))
    return 16 * per_second(lambda: games.step(rng.integers(choices, size=16)), seconds)


def q_learning_samples(device, batch, seconds):
    """Samples a second of a double, dueling update, drawn by priority from frames on the device.

    It is one CUDA graph of plain torch, in bfloat16, on 4x4 blocks as channels.
    """
    on_gpu = device.type == "cuda"
    rows = 500_000 if on_gpu else 1_000
    frames = torch.randint(256, (rows, 21, 21, 16), dtype=torch.uint8, device=device)
    weights, offsets = torch.rand(rows, device=device), torch.arange(7, device=device)
    online, target = (_nature().to(device, memory_format=torch.channels_last) for _ in range(2))
    optimizer = torch.optim.Adam(online.parameters(), fused=True, capturable=on_gpu)

    def values(network, stack):
        with torch.autocast(device.type, torch.bfloat16, on_gpu, cache_enabled=False):
            x = stack.permute(0, 2, 3, 1, 4).flatten(3).permute(0, 3, 1, 2)
            outputs = network(x.to(torch.bfloat16 if on_gpu else torch.float32) / 255).float()
        return outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)

    def update():
        ends = weights.cumsum(0)
        drawn = torch.searchsorted(ends, ends[-1] * torch.rand(batch, device=device)) % rows
        window = frames.view(torch.int64)[(drawn[:, None] + offsets) % rows].view(torch.uint8)
        with torch.no_grad():
            best = values(online, window[:, 3:]).argmax(1, keepdim=True)
            goal = 0.97 * values(target, window[:, 3:]).gather(1, best)[:, 0]
        errors = goal - values(online, window[:, :4])[:, 0]
        optimizer.zero_grad()
        (weights[drawn] ** -0.4 * errors**2).mean().backward()
        nn.utils.clip_grad_norm_(online.parameters(), 40)
        optimizer.step()
        weights[drawn] = (errors.detach().abs() + 1e-6) ** 0.6

    if not on_gpu:
        return batch * per_second(update, seconds)
    torch.backends.cudnn.benchmark = True
    for _ in range(3):
        update()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        update()
    return batch * per_second(graph.replay, seconds, torch.cuda.synchronize)


def _nature():
    layers = [nn.Conv2d(64, 32, 2), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    layers = [each for layer in layers for each in (layer, nn.ReLU())]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Linear(1024, 7)
    )
