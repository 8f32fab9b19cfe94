"""The losses, gradients and priorities of the Q-learning algorithms, worked out step by step."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import torch

from tests.algorithms.losses.episodes import CHOICES, is_first, is_step
from tests.algorithms.losses.layers import head, linear, lstm, relu, seen, softmax, torso
from tests.algorithms.losses.updates import Run, expect_close, expect_gradients
from tests.pipeline import resolve_config

SEQUENCES = {"recurrent": True, "burn_in": 2, "sequence_length": 4, "sequence_stride": 3}
SEQUENCES |= {"n_step": 2, "priority_max_share": 0.7}
ATOMS = {"atoms": 7, "min_value": -2, "max_value": 2.5}
QUANTILES = {"quantiles": 3, "target_quantiles": 4, "acting_quantiles": 5}
MUNCHAUSEN = {**QUANTILES, "temperature": 0.4, "bonus_scale": 0.7, "bonus_floor": -0.5}
VARIANTS = {
    "plain": {},
    "scaled": {"reward_scale": 3, "normalize_observations": True},
    "huber": {"huber_loss": True, "clip_rewards": True, "reward_scale": 2},
    "single": {"double": False, "dueling": False, "n_step": 1},
    "noisy": {"noisy": True},
    "rescaled": {"rescale_values": True, "reward_scale": 10},
    "unrescaled": {"rescale_values": False},
    "recurrent": SEQUENCES,
    "no_burn_in": {"burn_in": 0},
}


class Step(NamedTuple):
    """What is constant in one step's loss."""

    online: dict
    target: dict
    features: np.ndarray  # the online network's
    allowed: np.ndarray
    action: int
    reward: float  # of n steps
    discount: float
    next_features: np.ndarray  # at the bootstrap
    next_target_features: np.ndarray
    next_allowed: np.ndarray


def unroll(run, w, held, start, count):
    """Returns the features of so many rows, by row. A burn-in has the `held` weights."""
    rows, features = run.rows, {}
    if "core.cell.weight_ih" not in w:
        return {t: torso(w, "torso", seen(w, rows, t)) for t in range(start, start + count)}
    begin = start - run.settings.burn_in
    state, previous = np.split(rows.state[begin].astype(float), [-CHOICES])
    for t in range(begin, start + count):
        own, reward = held if t < start else w, math.asinh(rows.reward[t])
        if is_first(t):
            state, previous, reward = 0 * state, 0 * previous, 0
        inputs = np.concatenate([torso(own, "torso", seen(own, rows, t)), previous, [reward]])
        features[t], state = lstm(own, "core", inputs, state)
        previous = np.eye(CHOICES)[rows.action[t]]
    return features


def work_out(run, rule, settings, target):
    """Returns the loss as a function of the weights, and each item's priority.

    `rule` gives a step's loss, as a function of the weights and its features, and its error.
    """
    rows, online, length = run.rows, run.online, run.window.trained
    losses, priorities = {}, []
    for start in run.items:
        ours, theirs = (
            unroll(run, w, w, start, length + settings.n_step) for w in (online, target)
        )
        errors = []
        for t in filter(is_step, range(start, start + length)):
            reward, discount, end = rows.n_step(t, settings)
            now = (ours[t], rows.allowed[t], rows.action[t], reward, discount)
            step = Step(online, target, *now, ours[end], theirs[end], rows.allowed[end])
            losses.setdefault(start, {})[t], error = rule(step, settings)
            errors.append(error)
        eta = settings.priority_max_share
        priorities.append(eta * max(errors) + (1 - eta) * np.mean(errors))

    def loss(w):
        terms = []
        for start, own in losses.items():
            features = unroll(run, w, online, start, length)
            terms += [float(rows.weight[start]) * each(w, features[t]) for t, each in own.items()]
        return np.mean(terms)

    return loss, priorities


def expect_the_update(name, rule, settings, imitation=None):
    run = Run(name, "masked", settings)
    burn_in = run.settings.burn_in * run.algorithm.recurrent
    if run.algorithm.recurrent:  # a state ends with the previous action
        run.rows.state[1:, -CHOICES:] = np.eye(CHOICES)[run.rows.action[:-1]]
    td_loss, priorities = work_out(run, rule, run.settings, run.target)

    def loss(w):
        terms, length = [], run.window.trained
        for start in run.shown:
            for t, features in unroll(run, w, run.online, start, length).items():
                q = np.where(run.rows.allowed[t], outputs(w, features)[:, 0], -np.inf)
                terms += [imitation(q, run.rows.action[t])] * (is_step(t) and t >= start)
        return td_loss(w) + (run.settings.imitation_cost * np.mean(terms) if terms else 0)

    (update,) = run.train(run.rows.batch(run.algorithm, burn_in))
    expect_close(update.statistics["loss"], loss(run.online))
    expect_close(update.priorities, priorities)
    expect_gradients(update, loss)


