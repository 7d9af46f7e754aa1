from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from deepbelief import DBNClassifier
from deepbelief.kernels import private, products
from deepbelief.kernels.noise import Noise
from deepbelief.kernels.products import outer_sum, product
from deepbelief.kernels.state import Stateful, UnsavableState, restore, snapshot
from deepbelief.kernels.threads import threads_for

sizes = st.sampled_from([1, 3, 64, 131, 300])


@given(sizes, sizes, sizes, st.booleans(), st.booleans())
def test_products_match_float64_in_every_layout(m, k, n, flip_left, flip_right):
    noise = Noise(0)
    left = noise.normal((k, m)).T if flip_left else noise.normal((m, k + 2))[:, :k]
    right, bias = noise.normal((n, k)).T if flip_right else noise.normal((k, n)), noise.normal((n,))
    expected = left.double() @ right.double()
    for prefers_onednn in False, True:
        with patch.object(products, "PREFERS_ONEDNN", prefers_onednn):
            assert_close(product(left, right, bias).double(), expected + bias, atol=1e-3, rtol=0)
            assert_close(outer_sum(left.T, right).double(), expected, atol=1e-3, rtol=0)
            stack = product(left, torch.stack([right, -right]), torch.stack([bias, -bias]))
            assert_close(stack.double(), torch.stack([expected + bias, -expected - bias]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("is_wide", [False, True])
def test_onednn_is_for_wide_processors_that_are_not_intels(monkeypatch, is_wide):
    monkeypatch.setattr(private, "_HAS_WIDE_ONEDNN", is_wide)
    choices = [private.prefers_onednn(name) for name in ("Intel Xeon 2.00GHz", "AMD EPYC 9B45", "")]
    assert choices == [False, is_wide, is_wide]


def test_cheap_noise_has_the_stated_moments():
    noise, shape = Noise(0), (400_001,)
    for values in noise.jitter(shape), noise.signs(shape):
        assert (float(values.mean()), float(values.var())) == pytest.approx((0, 1), abs=0.006)
    mask = noise.keep_mask(shape, 0.25)
    assert (float(mask.mean()), float((mask == 0).float().mean())) == pytest.approx((1, 0.25), abs=0.004)


def test_the_thread_limit_is_private_and_put_back():
    before = torch.get_num_threads()
    with threads_for(1), ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == 1
        assert pool.submit(torch.get_num_threads).result() == before
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("hidden_units", ["bernoulli", "relu"])
def test_public_calls_stand_in_for_missing_private_ones(digits, monkeypatch, hidden_units):
    def fit():
        settings = {"pretrain_epochs": 1, "finetune_epochs": 1, "batch_size": 300, "weight_decay": 0.1}
        return DBNClassifier((100, 20), hidden_units=hidden_units, random_state=0, **settings).fit(*digits)

    monkeypatch.setattr(products, "PREFERS_ONEDNN", True)
    expected = fit().predict_proba(digits[0])
    for name in "_LINEAR", "_SGD", "_ADAMW", "_SIGMOID_BACKWARD", "_RELU_BACKWARD", "_BELOW_AUTOGRAD":
        monkeypatch.setattr(private, name, None)
    np.testing.assert_allclose(fit().predict_proba(digits[0]), expected, atol=2e-3)


class Holder(Stateful):
    def __init__(self, **state):
        vars(self).update(state)


def test_a_snapshot_holds_all_state_or_raises():
    def holder(n):
        return Holder(a={"b": [np.full(2, n), n]}, c=(torch.full((2,), n),), d=np.float32(n), name="fixed")

    fresh = holder(0)
    restore(fresh, snapshot(holder(3)))
    assert (fresh.a["b"][0].tolist(), fresh.a["b"][1], fresh.c[0].tolist(), fresh.d) == ([3, 3], 3, [3, 3], 3)
    for value in {1}, np.random.RandomState(0), [object()]:
        with pytest.raises(UnsavableState, match="cannot hold seen"):
            snapshot(Holder(seen=value))
    with pytest.raises(UnsavableState, match="late"):
        restore(Holder(late=None), snapshot(Holder(late=torch.ones(1))))
