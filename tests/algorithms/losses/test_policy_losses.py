"""The losses and gradients of the policy-gradient algorithms, worked out step by step."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pytest
import torch

from tests.algorithms.losses.episodes import ends_a_return, has_future, is_first, is_step
from tests.algorithms.losses.layers import head, lstm, seen, softmax, torso
from tests.algorithms.losses.updates import Run, expect_close, expect_gradients

LENGTH, CLIP = 5, 0.1
SHARED = {"unroll_length": LENGTH, "trace_lambda": 0.7, "value_cost": 0.6, "entropy_cost": 0.3}
SHARED["normalize_advantages"] = False
PASSES = {"clip": CLIP, "passes": 2, "minibatches": 1}
VARIANTS = {
    "masked": {"trace_lambda": 1},
    "box": {"reward_scale": 3, "normalize_returns": True, "normalize_observations": True},
    "mixed": {"recurrent": True, "normalize_advantages": True, "clip_rewards": True},
}
COUNTS = {"masked": [3], "box": [], "mixed": [2, 3]}


class Policy(NamedTuple):
    """Independent parts: for each discrete one its allowed choices' chances, and Gaussians."""

    choices: list[dict[int, float]]
    normals: list[NormalDist]

    def density(self, action):
        parts = [*(own.get for own in self.choices), *(own.pdf for own in self.normals)]
        return math.prod(of(x) for of, x in zip(parts, np.ravel(action).tolist(), strict=True))

    def entropy(self):
        total = -sum(p * math.log(p) for own in self.choices for p in own.values())
        return total + sum(math.log(math.tau * math.e * own.variance) / 2 for own in self.normals)

    def kl(self, other):
        total = 0.0
        for p, q in zip(self.choices, other.choices, strict=True):
            total += sum(p[choice] * math.log(p[choice] / q[choice]) for choice in p)
        for p, q in zip(self.normals, other.normals, strict=True):
            spread = (p.variance + (p.mean - q.mean) ** 2) / q.variance
            total += math.log(q.stdev / p.stdev) + (spread - 1) / 2
        return total


class PolicyRun(Run):
    def __init__(self, name, variant, settings, unset=()):
        settings = {
            k: v for k, v in (SHARED | VARIANTS[variant] | settings).items() if k not in unset
        }
        # Between unrelated policies, no ratio would be anywhere near the clip.
        super().__init__(name, variant, settings, target_likeness=0.6)
        self.counts = COUNTS[variant]
        self.steps = [(i, t) for i in self.items for t in range(i, i + LENGTH) if is_step(t)]

    def outputs(self, w):
        """Returns the policies and the values, each by the item's first row and their own."""
        rows, policies, values = self.rows, {}, {}
        for start in self.items:
            state = rows.state[start].astype(float)
            for t in range(start, start + LENGTH + 1):
                x = torso(w, "torso", seen(w, rows, t))
                if len(state):
                    x, state = lstm(w, "core", x, 0 * state if is_first(t) else state)
                *logits, means = np.split(head(w, "policy", x), np.cumsum(self.counts, dtype=int))
                choices = []
                for part in logits:
                    allowed = np.flatnonzero(rows.allowed[t][: len(part)])
                    choices.append(dict(zip(allowed, softmax(part[allowed]), strict=True)))
                normals = [*map(NormalDist, means, np.exp(w.get("log_std", [])))]
                policies[start, t] = Policy(choices, normals)
                values[start, t] = head(w, "value", x)[0] * sigma(w) + w.get("returns.mean", 0)
        return policies, values

    def act_otherwise_than(self, w):
        """Stores likely actions and an actor's log-probabilities. Returns the ratios of `w`."""
        policies, ratios, rng = self.outputs(w)[0], {}, np.random.default_rng(1)
        for number, (start, t) in enumerate(self.steps):
            if normals := policies[start, t].normals:
                self.action(t)[-len(normals) :] = [rng.normal(x.mean, x.stdev) for x in normals]
            ratios[t] = (0.5, 0.95, 1.6, 0.85, 1.05, 1.15, 3)[number % 7]
            self.rows.log_prob[t] = math.log(policies[start, t].density(self.action(t)) / ratios[t])
        return ratios

    def action(self, t):
        return self.rows.action[t]

    def estimates(self, w, ratios=None):
        """Returns each step's advantage and value target, as the papers' sums over later steps.

        With ratios it is V-trace (Espeholt et al., 2018, eq. 1), and otherwise GAE (Schulman et
        al., 2016, eq. 16).
        """
        s, values, advantages = self.settings, self.outputs(w)[1], {}
        for start, t in self.steps:
            total, trace = 0.0, 1.0
            for k in range(t, start + LENGTH):
                later = s.gamma * values[start, k + 1] if has_future(k + 1) else 0
                rho = min(1, ratios[k]) if ratios else 1
                total += trace * rho * (self.rows.reward_at(k + 1, s) + later - values[start, k])
                trace *= s.gamma * s.trace_lambda * rho
                if ends_a_return(k + 1):
                    break
            advantages[start, t] = total
        mean, std = 0, sigma(w)
        if s.normalize_advantages:
            mean, std = np.mean([*advantages.values()]), np.std([*advantages.values()])
        return {step: ((a - mean) / std, values[step] + a) for step, a in advantages.items()}

    def expect(self, update, estimates, objective):
        """`objective` takes a step, its policy, its action's density and its advantage."""
        s = self.settings

        def loss(w):
            (policies, values), terms = self.outputs(w), []
            for step, (advantage, goal) in estimates.items():
                policy = policies[step]
                gain = objective(step, policy, policy.density(self.action(step[1])), advantage)
                error = (values[step] - goal) / sigma(w)
                terms.append(
                    -gain + s.value_cost * error**2 / 2 - s.entropy_cost * policy.entropy()
                )
            return np.mean(terms)

        expect_close(update.statistics["loss"], loss(update.weights))
        expect_gradients(update, loss)