def expect_the_first_priorities(name, rule, settings):
    """An actor has no target network, and only the quantiles that it acts with."""
    run = Run(name, "masked", {**settings, "reward_scale": 2})
    found, settings = run.act(), run.settings
    if count := getattr(settings, "acting_quantiles", None):
        settings = settings.model_copy(update={"quantiles": count, "target_quantiles": count})
    expect_close(found, work_out(run, rule, settings, run.online)[1])


def outputs(w, features, name="head"):
    """Returns [..., actions, size]; if it is dueling, V + A - mean A (Wang et al., 2016, eq. 9)."""
    advantage = head(w, f"{name}.advantage", features).reshape(*features.shape[:-1], CHOICES, -1)
    if f"{name}.value.output.bias" not in w:
        return advantage
    value = head(w, f"{name}.value", features)[..., None, :]
    return value + advantage - advantage.mean(-2, keepdims=True)


def next_action(step, settings, values):
    """Returns the best allowed action at the bootstrap, by `values(weights, features)`."""
    q = values(step.target, step.next_target_features)
    if settings.double:
        q = values(step.online, step.next_features)
    return max(np.flatnonzero(step.next_allowed), key=lambda action: q[action])


def huber(d):
    return d**2 / 2 if abs(d) <= 1 else abs(d) - 0.5


def h(x, settings):
    return np.sign(x) * (np.sqrt(abs(x) + 1) - 1) + 0.001 * x if settings.rescale_values else x


def h_inverse(x, settings):
    """Pohlen et al., 2018, proposition A.2."""
    root = (np.sqrt(1 + 0.004 * (abs(x) + 1.001)) - 1) / 0.002
    return np.sign(x) * (root**2 - 1) if settings.rescale_values else x


def h_slope(x, settings):
    return (h(x + 1e-6, settings) - h(x - 1e-6, settings)) / 2e-6


def dqn(step, s):
    best = next_action(step, s, lambda w, features: outputs(w, features)[:, 0])
    later = h_inverse(outputs(step.target, step.next_target_features)[best, 0], s)
    goal = step.reward + step.discount * later  # in reward units
    held = outputs(step.online, step.features)[step.action, 0]
    slope = h_slope(h_inverse(held, s), s)

    def loss(w, features):
        q = outputs(w, features)[step.action, 0]
        return (
            huber(h(goal, s) - q) if s.huber_loss else (slope * (goal - h_inverse(q, s))) ** 2 / 2
        )

    return loss, abs(h(goal, s) - held)


def categorical(step, s):
    atoms = np.linspace(s.min_value, s.max_value, s.atoms)
    best = next_action(step, s, lambda w, features: softmax(outputs(w, features)) @ atoms)
    later = softmax(outputs(step.target, step.next_target_features)[best])
    goal = np.zeros(s.atoms)
    for atom, probability in zip(atoms, later, strict=True):  # Bellemare et al., 2017, eq. 7
        moved = min(max(step.reward + step.discount * atom, s.min_value), s.max_value)
        goal += probability * relu(1 - abs(moved - atoms) / (atoms[1] - atoms[0]))

    def loss(w, features):
        return -goal @ np.log(softmax(outputs(w, features)[step.action]))

    entropy = -sum(m * math.log(m) for m in goal if m > 0)
    return loss, loss(step.online, step.features) - entropy


def fractions(count):
    return (np.arange(count) + np.random.default_rng(0).random(count)) / count


def quantiles(w, features, taus):
    """Returns [actions, fractions] (Dabney et al., 2018, eq. 4)."""
    embedded = relu(linear(w, "head.embedding", np.cos(np.pi * np.outer(taus, np.arange(64)))))
    return outputs(w, features * embedded, "head.head")[..., 0].T


