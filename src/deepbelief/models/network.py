"""A feed-forward network with its backward pass written out, which is faster than autograd at these sizes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from deepbelief.kernels.state import Stateful
from deepbelief.models.layer import Layer
from deepbelief.models.units import Units
from deepbelief.models.wiring import DENSE, Wiring

Masks = list[Tensor | None]  # of the hidden layers' dropout, or empty


@dataclass(eq=False)
class Trace:
    """What a forward pass keeps for the backward pass."""

    inputs: list[Tensor]  # each layer's input, after dropout
    means: list[Tensor]  # each layer's output, before dropout
    masks: Masks
    memos: list[Any] = field(default_factory=list)  # of each layer's pooling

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
    wirings: list[Wiring] = field(default_factory=list)  # all dense if not given

    def __post_init__(self) -> None:
        self.wirings = self.wirings or [DENSE] * len(self.units)

    @classmethod
    def upward(cls, layers: list[Layer]) -> "Network":
        """A stack's upward pass, which shares its tensors."""
        weights, biases = [layer.weights for layer in layers], [layer.hidden_bias for layer in layers]
        return cls(weights, biases, [layer.hidden_units for layer in layers], [layer.wiring for layer in layers])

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
        return Network(tensors[: len(self)], tensors[len(self) :], list(self.units), list(self.wirings))

    @property
    def widths(self) -> list[int]:
        """Of the input, and of each layer."""
        features = (wiring.n_features(bias.shape[-1]) for wiring, bias in zip(self.wirings, self.biases, strict=True))
        return [self.wirings[0].n_inputs(self.weights[0]), *features]

    @property
    def multiplies(self) -> list[int]:
        """For one row, in each layer of all the networks."""
        return [weights.numel() * wiring.n_positions for weights, _, _, wiring in self.layers]

    @property
    def layers(self) -> Iterator[tuple[Tensor, Tensor, Units, Wiring]]:
        return zip(self.weights, self.biases, self.units, self.wirings, strict=True)

    def __len__(self) -> int:
        return len(self.units)

    def __getitem__(self, layers: slice) -> "Network":
        return Network(self.weights[layers], self.biases[layers], self.units[layers], self.wirings[layers])

    def __add__(self, upper: "Network") -> "Network":
        return Network(
            self.weights + upper.weights,
            self.biases + upper.biases,
            self.units + upper.units,
            self.wirings + upper.wirings,
        )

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
            parameter.copy_(value)

    def __call__(self, rows: Tensor) -> Tensor:
        for weights, bias, units, wiring in self.layers:
            rows = wiring.features(rows, weights, bias, units.output_)
        return rows

    def module(self) -> nn.Module:
        """A copy for autograd."""
        modules = nn.Sequential()
        for index, (weights, bias, units, wiring) in enumerate(self.layers):
            modules.extend(wiring.module(weights, bias, units, index > 0))
        return modules

    def masks(self, draw: Callable[[int], Tensor]) -> Masks:
        """`draw` makes one of a width. Neighbours stand in for a dropped unit that filters read, so those get none."""
        return [
            draw(n) if above.is_dense else None for n, above in zip(self.widths[1:], self.wirings[1:], strict=False)
        ]

    def forward(self, rows: Tensor, masks: Masks | None = None, first_input: Tensor | None = None) -> Trace:
        """`first_input` is the first layer's total input, if that is known. It is overwritten."""
        trace = Trace([], [], masks or [])
        for index, (weights, bias, units, wiring) in enumerate(self.layers):
            trace.inputs.append(rows)
            total = wiring.up(rows, weights, bias) if index or first_input is None else first_input
            rows, memo = wiring.pooled_(total, units.mean_)
            trace.means.append(rows)
            trace.memos.append(memo)
            if index < len(trace.masks) and (mask := trace.masks[index]) is not None:
                rows = rows * mask
        return trace

    def deltas(self, trace: Trace, output_gradient: Tensor, more: list[Tensor] | None = None) -> list[Tensor]:
        """The loss's gradient at each layer's total input, from that at the last's and `more` at the others' means."""
        deltas = [output_gradient]
        for index in range(len(self) - 2, -1, -1):
            gradient = self.wirings[index + 1].down(deltas[0], self.weights[index + 1])
            if trace.masks and (mask := trace.masks[index]) is not None:
                gradient.mul_(mask)
            gradient = gradient.add_(more[index]) if more else gradient
            own = trace.means[index], trace.memos[index], self.units[index]
            deltas.insert(0, self.wirings[index].backward_(gradient, *own))
        return deltas

    def input_gradient(self, deltas: list[Tensor]) -> Tensor:
        return self.wirings[0].down(deltas[0], self.weights[0])

    def gradients(self, trace: Trace, deltas: list[Tensor]) -> list[Tensor]:
        """The gradient of each of `parameters`."""
        parts = list(zip(self.wirings, trace.inputs, deltas, strict=True))
        weights = [wiring.gradient(inputs, delta) for wiring, inputs, delta in parts]
        return weights + [wiring.by_column(delta).sum(-2) for wiring, _, delta in parts]
