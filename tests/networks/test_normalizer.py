import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from apex_zmq.networks.normalizer import Normalizer


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=9), min_size=1, max_size=6))
def test_parts_add_up_to_the_moments_of_the_whole(masks):
    normalizer, kept = Normalizer((2,)), []
    for mask in map(torch.tensor, [*masks, [True]]):
        values = 1000 + torch.randn(1, len(mask), 2)
        normalizer.absorb(normalizer.measure(values, mask[None].float()))
        kept.append(values[0, mask].double())
    whole = torch.cat(kept).numpy()
    np.testing.assert_allclose(normalizer.mean, whole.mean(0), atol=1e-3)
    np.testing.assert_allclose(normalizer.variance, whole.var(0), atol=1e-2)
    assert [*normalizer.state_dict()] == ["count", "mean", "variance", "least_std", "resolution"]


def test_statistics_taken_from_the_values_do_not_move_the_values():
    normalizer, layer, features = Normalizer(()), torch.nn.Linear(3, 1), torch.randn(1, 8, 3) * 9
    values = normalizer.restore(layer(features))[..., 0].detach()
    for scale in range(1, 50):
        normalizer.absorb_behind(layer, normalizer.measure(scale * values, torch.ones(1, 8)))
    assert normalizer.std > 10 * values.std()
    torch.testing.assert_close(
        normalizer.restore(layer(features))[..., 0], values, atol=1e-2, rtol=0
    )