def towards_quantiles(step, s, goals):
    """Returns IQN's loss and error for target quantiles in reward units."""
    taus, targets = fractions(s.quantiles), h(goals, s)
    held = quantiles(step.online, step.features, taus)[step.action]
    value = h_inverse(held, s).mean()
    mean_goal = held.mean() + h_slope(value, s) * (goals.mean() - value)

    def loss(w, features):
        z, total = quantiles(w, features, taus)[step.action], 0.0
        if not s.huber_loss:  # this term alone moves the mean
            total, z = (mean_goal - z.mean()) ** 2 / 2, z - z.mean() + held.mean()
        for tau, quantile in zip(taus.tolist(), z.tolist(), strict=True):
            for d in (targets - quantile).tolist():
                size = huber(d) if s.huber_loss else abs(d)
                total += (tau if d >= 0 else 1 - tau) * size / len(targets)
        return total

    return loss, abs(targets.mean() - held.mean())


def implicit_quantiles(step, s):
    taus = fractions(s.acting_quantiles if s.double else s.target_quantiles)
    best = next_action(step, s, lambda w, x: h_inverse(quantiles(w, x, taus), s).mean(1))
    later = quantiles(step.target, step.next_target_features, fractions(s.target_quantiles))[best]
    return towards_quantiles(step, s, step.reward + step.discount * h_inverse(later, s))


def munchausen(step, s):
    def policy(z, allowed):
        actions = np.flatnonzero(allowed)
        return dict(zip(actions, softmax(z[actions].mean(1) / s.temperature), strict=True))

    now = policy(quantiles(step.online, step.features, fractions(s.quantiles)), step.allowed)
    bonus = s.bonus_scale * max(s.temperature * math.log(now[step.action]), s.bonus_floor)
    z = quantiles(step.target, step.next_target_features, fractions(s.target_quantiles))
    chances = policy(z, step.next_allowed).items()
    later = sum(p * (z[action] - s.temperature * math.log(p)) for action, p in chances)
    return towards_quantiles(step, s, step.reward + bonus + step.discount * later)


@pytest.mark.parametrize("variant", ["plain", "scaled", "huber", "single", "noisy", "rescaled"])
def test_apex_loss(variant):
    expect_the_update("apex", dqn, VARIANTS[variant])


@pytest.mark.parametrize("variant", ["plain", "scaled", "single", "recurrent"])
def test_rainbow_loss(variant):
    expect_the_update("rainbow", categorical, ATOMS | VARIANTS[variant])


@pytest.mark.parametrize("variant", ["plain", "huber", "single", "rescaled", "recurrent"])
def test_iqn_loss(variant):
    expect_the_update("iqn", implicit_quantiles, QUANTILES | VARIANTS[variant])


@pytest.mark.parametrize("variant", ["scaled", "huber"])
def test_btr_loss(variant):
    expect_the_update("btr", munchausen, MUNCHAUSEN | VARIANTS[variant])


@pytest.mark.parametrize("variant", ["rescaled", "huber", "unrescaled", "no_burn_in"])
def test_r2d2_loss(variant):
    expect_the_update("r2d2", dqn, SEQUENCES | VARIANTS[variant])


def test_apex_first_priorities():
    expect_the_first_priorities("apex", dqn, {})


def test_rainbow_first_priorities():
    expect_the_first_priorities("rainbow", categorical, ATOMS)


def test_iqn_first_priorities():
    expect_the_first_priorities("iqn", implicit_quantiles, QUANTILES)


def test_btr_first_priorities():
    expect_the_first_priorities("btr", implicit_quantiles, MUNCHAUSEN)


def test_r2d2_first_priorities():
    expect_the_first_priorities("r2d2", dqn, SEQUENCES)


def test_iqn_ranks_actions_by_the_mean_of_the_unscaled_quantiles():
    overrides = {"algorithm.rescale_values": True}
    iqn = resolve_config("iqn/cartpole", overrides).algorithm()
    returns = np.array([[0.0, 100.0], [40.0, 40.0]])  # the first is worth more, and looks less
    scaled = np.sqrt(returns + 1) - 1 + 0.001 * returns
    assert iqn.q_values(torch.tensor(scaled)).tolist() == pytest.approx([50, 40])


@pytest.mark.parametrize("variant", ["plain", "recurrent"])
def test_apex_loss_with_demonstrations(variant):
    def margin(q, shown):
        return max(q + 0.1 * (np.arange(CHOICES) != shown)) - q[shown]

    expect_the_update("apex", dqn, VARIANTS[variant] | {"imitation_cost": 0.7}, margin)


@pytest.mark.parametrize("variant", ["scaled", "recurrent"])
def test_cql_loss(variant):
    def conservative(q, taken):
        return math.log(sum(np.exp(q))) - q[taken]

    expect_the_update("cql", dqn, VARIANTS[variant] | {"imitation_cost": 0.7}, conservative)
