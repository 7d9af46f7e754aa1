"""A feed-forward network with its backward pass written out, which is faster than autograd at these sizes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.products import outer_sum, product
from deepbelief.kernels.state import Stateful
from deepbelief.models.layer import Layer
from deepbelief.models.units import Units


@dataclass(eq=False)
class Trace:
    """What a forward pass keeps for the backward pass."""

    inputs: list[Tensor]  # each layer's input, after dropout
    means: list[Tensor]  # each layer's output, before dropout
    masks: list[Tensor]  # the dropout masks of the hidden layers, or none

    @property
    def outputs(self) -> Tensor:
        return self.means[-1]


@dataclass(eq=False)
class Network(Stateful):
    """Each weight matrix is inputs x outputs. Slices share their tensors with the whole.

    In a stack of networks, every tensor leads with an axis for them.
    """

    weights: list[Tensor]
    biases: list[Tensor]
    units: list[Units]

    @classmethod
    def upward(cls, layers: list[Layer]) -> "Network":
        """A stack's upward pass, which shares its tensors."""
        weights, biases = [layer.weights for layer in layers], [layer.hidden_bias for layer in layers]
        return cls(weights, biases, [layer.hidden_units for layer in layers])

    @classmethod
    def downward(cls, layers: list[Layer]) -> "Network":
        """A copy of a stack's downward pass."""
        layers = layers[::-1]
        return cls(
            [(layer.weights.T * layer.visible_std**2).clone(memory_format=torch.contiguous_format) for layer in layers],
            [layer.visible_bias.clone() for layer in layers],
            [layer.visible_units for layer in layers],
        )

    @classmethod
    def stack(cls, networks: list["Network"]) -> "Network":
        stacked = [torch.stack(tensors) for tensors in zip(*(network.parameters for network in networks), strict=True)]
        return networks[0].with_parameters(stacked)

    @classmethod
    def joined(cls, stacks: list["Network"]) -> "Network":
        """A new stack of the networks of several."""
        return stacks[0].with_parameters(
            [torch.cat(parts) for parts in zip(*(one.parameters for one in stacks), strict=True)]
        )

    def take(self, members: slice | list[int]) -> "Network":
        """Some of a stack's networks: views for a slice, and copies for a list."""
        return self.with_parameters([parameter[members] for parameter in self.parameters])

    @property
    def is_stack(self) -> bool:
        return self.weights[0].ndim == 3

    @property
    def dtype(self) -> torch.dtype:
        return self.weights[0].dtype

    def in_dtype(self, dtype: torch.dtype) -> "Network":
        return (
            self
            if dtype is self.dtype
            else self.with_parameters([parameter.to(dtype) for parameter in self.parameters])
        )

    def unstacked(self) -> list["Network"]:
        return [self.with_parameters(list(tensors)) for tensors in zip(*self.parameters, strict=True)]

    def with_parameters(self, tensors: list[Tensor]) -> "Network":
        return Network(tensors[: len(self)], tensors[len(self) :], list(self.units))

    @property
    def widths(self) -> list[int]:
        """Of the input, and of each layer."""
        return [self.weights[0].shape[-2], *(bias.shape[-1] for bias in self.biases)]

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, layers: slice) -> "Network":
        return Network(self.weights[layers], self.biases[layers], self.units[layers])

    def __add__(self, upper: "Network") -> "Network":
        return Network(self.weights + upper.weights, self.biases + upper.biases, self.units + upper.units)

    @property
    def parameters(self) -> list[Tensor]:
        return self.weights + self.biases

    def to(self, device: torch.device | str, copy: bool = False) -> "Network":
        if not copy and (not self.biases or self.biases[0].device == torch.device(device)):
            return self
        return self.with_parameters([tensor.to(device, copy=copy) for tensor in self.parameters])

    def assign(self, values: list[Tensor]) -> None:
        """Overwrite the parameters in place."""
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.copy_(value.view_as(parameter))

    def __call__(self, rows: Tensor) -> Tensor:
        for weights, bias, units in zip(self.weights, self.biases, self.units, strict=True):
            rows = units.output_(product(rows, weights, bias))
        return rows

    def module(self) -> nn.Module:
        """A copy for autograd."""
        modules = nn.Sequential()
        for weights, bias, units in zip(self.weights, self.biases, self.units, strict=True):
            modules.append(_linear(weights, bias) if weights.ndim == 2 else StackedLinear(weights, bias))
            if units.module is not None:
                modules.append(units.module())
        return modules

    def dropout_masks(self, n_rows: int, dropout: float, noise: Noise) -> list[Tensor]:
        return [noise.keep_mask((n_rows, len(bias)), dropout) for bias in self.biases[:-1]] if dropout else []

    def forward(self, rows: Tensor, masks: list[Tensor] | None = None, first_input: Tensor | None = None) -> Trace:
        """`first_input` is the first layer's total input, if that is known. It is overwritten."""
        trace = Trace([], [], masks or [])
        for index, (weights, bias, units) in enumerate(zip(self.weights, self.biases, self.units, strict=True)):
            trace.inputs.append(rows)
            rows = units.mean_(product(rows, weights, bias) if index or first_input is None else first_input)
            trace.means.append(rows)
            if index < len(trace.masks):
                rows = rows * trace.masks[index]
        return trace

    def deltas(self, trace: Trace, output_gradient: Tensor) -> list[Tensor]:
        """The loss's gradient at each layer's total input, given that at the last layer's."""
        deltas = [output_gradient]
        for index in range(len(self) - 2, -1, -1):
            gradient = product(deltas[0], self.weights[index + 1].mT)
            if trace.masks:
                gradient.mul_(trace.masks[index])
            deltas.insert(0, self.units[index].backward_(gradient, trace.means[index]))
        return deltas

    def input_gradient(self, deltas: list[Tensor]) -> Tensor:
        return product(deltas[0], self.weights[0].mT)

    def gradients(self, trace: Trace, deltas: list[Tensor]) -> list[Tensor]:
        """The gradient of each of `parameters`."""
        return [*map(outer_sum, trace.inputs, deltas), *(delta.sum(-2) for delta in deltas)]


def _linear(weights: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(len(weights), len(bias), device="meta")  # so as not to draw from the global generator
    linear.weight = nn.Parameter(weights.T.clone(memory_format=torch.contiguous_format))
    linear.bias = nn.Parameter(bias.clone())
    return linear


class StackedLinear(nn.Module):
    def __init__(self, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weights.clone()), nn.Parameter(bias.unsqueeze(1).clone())

    def forward(self, rows: Tensor) -> Tensor:
        return rows @ self.weight + self.bias
