import itertools

import pytest
import torch
from torch.testing import assert_close

from deepbelief.finetuning.batch_loss import BatchLoss
from deepbelief.kernels.noise import Noise
from deepbelief.models.losses import LOGISTIC, SOFTMAX, SQUARED
from deepbelief.models.network import Network
from deepbelief.models.units import BERNOULLI, LINEAR, RELU
from deepbelief.optimizers.conjugate import conjugate_gradient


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
    network = Network(weights, [noise.normal((n,)) for n in widths[1:]], [RELU, BERNOULLI, LINEAR, LINEAR])
    rows, targets = noise.normal((9, 5)), noise.normal((9, 3)).softmax(1)
    masks = network.masks(lambda n: noise.keep_mask((9, n), dropout)) if dropout else []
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
    start = BatchLoss(elsewhere, loss, rows, targets, torch.full((9, 1), 3.0), masks).start()
    direction = (torch.cat([p.flatten() for p in network.parameters]) - start.parameters) / 2
    end = start.along(direction)(0.5).along(direction)(1.5)
    assert end.value == pytest.approx(3 * total.item(), rel=1e-4)
    assert_close(end.gradient / 3, torch.cat([g.flatten() for g in theirs[:-1]]), atol=1e-3, rtol=1e-3)


def test_a_line_search_on_a_plateau_does_not_overflow():
    network = Network([torch.zeros(1, 2)], [torch.zeros(2)], [LINEAR])
    start = BatchLoss(network, SOFTMAX, torch.tensor([[1e-20], [-1e-20]]), torch.eye(2), torch.ones(2, 1), []).start()
    assert conjugate_gradient(start, 3).value <= start.value


@pytest.mark.parametrize("filled", [0.0, 0.01, 0.2])
def test_a_batch_of_mostly_zeros_has_the_same_loss_and_gradient_along_a_line(filled):
    noise = Noise(0)
    rows = noise.normal((300, 250)) * (noise.uniform((300, 250)) < filled)
    weights, biases = (
        [noise.normal((250, 150)) / 10, noise.normal((150, 3)) / 10],
        [noise.normal((n,)) for n in (150, 3)],
    )
    network, labels = Network(weights, biases, [BERNOULLI, LINEAR]), noise.integers(3, (300,))
    batch_loss = BatchLoss(network, SOFTMAX, rows, torch.eye(3)[labels], torch.ones(300, 1), [])
    assert batch_loss.network.wirings != network.wirings
    start = batch_loss.start()
    found = start.along(noise.normal(start.parameters.shape))(0.05)
    first, second, *own = leaves = [part.clone().requires_grad_() for part in found.network.parameters]
    loss = torch.nn.functional.cross_entropy(
        (rows @ first + own[0]).sigmoid() @ second + own[1], labels, reduction="sum"
    )
    assert found.value == pytest.approx(loss.item(), rel=1e-5)
    expected = torch.cat([part.ravel() for part in torch.autograd.grad(loss, leaves)])
    torch.testing.assert_close(found.gradient, expected, atol=1e-3, rtol=1e-4)
