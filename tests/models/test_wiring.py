import itertools

import pytest
import torch
from torch.nn import functional

from deepbelief import Conv
from deepbelief.kernels.noise import Noise
from deepbelief.models.conv import dilated_bank, pooling_stack, wirings
from deepbelief.models.front import Spectrum
from deepbelief.models.layer import Layer
from deepbelief.models.network import Network
from deepbelief.models.units import BERNOULLI, LINEAR, RELU

STACKS = [
    ((2, 9, 7), (Conv(3, 3, 2), Conv(4, 2, 1), 5)),
    ((3, 21), (Conv(4, 3, 3, (1, 2)), Conv(2, 4, "mean"), 5)),
    ((1, 6, 6), (Conv(2, 5, 4), 3)),
]


def random_network(shape, sizes, units, seed=0):
    noise, n_inputs, weights = Noise(seed), torch.Size(shape).numel(), []
    found = wirings(sizes, shape)
    for n_columns, wiring in found:
        weights.append(noise.normal((wiring.weight_rows(n_inputs), n_columns), torch.float64))
        n_inputs = wiring.n_features(n_columns)
    biases = [noise.normal(matrix.shape[1:], torch.float64) for matrix in weights]
    return Network(weights, biases, [units] * (len(sizes) - 1) + [LINEAR], [wiring for _, wiring in found])


def test_a_layer_is_pytorchs_convolution_and_pooling():
    network = random_network((2, 9, 7), (Conv(3, 3, 2), 1), RELU)[:1]
    pictures = Noise(1).normal((4, 2, 9, 7), torch.float64)
    filters = network.weights[0].view(3, 3, 2, 3).permute(3, 2, 0, 1)
    maps = functional.conv2d(pictures, filters, network.biases[0], padding=1).relu()
    expected = functional.max_pool2d(maps, 2, ceil_mode=True).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(network(pictures.flatten(1)), expected)


@pytest.mark.parametrize("units", [RELU, BERNOULLI])
@pytest.mark.parametrize(("shape", "sizes"), STACKS)
def test_the_backward_pass_of_a_stack_agrees_with_autograd(shape, sizes, units):
    stack = Network.stack([random_network(shape, sizes, units, seed) for seed in range(2)])
    rows = Noise(2).normal((4, stack.widths[0]), torch.float64).requires_grad_()
    module = stack.module()
    outputs = module(rows)
    (outputs.square().sum() / 2).backward()
    trace = stack.forward(rows.detach().expand(2, -1, -1))
    deltas = stack.deltas(trace, trace.outputs.clone())
    torch.testing.assert_close(trace.outputs, outputs)
    torch.testing.assert_close(stack(rows.detach()), outputs)
    torch.testing.assert_close(stack.input_gradient(deltas).sum(0), rows.grad)
    expected = [parameter.grad for parameter in module.parameters()]
    for gradient, wanted in zip(stack.gradients(trace, deltas), expected[::2] + expected[1::2], strict=True):
        torch.testing.assert_close(gradient, wanted.view_as(gradient))


@pytest.mark.parametrize("conv", [Conv(2, 3, 1), Conv(2, 2, 1), Conv(2, 3, 1, (1, 2))])
def test_a_convolutional_rbm_is_the_dense_one_with_tied_weights(conv):
    ((_, wiring),), noise = wirings([conv], (1, 5)), Noise(0)
    layer = Layer(noise.normal((conv.size, 2)), noise.normal((1,)), noise.normal((2,)), wiring=wiring)
    visible, hidden = (torch.tensor(list(itertools.product([0.0, 1.0], repeat=n))) for n in (5, layer.n_hidden))
    matrix = wiring.up(torch.eye(5), layer.weights)
    minus_energy = visible @ matrix @ hidden.T + hidden @ layer.hidden_bias.repeat(layer.n_hidden // 2)
    minus_energy += visible.sum(1, keepdim=True) * layer.visible_bias
    torch.testing.assert_close(layer.free_energy(visible), -minus_energy.logsumexp(1))
    torch.testing.assert_close(layer.up(visible), minus_energy.softmax(1) @ hidden)
    torch.testing.assert_close(layer.down(hidden), minus_energy.T.softmax(1) @ visible)


def test_the_spectrum_is_welchs():
    rows, spectrum = Noise(0).normal((3, 2 * 600)), Spectrum(2, 600)
    window = ((torch.arange(256) + 0.5) * torch.pi / 256).sin().square()
    segments = rows.view(3, 2, 600).unfold(2, 256, 64) * window
    expected = (torch.fft.rfft(segments).abs().square().mean(2) / 256).log().flatten(1)
    torch.testing.assert_close(spectrum(rows), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 5), (3, 9), (1, 5000), (1, 2, 2), (3, 8, 300), (3, 224, 224)])
def test_automatic_filters_fit_every_shape(shape):
    assert max(wirings(pooling_stack(shape, depth=2), shape)[-1][1].pooled_sides) <= 4
    if len(shape) == 2:
        assert wirings([dilated_bank(shape, 64)], shape)[0][1].pooled_sides == (1, 1)
