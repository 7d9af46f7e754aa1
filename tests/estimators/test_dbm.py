from itertools import pairwise, product

import numpy as np
import pytest
import torch
from conftest import all_states, frequencies, tiny_layer
from scipy.special import logsumexp

from deepbelief import DBM
from deepbelief.engine.loop import Run
from deepbelief.models.boltzmann import even_side
from deepbelief.trainers import PCD
from deepbelief.trainers.joint import JointLearner


def machine(widths, scale=0.7):
    layers = [tiny_layer(*shape, seed=seed, scale=scale) for seed, shape in enumerate(pairwise(widths))]
    for layer in layers[1:]:
        layer.visible_bias.zero_()
    model = DBM(widths[1:], pretrain_epochs=0, joint_epochs=0).fit(all_states(widths[0]))
    model.layers_ = layers
    return model


def energies(layers):
    """Minus the energy of every state of all layers, with the visible state on the first axis, and those states."""
    widths = [layers[0].n_visible, *(layer.n_hidden for layer in layers)]
    states = torch.tensor(list(product([0.0, 1.0], repeat=sum(widths)))).split(widths, 1)
    total = states[0] @ layers[0].visible_bias
    for layer, (below, above) in zip(layers, pairwise(states), strict=True):
        total = total + ((below @ layer.weights + layer.hidden_bias) * above).sum(1)
    return total.view(2 ** widths[0], -1), states


@pytest.mark.parametrize("widths", [(4, 3), (4, 3, 2), (3, 3, 2, 2), (2, 2, 2, 3, 2)])
def test_the_bound_codes_samples_and_filling_match_enumeration(widths):
    model, X = machine(widths), all_states(widths[0])
    table, states = energies(model.layers_)
    log_z, exact = float(table.logsumexp((0, 1))), table.logsumexp(1).log_softmax(0).numpy()
    assert model.log_partition().value == pytest.approx(log_z, abs=1e-4)
    for method in "ais", "reverse_ais":
        assert model.log_partition(X, method, n_steps=300).value == pytest.approx(log_z, abs=0.05)
    gaps = exact - model.log_likelihood(X)
    assert -1e-4 < gaps.min() <= gaps.max() < 0.15
    codes = (table.softmax(1).unsqueeze(2) * states[-1].view(*table.shape, -1)).sum(1)
    np.testing.assert_allclose(model.transform(X), codes, atol=0.04)
    np.testing.assert_allclose(frequencies(model.sample(20_000, 20, random_state=0)), np.exp(exact), atol=0.012)
    drawn, upper = model.sample(20_000, 20, random_state=0, given={0: 1}), np.exp(exact) * X[:, 0]
    np.testing.assert_allclose(frequencies(drawn), upper / upper.sum(), atol=0.012)


def test_the_joint_gradient_is_that_of_the_likelihood_where_mean_field_is_close():
    layers, data = machine((3, 3, 2, 2), 0.4).layers_, torch.tensor([[1.0, 0, 1], [1, 1, 1]])
    learner = JointLearner(PCD(k=20, centered=False, n_chains=40_000), layers, data, 2, Run(0))
    learner.layer = learner.layer.with_parameters(*learner.gradients(even_side(layers, data)))
    found = [layer.weights for layer in learner.layers]
    assert sum(weights.abs().sum() for weights in found) == pytest.approx(learner.layer.weights.abs().sum())
    weights = [layer.weights.requires_grad_() for layer in layers]
    loss = -energies(layers)[0].logsumexp(1).log_softmax(0)[[5, 7]].mean()
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, weights)), atol=0.04, rtol=0)


def test_joint_training_raises_the_bound_and_goes_on_from_a_warm_start(digits):
    bits = digits[0] > 0.5
    model, bounds = DBM((18, 12), pretrain_epochs=10, joint_epochs=0, warm_start=True, random_state=0), []
    for epochs in 0, 10:
        bounds.append(model.set_params(joint_epochs=epochs).fit(bits[::2]).log_likelihood(bits[1::2]).mean())
    assert bounds[1] > bounds[0] + 0.5


@pytest.mark.parametrize("units", ["gaussian", "mixed"])
def test_the_bound_over_real_values_is_just_below_a_density(units):
    rng = np.random.default_rng(0)
    X, grid = (rng.normal(size=500) * 8 + rng.choice([100, 150], 500))[:, None], np.arange(0, 250, 0.01)
    model = DBM((6, 3), visible_units=units, pretrain_epochs=10, joint_epochs=10, random_state=0).fit(X)
    assert -0.3 < logsumexp(model.log_likelihood(grid[:, None])) + np.log(0.01) < 0.005
    assert model.log_partition(method="ais", n_steps=500).value == pytest.approx(model.log_partition().value, abs=0.1)
    assert model.sample(3000, 50).mean() == pytest.approx(X.mean(), abs=5)
