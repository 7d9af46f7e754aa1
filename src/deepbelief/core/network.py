"""A feed-forward network with its backward pass written out, which is faster than autograd at these sizes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deepbelief.core.layer import Layer
from deepbelief.core.linalg import outer_sum, product
from deepbelief.core.noise import Noise
from deepbelief.core.state import Stateful
from deepbelief.core.units import UNITS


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
    """Each weight matrix is inputs x outputs. Slices share their tensors with the whole."""

    weights: list[Tensor]
    biases: list[Tensor]
    units: list[str]

    @classmethod
    def encoder(cls, layers: list[Layer]) -> "Network":
        """A copy of a stack's upward pass."""
        return cls(
            [layer.weights.clone() for layer in layers],
            [layer.hidden_bias.clone() for layer in layers],
            [layer.hidden_units for layer in layers],
        )

    @classmethod
    def decoder(cls, layers: list[Layer]) -> "Network":
        """A copy of a stack's downward pass."""
        layers = layers[::-1]
        return cls(
            [(layer.weights.T * layer.visible_std**2).contiguous() for layer in layers],
            [layer.visible_bias.clone() for layer in layers],
            [layer.visible_units for layer in layers],
        )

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
        if not copy and self.biases and self.biases[0].device == torch.device(device):
            return self
        moved = [tensor.to(device, copy=copy) for tensor in self.parameters]
        return Network(moved[: len(self)], moved[len(self) :], list(self.units))

    def assign(self, values: list[Tensor]) -> None:
        """Overwrite the parameters in place."""
        for parameter, value in zip(self.parameters, values, strict=True):
            parameter.copy_(value.view_as(parameter))

    def __call__(self, rows: Tensor) -> Tensor:
        for weights, bias, units in zip(self.weights, self.biases, self.units, strict=True):
            rows = UNITS[units].output_(product(rows, weights, bias))
        return rows

    def dropout_masks(self, n_rows: int, dropout: float, noise: Noise) -> list[Tensor]:
        return [noise.keep_mask((n_rows, len(bias)), dropout) for bias in self.biases[:-1]] if dropout else []

    def forward(self, rows: Tensor, masks: list[Tensor] | None = None, first_input: Tensor | None = None) -> Trace:
        """`first_input` is the first layer's total input, if that is known. It is overwritten."""
        trace = Trace([], [], masks or [])
        for index, (weights, bias, units) in enumerate(zip(self.weights, self.biases, self.units, strict=True)):
            trace.inputs.append(rows)
            rows = UNITS[units].mean_(product(rows, weights, bias) if index or first_input is None else first_input)
            trace.means.append(rows)
            if index < len(trace.masks):
                rows = rows * trace.masks[index]
        return trace

    def deltas(self, trace: Trace, output_gradient: Tensor) -> list[Tensor]:
        """The loss's gradient at each layer's total input, given that at the last layer's."""
        deltas = [output_gradient]
        for index in range(len(self) - 2, -1, -1):
            gradient = product(deltas[0], self.weights[index + 1].T)
            if trace.masks:
                gradient.mul_(trace.masks[index])
            deltas.insert(0, UNITS[self.units[index]].backward_(gradient, trace.means[index]))
        return deltas

    def input_gradient(self, deltas: list[Tensor]) -> Tensor:
        return product(deltas[0], self.weights[0].T)

    def gradients(self, trace: Trace, deltas: list[Tensor]) -> list[Tensor]:
        """The gradient of each of `parameters`."""
        return [*map(outer_sum, trace.inputs, deltas), *(delta.sum(0) for delta in deltas)]
