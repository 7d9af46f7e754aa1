"""A deep Boltzmann machine (Salakhutdinov and Hinton 2009), as the RBM between its even and its odd layers.

So the RBM's sampler, trainer and AIS serve it too. Its own layers have one bias each: the one below them holds it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor, nn

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.products import product
from deepbelief.models.layer import Layer
from deepbelief.models.network import Network
from deepbelief.models.units import BERNOULLI, VisibleUnits

MEAN_FIELD_STEPS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Extended(VisibleUnits):
    """The data's units, and then binary ones. Only the former have the noise `std`, so the latter undo it."""

    name, have_density = "extended", False

    data_units: VisibleUnits
    width: int  # of the data
    variance: float

    @property
    def is_binary(self) -> bool:  # type: ignore[override]
        return self.data_units.is_binary

    @property
    def are_grouped(self) -> bool:  # type: ignore[override]
        return self.data_units.are_grouped

    def _sides(self, values: Tensor) -> tuple[Tensor, Tensor]:
        extra = values[..., self.width :]
        return values[..., : self.width], extra if self.variance == 1 else extra / self.variance

    def mean_(self, inputs: Tensor) -> Tensor:
        data, extra = self._sides(inputs)
        return torch.cat([self.data_units.mean_(data), extra.sigmoid()], -1)

    def draw_(self, inputs: Tensor, std: float, noise: Noise) -> Tensor:
        if self.data_units is BERNOULLI:
            return BERNOULLI.draw_(inputs, std, noise)
        data, extra = self._sides(inputs)
        return torch.cat([self.data_units.draw_(data, std, noise), BERNOULLI.draw_(extra, 1.0, noise)], -1)

    def energy(self, states: Tensor, bias: Tensor, std: float) -> Tensor:
        data_bias, extra_bias = self._sides(bias)
        return (
            self.data_units.energy(states[..., : self.width], data_bias, std) - states[..., self.width :] @ extra_bias
        )

    def log_sum(self, inputs: Tensor, bias: Tensor, std: float) -> Tensor:
        data, extra = self._sides(inputs)
        return self.data_units.log_sum(data, bias[: self.width], std) + BERNOULLI.log_sum(extra, bias, 1.0)

    def resting_input(self, rows: Tensor) -> Tensor:
        data, extra = rows[:, : self.width], rows[:, self.width :]
        return torch.cat([self.data_units.resting_input(data), BERNOULLI.resting_input(extra) * self.variance])

    def drawn_as(self, data_units: VisibleUnits) -> VisibleUnits:
        return replace(self, data_units=data_units)

    def confine(self, values: Tensor) -> Tensor:
        return torch.cat([self.data_units.confine(values[:, : self.width]), values[:, self.width :].clamp(0, 1)], 1)


