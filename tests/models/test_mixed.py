from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from deepbelief.engine.loop import Run
from deepbelief.kernels.noise import Noise
from deepbelief.models.blend import blend_weights
from deepbelief.models.completion import Completion
from deepbelief.models.layer import Layer
from deepbelief.models.likelihood import ais_log_partition, exact_log_partition
from deepbelief.models.mixed import Mixed
from deepbelief.models.relations import Relations
from deepbelief.trainers import ES, PCD, Gradient
from deepbelief.trainers.base import Task
from deepbelief.trainers.sparse import KnownCellLearner


def some_units(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return Mixed.of((rng.random(shape), rng.random(shape[0]) + 0.2) for shape in shapes)


def some_layer(seed=0):
    noise = Noise(seed)
    return Layer(noise.normal((6, 3)), noise.normal((6,)), noise.normal((3,)), some_units([(3, 3), (6, 2), (2, 1)]))


def every_row(units):
    """Each combination of levels: its state, and the log of its shares' product."""
    levels = list(product(*(list(zip(*table, strict=True)) for table in units.tables)))
    states = torch.stack([torch.cat([state for state, _ in row]) for row in levels])
    return states, torch.tensor([sum(share.log() for _, share in row) for row in levels])


def log_marginal(layer):
    """Unnormalised, by a sum over the hidden states of the energy alone."""
    (states, log_shares), hidden = every_row(layer.visible_units), torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3)
    joint = states @ layer.weights @ hidden.T + hidden @ layer.hidden_bias
    return joint.logsumexp(1) + states @ layer.visible_bias + log_shares


def plain_means(units, inputs):
    parts = zip(units.tables, inputs.split(units.n_inputs.tolist(), -1), strict=True)
    return torch.cat([(own @ states.T + shares.log()).softmax(-1) @ states for (states, shares), own in parts], -1)


@given(st.lists(st.tuples(st.integers(1, 50), st.integers(1, 5)), min_size=1, max_size=6), st.integers(0, 9))
def test_means_and_their_slopes_match_autograd_for_any_sizes(shapes, seed):
    units, noise = some_units(shapes, seed), Noise(seed)
    inputs, gradient = noise.normal((2, 2, 3, len(units.owners)))
    means, backward = units.mean_with_backward_(inputs.clone())
    expected, slopes = torch.autograd.functional.vjp(lambda own: plain_means(units, own), inputs, gradient)
    torch.testing.assert_close((means, backward(gradient)), (expected, slopes), atol=1e-5, rtol=1e-4)
    slopes = torch.autograd.functional.jacobian(lambda own: units.log_partition(own).sum(), inputs)
    torch.testing.assert_close(slopes, expected, atol=1e-5, rtol=1e-4)


def test_the_partition_function_and_gibbs_samples_match_enumeration():
    layer, noise = some_layer(), Noise(0)
    (states, _), logs = every_row(layer.visible_units), log_marginal(layer)
    assert exact_log_partition(layer).value == pytest.approx(float(logs.logsumexp(0)), abs=1e-4)
    assert ais_log_partition(layer, torch.zeros(6), 200, 200, noise).value == pytest.approx(
        float(logs.logsumexp(0)), abs=0.03
    )
    distances, rows = torch.cdist(layer.gibbs(torch.zeros(40_000, 6), noise, 20), states).min(1)
    assert distances.max() < 0.01
    np.testing.assert_allclose(rows.bincount(minlength=len(states)) / 40_000, logs.softmax(0), atol=0.008)


def test_persistent_chains_give_the_exact_gradient():
    layer, chosen = some_layer(), [0, 5, 7, 30]
    data = every_row(layer.visible_units)[0][chosen]
    learner = PCD(k=20, centered=False, n_chains=40_000).start(Task(layer, data, 4, Run(0)))
    found, parameters = learner.gradients(data), [part.clone().requires_grad_() for part in layer.parameters]
    loss = -log_marginal(layer.with_parameters(*parameters)).log_softmax(0)[chosen].mean()
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, parameters)), atol=0.01, rtol=0)


def test_reconstruction_gradients_match_autograd():
    layer = some_layer()
    data, weights = every_row(layer.visible_units)[0].repeat(1000, 1), layer.weights.clone().requires_grad_()
    exact, measured = (kind().start(Task(layer, data, 100, Run(0))).credits(data, data) for kind in (Gradient, ES))
    inputs = (data @ weights + layer.hidden_bias).sigmoid() @ weights.T + layer.visible_bias
    loss = (plain_means(layer.visible_units, inputs) - data).square().sum(1).mean()
    found = (exact[1].T @ exact[0] + data.T @ exact[2]) / len(data)
    torch.testing.assert_close(found, torch.autograd.grad(loss, weights)[0], atol=1e-4, rtol=1e-3)
    exact, measured = (credits[1].view(1000, -1).mean(0) for credits in (exact, measured))
    assert (measured - exact).norm() < 0.1 * exact.norm()


def some_completion(n_rounds=2):
    layer = some_layer()
    model = Completion.of(layer, layer.visible_units)
    model.network.assign([Noise(place).normal(part.shape) for place, part in enumerate(model.network.parameters)])
    model.n_rounds = n_rounds
    return model


def plain_inputs(model, parameters, rows, gaps):
    (up, down, hidden_bias, bias), units, total = parameters, model.units, 0
    is_gap, visible = units.by_input(gaps) > 0, units.resting_state
    for _ in range(model.n_rounds):
        seen = torch.cat([torch.where(is_gap, visible, rows) - units.resting_state, gaps / 2], 1)
        total = total + (seen @ up + hidden_bias).relu() @ down + bias
        visible = plain_means(units, total)
    return total


