import numpy as np
import pytest
import torch
from conftest import frequencies, joint_table, tiny_layer
from torch.testing import assert_close

from deepbelief.kernels.noise import Noise
from deepbelief.models.fitness import Fitness
from deepbelief.models.tempering import TemperedChains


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
