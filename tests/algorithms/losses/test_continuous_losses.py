"""The losses, gradients and priorities of DPG and SAC, worked out step by step.

An action has three parts: one between -1 and 1, one above 2, and one below -1.
"""

import math
from statistics import NormalDist

import numpy as np
import pytest

from apex_zmq.algorithms import Noise
from tests.algorithms.losses.layers import head, normal_draws, relu, seen, sigmoid, torso
from tests.algorithms.losses.updates import Run, expect_close, expect_gradients, weights_of

PARTS = 3
MIDDLE = np.array([0, 3, -2])
VARIANTS = {
    "plain": {"n_step": 3},
    "scaled": {"n_step": 2, "reward_scale": 3, "normalize_observations": True, "critics": 3},
    "layer_norm": {"n_step": 1, "critic_layer_norm": True, "clip_rewards": True},
    "shown": {"n_step": 2, "imitation_cost": 3},
}


def squash(u):
    return np.array([math.tanh(u[0]), 2 + np.logaddexp(0, u[1]), -1 - np.logaddexp(0, -u[2])])


def policy_outputs(w, x):
    return head(w, "policy.head", torso(w, "policy.torso", x))


def sample(w, x, noise):
    return squashed_sample(policy_outputs(w, x), noise)


def squashed_sample(outputs, noise):
    """Returns an action and its log-density (Haarnoja et al., 2018, eq. 20)."""
    mean, log_std = outputs.reshape(2, PARTS)
    std = np.exp(np.clip(log_std, -20, 2))
    u = mean + std * noise
    slopes = [1 / math.cosh(u[0]) ** 2, sigmoid(u[1]), sigmoid(-u[2])]
    densities = [NormalDist(mean[i], std[i]).pdf(u[i]) / slopes[i] for i in range(PARTS)]
    return squash(u), math.log(math.prod(densities))


def critics(w, x, action, settings):
    values = []
    for critic in range(settings.critics):
        y = np.concatenate([x, action - MIDDLE])
        for depth in range(3):
            if depth and settings.critic_layer_norm:
                y = (y - y.mean()) / math.sqrt(y.var() + 1e-5)
            weight, bias = (w[f"critics.{kind}.{depth}"][critic] for kind in ("weights", "biases"))
            y = (relu(y) if depth else y) @ weight + bias[0]
        values.append(y[0])
    return np.array(values)


def work_out_the_critics(run, bootstrap):
    """Returns their loss as a function of the weights, and each item's priority."""
    rows, s, goals = run.rows, run.settings, {}
    for item, t in enumerate(run.items):
        reward, discount, end = rows.n_step(t, s)
        goals[t] = reward + discount * bootstrap(item, end)

    def errors(w, t):
        return goals[t] - critics(w, seen(w, rows, t), rows.action[t], s)

    def loss(w):
        return np.mean([float(rows.weight[t]) * sum(errors(w, t) ** 2) / 2 for t in run.items])

    return loss, [abs(errors(run.online, t)).mean() for t in run.items]


def lowest_value(run, w, t):
    x = seen(w, run.rows, t)
    return min(critics(w, x, squash(policy_outputs(w, x)), run.settings))


def soft_value(run, policy, judges, t, noise):
    """Returns min Q - alpha log pi, with the run's first temperature and normalizer."""
    x = seen(run.online, run.rows, t)
    action, log_density = sample(policy, x, noise)
    alpha = math.exp(run.online["log_alpha"])
    return min(critics(judges, x, action, run.settings)) - alpha * log_density


def imitation(run, actions, values):
    """Returns TD3+BC's term for the actions that are demonstrated, given by their rows."""
    errors = [(actions[t] - run.rows.action[t]) ** 2 for t in run.shown if t in actions]
    weight = run.settings.imitation_cost
    return weight * np.mean(np.abs(values)) / 2.5 * np.mean(errors) if errors else 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_dpg_loss(variant):
    run = Run("dpg", "box", VARIANTS[variant])
    value_loss, priorities = work_out_the_critics(
        run, lambda _, t: lowest_value(run, run.target, t)
    )

    def policy_loss(w):
        terms = []
        for t in run.items:
            x = seen(w, run.rows, t)
            q = critics(run.online, x, squash(policy_outputs(w, x)), run.settings)
            terms.append(-float(run.rows.weight[t]) * q[0])
        return np.mean(terms)

    def actions(w):
        return {t: squash(policy_outputs(w, seen(w, run.rows, t))) for t in run.items}

    chosen = actions(run.online).items()
    values = [
        critics(run.online, seen(run.online, run.rows, t), a, run.settings)[0] for t, a in chosen
    ]
    (update,) = run.train(run.rows.batch(run.algorithm))
    expect_close(update.statistics["value_loss"], value_loss(run.online))
    expect_close(update.statistics["policy_loss"], policy_loss(run.online))
    expect_close(update.priorities, priorities)
    expect_gradients(update, value_loss, "critics")
    expect_gradients(
        update, lambda w: policy_loss(w) + imitation(run, actions(w), values), "policy"
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_sac_loss(variant):
    own = {"target_entropy": -0.7, "target_update_rate": 0.25}
    run = Run("sac", "box", VARIANTS[variant] | own, Noise)
    online, count = run.online, len(run.items)
    next_noise, noise = normal_draws(2 * count * PARTS).reshape(2, count, PARTS)
    pairs = [*zip(run.items, noise, strict=True)]
    value_loss, priorities = work_out_the_critics(
        run, lambda item, t: soft_value(run, online, run.target, t, next_noise[item])
    )
    (update,) = run.train(run.rows.batch(run.algorithm))
    stepped = weights_of(run.trainer.network)  # the critics step first, and then judge the policy
    log_density = np.mean([sample(online, seen(online, run.rows, t), z)[1] for t, z in pairs])

    def policy_loss(w):
        return -np.mean([soft_value(run, w, stepped, t, z) for t, z in pairs])

    expect_close(update.statistics["value_loss"], value_loss(online))
    expect_close(update.statistics["policy_loss"], policy_loss(online))
    expect_close(update.priorities, priorities)
    expect_gradients(update, value_loss, "critics")

    def actions(w):
        return {t: sample(w, seen(online, run.rows, t), z)[0] for t, z in pairs}

    chosen = actions(online).items()
    values = [min(critics(stepped, seen(online, run.rows, t), a, run.settings)) for t, a in chosen]
    expect_gradients(
        update, lambda w: policy_loss(w) + imitation(run, actions(w), values), "policy"
    )
    expect_gradients(update, lambda w: -w["log_alpha"] * (log_density - 0.7 * PARTS), "log_alpha")
    for name, moved in weights_of(run.trainer.context.target).items():
        if name.startswith("critics"):
            expect_close(moved, 0.75 * run.target[name] + 0.25 * stepped[name])


def test_dpg_first_priorities():
    run = Run("dpg", "box", VARIANTS["scaled"])
    found = run.act()
    expect_close(found, work_out_the_critics(run, lambda _, t: lowest_value(run, run.online, t))[1])


def test_sac_first_priorities():
    run = Run("sac", "box", VARIANTS["scaled"])
    found, w, noise = run.act(), run.online, normal_draws(PARTS)
    expect_close(found, work_out_the_critics(run, lambda _, t: soft_value(run, w, w, t, noise))[1])
