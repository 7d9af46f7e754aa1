import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import frequencies, joint_table, tiny_layer
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from deepbelief.core.fitness import Fitness
from deepbelief.core.linalg import outer_sum, product, threads_for
from deepbelief.core.losses import LOGISTIC, SOFTMAX, SQUARED
from deepbelief.core.network import Network
from deepbelief.core.noise import Noise
from deepbelief.core.rows import Rows
from deepbelief.core.tempering import TemperedChains
from deepbelief.optimizers.conjugate import conjugate_gradient
from deepbelief.training.loop import batches
from deepbelief.training.surface import Surface

sizes = st.sampled_from([1, 3, 64, 131, 300])


@given(sizes, sizes, sizes, st.booleans(), st.booleans())
def test_products_match_float64_in_every_layout(m, k, n, flip_left, flip_right):
    noise = Noise(0)
    left = noise.normal((k, m)).T if flip_left else noise.normal((m, k + 2))[:, :k]
    right, bias = noise.normal((n, k)).T if flip_right else noise.normal((k, n)), noise.normal((n,))
    expected = left.double() @ right.double()
    assert_close(product(left, right, bias).double(), expected + bias, atol=1e-3, rtol=0)
    assert_close(outer_sum(left.T, right).double(), expected, atol=1e-3, rtol=0)


def test_free_energy_sums_out_the_hidden_units():
    from conftest import all_states

    layer = tiny_layer()
    energies = layer.free_energy(torch.tensor(all_states(4), dtype=torch.float32))
    np.testing.assert_allclose(-energies, np.log(joint_table(layer).sum(1)), atol=1e-5)


@pytest.mark.parametrize("n_temperatures", [1, 4])
def test_chains_reach_the_model_distribution(n_temperatures):
    layer, noise = tiny_layer(scale=1.5), Noise(0)
    chains = TemperedChains(layer, torch.zeros(20_000, 4), noise.uniform((10, 4)), n_temperatures)
    marginal = joint_table(layer).sum(1)
    np.testing.assert_allclose(frequencies(chains.advance(layer, noise, 60)), marginal / marginal.sum(), atol=0.012)


def test_rescaling_a_gaussian_layer_keeps_the_model():
    layer, shift, rows = tiny_layer(visible_units="gaussian"), torch.arange(4.0), Noise(0).normal((5, 4))
    moved = layer.rescaled(shift, 3.0)
    assert_close(moved.free_energy(shift + 3 * rows), layer.free_energy(rows))
    assert_close(moved.down(moved.up(shift + 3 * rows)), shift + 3 * layer.down(layer.up(rows)))


def test_a_population_scores_as_its_individuals_do():
    layer, noise = tiny_layer(), Noise(1)
    population, rows = noise.normal((6, 19)), noise.uniform((7, 4))
    expected = []
    for vector in population:
        weights, visible_bias, hidden_bias = vector[:12].view(4, 3), vector[12:16], vector[16:]
        rebuilt = torch.sigmoid(torch.sigmoid(rows @ weights + hidden_bias) @ weights.T + visible_bias)
        expected.append(((rows - rebuilt) ** 2).sum(1).mean())
    assert_close(Fitness().score(layer.unflatten(population), rows, rows), torch.stack(expected))


@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize(
    ("loss", "oracle"),
    [
        (SOFTMAX, lambda z, t: torch.nn.functional.cross_entropy(z, t, reduction="sum")),
        (LOGISTIC, lambda z, t: torch.nn.functional.binary_cross_entropy_with_logits(z, t, reduction="sum")),
        (SQUARED, lambda z, t: ((z - t) ** 2).sum() / 2),
    ],
)
def test_backpropagation_matches_autograd(loss, oracle, dropout):
    noise, widths = Noise(0), [5, 6, 7, 4, 3]
    weights = [noise.normal(shape) for shape in itertools.pairwise(widths)]
    network = Network(weights, [noise.normal((n,)) for n in widths[1:]], ["relu", "bernoulli", "linear", "linear"])
    rows, targets = noise.normal((9, 5)), noise.normal((9, 3)).softmax(1)
    masks = network.dropout_masks(9, dropout, noise)
    trace = network.forward(rows, masks)
    deltas = network.deltas(trace, loss.gradient(trace.outputs, targets))

    leaves = [tensor.clone().requires_grad_() for tensor in [*network.parameters, rows]]
    values = leaves[-1]
    for index, activation in enumerate([torch.relu, torch.sigmoid, torch.clone, torch.clone]):
        values = activation(values @ leaves[index] + leaves[4 + index]) * (masks[index] if index < len(masks) else 1)
    total = oracle(values, targets)
    assert_close(loss.per_row(trace.outputs, targets).sum(), total.detach())
    ours = [*network.gradients(trace, deltas), network.input_gradient(deltas)]
    theirs = list(torch.autograd.grad(total, leaves))
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)

    # A line search that comes to these parameters from elsewhere sees the same loss and gradient.
    elsewhere = Network([w * 0.5 for w in network.weights], [b + 1 for b in network.biases], network.units)
    start = Surface(elsewhere, loss, rows, targets, torch.full((9, 1), 3.0), masks).start()
    direction = (torch.cat([p.flatten() for p in network.parameters]) - start.parameters) / 2
    end = start.along(direction)(0.5).along(direction)(1.5)
    assert end.value == pytest.approx(3 * total.item(), rel=1e-4)
    assert_close(end.gradient / 3, torch.cat([g.flatten() for g in theirs[:-1]]), atol=1e-3, rtol=1e-3)


def test_cheap_noise_has_the_stated_moments():
    noise, shape = Noise(0), (400_001,)
    for values in noise.jitter(shape), noise.signs(shape):
        assert (float(values.mean()), float(values.var())) == pytest.approx((0, 1), abs=0.006)
    mask = noise.keep_mask(shape, 0.25)
    assert (float(mask.mean()), float((mask == 0).float().mean())) == pytest.approx((1, 0.25), abs=0.004)


@given(st.integers(2, 5000), st.integers(1, 3000))
def test_an_epoch_visits_each_row_once(n_rows, batch_size):
    numbers = torch.arange(float(n_rows)).unsqueeze(1)
    joined = Rows.of(numbers[: n_rows // 2]) + Rows.of(numbers[n_rows // 2 :])
    order = np.random.default_rng(0).permutation(n_rows)
    seen = [batch for (batch,) in batches([joined], order, batch_size)]
    assert all(len(batch) == batch_size for batch in seen[:-1])
    np.testing.assert_array_equal(torch.cat(seen)[:, 0], order)


def test_the_thread_limit_is_private_and_put_back():
    before = torch.get_num_threads()
    with threads_for(1), ThreadPoolExecutor(1) as pool:
        assert torch.get_num_threads() == 1
        assert pool.submit(torch.get_num_threads).result() == before
    assert torch.get_num_threads() == before


def test_a_line_search_on_a_plateau_does_not_overflow():
    network = Network([torch.zeros(1, 2)], [torch.zeros(2)], ["linear"])
    start = Surface(network, SOFTMAX, torch.tensor([[1e-20], [-1e-20]]), torch.eye(2), torch.ones(2, 1), []).start()
    assert conjugate_gradient(start, 3).value <= start.value
