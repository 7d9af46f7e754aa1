"""A network's loss on one batch as a function of its parameters, for line searches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from deepbelief.core.flat import flatten, views_like
from deepbelief.core.linalg import product
from deepbelief.core.losses import Loss
from deepbelief.core.network import Network


@dataclass(eq=False)
class Surface:
    network: Network
    loss: Loss
    inputs: Tensor
    targets: Tensor
    weights: Tensor
    masks: list[Tensor]
    n_evaluations: int = 0

    def __post_init__(self) -> None:
        # In float32 the loss of rows that are well learnt is rounding noise, on which line searches flounder.
        precision = torch.float32 if self.inputs.is_mps else torch.float64  # Apple GPUs have no float64
        self.targets, self.weights = self.targets.to(precision), self.weights.to(precision)

    @property
    def resolution(self) -> float:
        """A loss below this is mostly rounding."""
        return 4 * len(self.inputs) * torch.finfo(self.targets.dtype).eps

    def start(self) -> "Position":
        parameters = flatten(self.network.parameters)
        return Position(self, parameters, self.first_input(parameters))

    def network_at(self, parameters: Tensor) -> Network:
        parts, depth = views_like(parameters, self.network.parameters), len(self.network)
        return Network(parts[:depth], parts[depth:], self.network.units)

    def first_input(self, parameters: Tensor) -> Tensor:
        network = self.network_at(parameters)
        return product(self.inputs, network.weights[0], network.biases[0])


class Position:
    """The first layer's total input is linear in the parameters, so one product serves a whole line."""

    def __init__(self, surface: Surface, parameters: Tensor, first_input: Tensor) -> None:
        self.surface, self.parameters, self.first_input = surface, parameters, first_input
        self.network = surface.network_at(parameters)
        self.trace = self.network.forward(surface.inputs, surface.masks, first_input.clone())
        self.outputs = self.trace.outputs.to(surface.targets)
        self.value = float(surface.loss.per_row(self.outputs, surface.targets) @ surface.weights[:, 0])
        surface.n_evaluations += 1

    @cached_property
    def gradient(self) -> Tensor:
        surface, trace = self.surface, self.trace
        output_gradient = surface.loss.gradient(self.outputs, surface.targets).mul_(surface.weights).to(trace.outputs)
        return flatten(self.network.gradients(trace, self.network.deltas(trace, output_gradient)))

    def along(self, direction: Tensor) -> Callable[[float], "Position"]:
        shift = self.surface.first_input(direction)
        return lambda step: Position(
            self.surface, self.parameters.add(direction, alpha=step), self.first_input.add(shift, alpha=step)
        )