def _blocks(widths: list[int]) -> list[slice]:
    """Each layer's place on its side."""
    ends = [list(accumulate(widths[side::2])) for side in (0, 1)]
    return [slice(ends[n % 2][n // 2] - width, ends[n % 2][n // 2]) for n, width in enumerate(widths)]


def _weights(rbm: Layer, blocks: list[slice], number: int) -> Tensor:
    """A view of those between this layer and the next."""
    lower, upper = blocks[number : number + 2]
    return rbm.weights[upper, lower].T if number % 2 else rbm.weights[lower, upper]


def as_rbm(layers: list[Layer]) -> Layer:
    bottom, widths = layers[0], [layers[0].n_visible, *(layer.n_hidden for layer in layers)]
    variance, biases = bottom.visible_std**2, [layer.hidden_bias for layer in layers]
    rbm = Layer(
        bottom.weights.new_zeros(sum(widths[::2]), sum(widths[1::2])),
        torch.cat([bottom.visible_bias, *(bias * variance for bias in biases[1::2])]),
        torch.cat(biases[::2]),
        Extended(bottom.visible_units, widths[0], variance),
        visible_std=bottom.visible_std,
    )
    for number, layer in enumerate(layers):
        _weights(rbm, _blocks(widths), number).copy_(layer.weights)
    return rbm


def from_rbm(rbm: Layer, like: list[Layer]) -> list[Layer]:
    """Views of the RBM's parameters, where those have no scale to undo."""
    blocks, layers = _blocks([like[0].n_visible, *(layer.n_hidden for layer in like)]), []
    for number, layer in enumerate(like):
        above = blocks[number + 1]
        bias = rbm.visible_bias[above] / rbm.visible_std**2 if number % 2 else rbm.hidden_bias[above]
        visible_bias = torch.zeros_like(layer.visible_bias) if number else rbm.visible_bias[blocks[0]]
        layers.append(layer.with_parameters(_weights(rbm, blocks, number), visible_bias, bias))
    return layers


def mean_field(
    network: Network,
    rows: Tensor,
    times: Callable[..., Tensor] = product,
    squash: Callable[[Tensor], Tensor] = BERNOULLI.mean_,
) -> list[Tensor]:
    """Each hidden layer's means. The layers above start half on. ONNX export traces this."""
    weights, biases, top = network.weights, network.biases, len(network) - 1
    from_data, means = times(rows, weights[0], biases[0]), list[Tensor]()
    for step in range(MEAN_FIELD_STEPS if top else 1):
        for number in range(top + 1):
            total = times(means[number - 1], weights[number], biases[number]) if number else from_data
            if number < top:
                above = weights[number + 1]
                total = total + (times(means[number + 1], above.T) if step else above.sum(1) / 2)
            means[number : number + 1] = [squash(total)]
    return means


def even_side(layers: list[Layer], rows: Tensor) -> Tensor:
    """The rows, and the means of the hidden layers that are on their side."""
    return torch.cat([rows, *mean_field(Network.upward(layers), rows)[1::2]], 1)


def free_units(gaps: Tensor, even_states: Tensor) -> Tensor:
    """A mask of the even side's units that are not observed: the gaps, and every hidden one."""
    return nn.functional.pad(gaps, (0, even_states.shape[1] - gaps.shape[1]), value=True)


class MeanField(Network):
    """From rows to the top layer's means."""

    def with_parameters(self, tensors: list[Tensor]) -> Network:
        return MeanField(tensors[: len(self)], tensors[len(self) :], list(self.units))

    def __call__(self, rows: Tensor) -> Tensor:
        return mean_field(self, rows, squash=BERNOULLI.output_)[-1]

    def module(self) -> nn.Module:
        return _MeanFieldModule(self)


class _MeanFieldModule(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.weights, self.biases = (
            nn.ParameterList(tensor.clone() for tensor in tensors) for tensors in (network.weights, network.biases)
        )

    def forward(self, rows: Tensor) -> Tensor:
        def times(left: Tensor, right: Tensor, *bias: Tensor) -> Tensor:
            return nn.functional.linear(left, right.T, *bias)

        network = Network(list(self.weights), list(self.biases), [BERNOULLI] * len(self.biases))
        return mean_field(network, rows, times, torch.sigmoid)[-1]


def log_bound(layers: list[Layer], rows: Tensor) -> Tensor:
    """The mean-field lower bound on each row's log probability, plus log Z."""
    means = mean_field(Network.upward(layers), rows)
    total = -layers[0].visible_energy(rows)
    for layer, below, own in zip(layers, [rows, *means], means, strict=False):
        total += (layer.hidden_input(below) * own + torch.special.entr(own) + torch.special.entr(1 - own)).sum(1)
    return total


def generate(layers: list[Layer], rest: Tensor, codes: Tensor) -> Tensor:
    """The visible means with the top layer clamped, by mean-field inference from the state `rest` on."""
    states = [rest[None], *mean_field(Network.upward(layers), rest[None])[:-1], codes]
    for _ in range(MEAN_FIELD_STEPS):
        for number in range(len(layers) - 1, 0, -1):
            below = layers[number - 1]
            total = product(states[number + 1], layers[number].weights.T)
            states[number] = total.add_(below.hidden_input(states[number - 1])).sigmoid_()
        states[0] = layers[0].down(states[1])
    return states[0]
