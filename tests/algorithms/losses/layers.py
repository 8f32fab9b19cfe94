"""The tests' small networks again, in NumPy and float64. `w` holds their weights by name."""

import numpy as np


def normal_draws(count):
    """Returns what a generator with the seed 0 draws first."""
    return np.random.default_rng(0).standard_normal(count, np.float32).astype(float)


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def linear(w, name, x):
    weight, bias = w[f"{name}.weight"], w[f"{name}.bias"]
    if f"{name}.weight_sigma" in w:  # factorised noise (Fortunato et al., 2018, eq. 10 and 11)
        draws = normal_draws(sum(weight.shape))
        noise = np.sign(draws) * np.sqrt(abs(draws))
        outward, inward = noise[: len(bias)], noise[len(bias) :]
        weight = weight + w[f"{name}.weight_sigma"] * np.outer(outward, inward)
        bias = bias + w[f"{name}.bias_sigma"] * outward
    return x @ weight.T + bias


def seen(w, rows, t):
    """Returns a network's input at row t: each part's two frames, normalized if it does that."""
    x = rows.stack(t).astype(float)
    if "observations.mean" in w:
        x = np.clip((x - w["observations.mean"]) / np.sqrt(w["observations.variance"]), -5, 5)
    return np.concatenate([x.reshape(2, -1)[:, part].ravel() for part in rows.parts])


def torso(w, name, x):
    return relu(linear(w, f"{name}.dense.0", x))


def head(w, name, x):
    return linear(w, f"{name}.output", relu(linear(w, f"{name}.dense.0", x)))


def lstm(w, name, x, state):
    """Returns the output, and the next state, which is the output and then the cell."""
    hidden, cell = state.reshape(2, -1)
    gates = w[f"{name}.cell.weight_ih"] @ x + w[f"{name}.cell.weight_hh"] @ hidden
    gates = gates + w[f"{name}.cell.bias_ih"] + w[f"{name}.cell.bias_hh"]
    enter, forget, new, leave = gates.reshape(4, -1)
    cell = sigmoid(forget) * cell + sigmoid(enter) * np.tanh(new)
    hidden = sigmoid(leave) * np.tanh(cell)
    return hidden, np.concatenate([hidden, cell])