@pytest.mark.parametrize("n_rounds", [1, 2, 3])
def test_the_unrolled_gradient_matches_autograd(n_rounds):
    model, noise = some_completion(n_rounds), Noise(0)
    rows, gaps, gradient = every_row(model.units)[0], noise.uniform((36, 3)).round(), noise.normal((36, 6))
    parameters = [part.clone().requires_grad_() for part in model.network.parameters]
    expected, (inputs, rounds) = plain_inputs(model, parameters, rows, gaps), model.forward(rows, gaps)
    torch.testing.assert_close(inputs, expected.detach(), atol=1e-4, rtol=1e-4)
    slopes = list(torch.autograd.grad(expected, parameters, gradient))
    torch.testing.assert_close(model.gradients(rounds, gaps, gradient), slopes, atol=1e-3, rtol=1e-3)


def test_cells_are_drawn_by_the_chain_rule_in_either_order():
    model = some_completion()
    states, log_shares = (part[:12] for part in every_row(model.units))  # the first unit is at its first level

    def chance(unit, gaps):
        return -model.surprise(states, model.forward(states, torch.tensor([gaps] * 12))[0])[:, unit]

    orders = chance(1, [0.0, 1, 1]) + chance(2, [0.0, 0, 1]), chance(2, [0.0, 1, 1]) + chance(1, [0.0, 1, 0])
    expected = (torch.stack(orders) + log_shares - model.units.shares[0].log()).exp().mean(0)
    drawn = model.draw(states[:1].repeat(40_000, 1), torch.tensor([[0.0, 1, 1]] * 40_000), model.units, Noise(0))
    np.testing.assert_allclose(
        torch.cdist(drawn, states).argmin(1).bincount(minlength=12) / 40_000, expected, atol=0.008
    )


def test_relations_recover_a_gaussian_from_incomplete_rows():
    rng = np.random.default_rng(0)
    covariance = 0.7 ** abs(np.subtract.outer(range(6), range(6)))
    rows = torch.tensor(multivariate_normal(cov=covariance).rvs(5000, rng)).float()
    gaps = torch.tensor(rng.random(rows.shape) < 0.2).float()
    relations = Relations.of(rows * (1 - gaps), gaps, 6)
    np.testing.assert_allclose(relations.covariance, covariance, atol=0.07)
    own, centred = relations.covariance.double().numpy(), (rows[:5] - relations.mean).numpy()
    pattern = torch.tensor([[1.0, 1, 0, 0, 1, 0]] * 5)
    known, missing = pattern[0].numpy() == 0, pattern[0].numpy() == 1
    solved = np.linalg.solve(own[known][:, known], centred[:, known].T)
    filled = (relations.completed(rows[:5], pattern) - relations.mean).numpy()
    np.testing.assert_allclose(filled[:, missing], (own[missing][:, known] @ solved).T, atol=0.01)
    np.testing.assert_allclose(relations.strain(rows[:5], pattern)[0], (centred[:, known] * solved.T).sum(1), rtol=0.01)


def test_support_is_the_ratio_of_an_inputs_variances_without_and_with_one_more_gap():
    rows = Noise(0).normal((50_000, 4)) @ (torch.eye(4) + 0.4)
    relations, gaps = Relations.of(rows, torch.zeros_like(rows), 4), torch.tensor([[1.0, 1, 0, 0]])
    variances = [1 / np.linalg.inv(np.cov(rows[:, seen].T))[0, 0] for seen in ([0, 1, 2, 3], [0, 2, 3])]
    assert relations.support(gaps, torch.arange(4))[0, 0] == pytest.approx(variances[0] / variances[1], abs=0.003)
    assert relations.support(gaps, torch.tensor([0, 0, 1, 2]))[0, 0] == 1


def test_each_column_gets_the_guess_that_suits_it():
    truth, first, second = Noise(0).normal((3, 2000, 3))
    first[:, 0], second[:, 1] = truth[:, 0] + 0.1 * first[:, 0], truth[:, 1] + 0.1 * second[:, 1]
    weights = blend_weights(torch.stack([first, second]), truth, torch.ones(2000, 3), torch.arange(3))
    np.testing.assert_allclose(weights, [[1, 0, 0], [0, 1, 0]], atol=0.11)


def test_one_lucky_cell_does_not_earn_a_guess_its_full_weight():
    truth, guess = torch.zeros(2, 300, 1)
    truth[0], guess[0] = 10, 3
    assert blend_weights(torch.stack([guess, guess * 0]), truth, torch.ones(300, 1), torch.arange(1))[0] < 0.5


def test_the_gradient_on_known_cells_matches_autograd_on_the_dense_table():
    noise = Noise(0)
    table, weights, chances = noise.normal((9, 7)), noise.normal((7, 4)), noise.uniform((9, 7))
    is_known, is_hidden = chances < 0.5, chances < 0.2
    cells = [*is_known.nonzero().T.contiguous(), table[is_known]]
    found = KnownCellLearner(weights, cells, cells, 9, 0.0, Run(0)).gradient(*cells, is_hidden[is_known], 9)
    codes = (table * (is_known & ~is_hidden) / 0.7 @ weights.requires_grad_()).sigmoid() - 0.5
    loss = (codes @ weights.T - table)[is_hidden].square().sum() / 0.6
    torch.testing.assert_close(found, torch.autograd.grad(loss, weights)[0], atol=1e-4, rtol=1e-4)
