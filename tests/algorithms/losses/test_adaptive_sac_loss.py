"""The losses, gradients and priorities of adaptive SAC, worked out step by step."""

import math

import numpy as np
import pytest
import torch

from apex_zmq.algorithms import Noise
from tests.algorithms.losses.layers import normal_draws, relu, softmax
from tests.algorithms.losses.test_continuous_losses import MIDDLE, PARTS, imitation, squashed_sample
from tests.algorithms.losses.updates import Run, expect_close, expect_gradients, weights_of

ATOMS = np.linspace(-5, 5, 64)
UNIT = 1.5


def layers(w, name, number, x):
    for depth in range(3):
        x = relu(x / math.sqrt(np.mean(x**2))) if depth else x
        x = x @ w[f"{name}.weights.{depth}"][number] + w[f"{name}.biases.{depth}"][number, 0]
    return x


def sample(w, x, noise):
    return squashed_sample(layers(w, "policy.head", 0, x), noise)


def distributions(w, x, action):
    inputs = np.concatenate([x, action - MIDDLE])
    count = len(w["critics.layers.weights.0"])
    return softmax(np.array([layers(w, "critics.layers", i, inputs) for i in range(count)]))


def projected(values, probabilities):
    """Gives each atom the probability of the values near it (Bellemare et al., 2017, eq. 7)."""
    distance = abs(np.clip(values, -5, 5) - ATOMS[:, None]) / (ATOMS[1] - ATOMS[0])
    return relu(1 - distance) @ probabilities


@pytest.mark.parametrize(
    ("steps", "own"), [(2, {}), (4, {"critics": 3}), (3, {"clip_rewards": True, "gamma": 0.99})]
)
def test_adaptive_sac_loss(steps, own):
    expect_the_update("adaptive_sac", steps, own)


def test_adaptive_sac_loss_with_demonstrations():
    expect_the_update("adaptive_sac", 2, {"imitation_cost": 3})


def test_sac_bc_loss():
    expect_the_update("sac_bc", 3, {"imitation_cost": 3})


def expect_the_update(name, steps, own):
    settings = {"n_step": 4, "normalize_observations": False, "target_entropy": -0.7, **own}
    settings |= {"target_every_updates": 1, "target_update_rate": 0.25}
    run = Run(name, "box", settings, Noise)
    for name, value in {"return_steps": steps, "reward_unit": UNIT, "terminations": 0.1}.items():
        getattr(run.trainer.network.scales, name).fill_(value)
    online, rows, count = run.online, run.rows, len(run.items)
    gamma = min(run.settings.gamma, 1 - 1 / (6 * steps**1.5))
    used = run.settings.model_copy(update={"n_step": steps, "gamma": gamma})
    alpha, halved = math.exp(online["log_alpha"]), run.items[::2]
    draws = normal_draws((count + len(halved)) * PARTS).reshape(-1, PARTS)
    returns = {t: rows.n_step(t, used) for t in run.items}
    unit, goals = max(UNIT, *(abs(reward) / 4 for reward, _, _ in returns.values())), {}
    for t, noise in zip(run.items, draws, strict=False):
        reward, discount, end = returns[t]
        action, log_density = sample(online, rows.stack(end), noise)
        lowest = min(distributions(run.target, rows.stack(end), action), key=ATOMS.dot)
        goals[t] = projected(reward / unit + discount * (ATOMS - alpha * log_density), lowest)

    def error(w, t):
        return -(goals[t] * np.log(distributions(w, rows.stack(t), rows.action[t]))).sum()

    def value_loss(w):
        return np.mean([float(rows.weight[t]) * error(w, t) for t in run.items])

    stepped, policy_step = {}, run.trainer.context.optimizers["policy"].step

    def step(gradients, rate):  # the critics step first, and then judge the policy
        stepped.update(weights_of(run.trainer.network))
        policy_step(gradients, rate)

    run.trainer.context.optimizers["policy"].step = step
    (update,) = run.train(rows.batch(run.algorithm))
    pairs = [(rows.stack(t), noise) for t, noise in zip(halved, draws[count:], strict=True)]

    def policy_loss(w):
        drawn = [(x, *sample(w, x, noise)) for x, noise in pairs]
        return np.mean([alpha * p - min(distributions(stepped, x, a) @ ATOMS) for x, a, p in drawn])

    log_density = np.mean([sample(online, x, noise)[1] for x, noise in pairs])
    expect_close(update.statistics["value_loss"], value_loss(online))
    expect_close(update.statistics["policy_loss"], policy_loss(online))
    expect_close(update.priorities, [error(online, t) for t in run.items])
    expect_gradients(update, value_loss, "critics")

    def actions(w):
        return {t: sample(w, *pair)[0] for t, pair in zip(halved, pairs, strict=True)}

    values = [
        min(distributions(stepped, rows.stack(t), a) @ ATOMS) for t, a in actions(online).items()
    ]
    expect_gradients(
        update, lambda w: policy_loss(w) + imitation(run, actions(w), values), "policy"
    )
    expect_gradients(update, lambda w: -w["log_alpha"] * (log_density - 0.7 * PARTS), "log_alpha")
    after = weights_of(run.trainer.network)
    for name, moved in weights_of(run.trainer.context.target).items():
        if name.startswith("critics.layers"):
            expect_close(moved, 0.75 * run.target[name] + 0.25 * after[name])
    for name, weights in after.items():
        if name.startswith("average"):
            own_weights = after[name.replace("average", "policy")]
            expect_close(weights, online[name] + (own_weights - online[name]) / 300)
        elif name.endswith(("weights.0", "weights.1")):
            expect_close(torch.tensor(weights).norm(dim=1), 1)
