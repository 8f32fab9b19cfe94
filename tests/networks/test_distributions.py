import numpy as np
import pytest
import torch
from torch import distributions

from apex_zmq.networks.distributions import Categoricals, Gaussians
from apex_zmq.networks.noise import Noise


def categoricals(counts, shape):
    ours = Categoricals(counts, shape)

    def parts(parameters):
        return [distributions.Categorical(logits=part) for part in parameters.split(counts, -1)]

    return ours, ours.normalize(torch.randn(2, sum(counts))), parts


def gaussians():
    def parts(parameters):
        return [
            distributions.Normal(parameters[..., i], parameters[..., 2 + i].exp()) for i in (0, 1)
        ]

    return Gaussians(), torch.randn(2, 4) / 2, parts


@pytest.mark.parametrize(
    "make", [lambda: categoricals((4,), ()), lambda: categoricals((2, 3), (2,)), gaussians]
)
def test_they_agree_with_torchs_distributions(make):
    ours, (first, second), parts = make()
    many = first.expand(20_000, -1)
    drawn = ours.choose(many, Noise(np.random.default_rng(0)))
    actions = drawn.reshape(len(many), -1).unbind(1)
    log_prob = sum(part.log_prob(a) for part, a in zip(parts(many), actions, strict=True))
    entropy = sum(part.entropy() for part in parts(first))
    kl = sum(map(distributions.kl_divergence, parts(first), parts(second)))
    torch.testing.assert_close(ours.log_prob(many, drawn), log_prob)
    torch.testing.assert_close((ours.entropy(first), ours.kl(first, second)), (entropy, kl))
    assert -log_prob.mean().item() == pytest.approx(entropy.item(), abs=0.03)  # so draws are right
    assert ours.choose(first, None).flatten().tolist() == [part.mode for part in parts(first)]