def sigma(w):
    return math.sqrt(w.get("returns.variance", 1))


def log_likelihood(step, policy, density, advantage):
    return advantage * math.log(density)


def clipped(ratio, advantage):
    """Moving the ratio the way that the advantage wants gains nothing beyond the clip."""
    return advantage * (min(ratio, 1 + CLIP) if advantage > 0 else max(ratio, 1 - CLIP))


def expect_every_side_of_the_clip(ratios, estimates):
    outside = [step for step, ratio in ratios.items() if abs(ratio - 1) > CLIP]
    assert len(outside) < len(ratios)
    assert len({(ratios[step] > 1, estimates[step][0] > 0) for step in outside}) == 4


@pytest.mark.parametrize("variant", VARIANTS)
def test_impala_loss(variant):
    run = PolicyRun("impala", variant, {})
    estimates = run.estimates(run.online, run.act_otherwise_than(run.online))
    (update,) = run.train(run.rows.batch(run.algorithm))
    run.expect(update, estimates, log_likelihood)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a3c_loss(variant):
    """An actor computes the gradient, with each item as the unroll of one environment."""
    run = PolicyRun("a3c", variant, {})
    run.act_otherwise_than(run.online)  # which must make no difference
    chunk = run.rows.windows(run.window)
    chunk["version"] = np.zeros(chunk["flags"].shape, int)
    chunk["state"] = chunk["state"][:, None].repeat(run.window.size, axis=1)
    item, kind = run.algorithm.describe_items(chunk, run.trainer.context), run.algorithm.batch_class
    (update,) = run.train(kind(*(torch.from_numpy(item[name][0]) for name in kind._fields)))
    run.expect(update, run.estimates(run.online), log_likelihood)


@pytest.mark.parametrize("variant", VARIANTS)
def test_ppo_loss(variant):
    """The second pass has new weights, and still the first one's advantages and targets."""
    run = PolicyRun("ppo", variant, PASSES)
    ratios, estimates = run.act_otherwise_than(run.online), run.estimates(run.online)
    expect_every_side_of_the_clip({step: ratios[step[1]] for step in run.steps}, estimates)

    def objective(step, policy, density, advantage):
        return clipped(density / math.exp(run.rows.log_prob[step[1]]), advantage)

    first, second = run.train(run.rows.batch(run.algorithm))
    run.expect(first, estimates, objective)
    run.expect(second, estimates, objective)


@pytest.mark.parametrize("variant", VARIANTS)
def test_appo_loss(variant):
    run = PolicyRun("appo", variant, PASSES | {"kl_cost": 0.4})
    estimates = run.estimates(run.target, run.act_otherwise_than(run.target))
    anchors, policies = run.outputs(run.target)[0], run.outputs(run.online)[0]

    def ratio(step, policy):
        return policy.density(run.action(step[1])) / anchors[step].density(run.action(step[1]))

    def objective(step, policy, density, advantage):
        return clipped(ratio(step, policy), advantage) - 0.4 * anchors[step].kl(policy)

    expect_every_side_of_the_clip({x: ratio(x, policies[x]) for x in run.steps}, estimates)
    first, second = run.train(run.rows.batch(run.algorithm))
    run.expect(first, estimates, objective)
    run.expect(second, estimates, objective)


@pytest.mark.parametrize("variant", VARIANTS)
def test_bc_loss(variant):
    settings = {"normalize_returns": variant == "box"}
    run = PolicyRun("bc", variant, settings, unset=["normalize_advantages"])
    run.rows.state[:] = 0
    run.act_otherwise_than(run.online)  # which must make no difference
    (update,) = run.train(run.rows.batch(run.algorithm))
    run.expect(update, run.estimates(run.online), lambda _, __, density, ___: math.log(density))
