"""A network's loss on one batch as a function of its parameters, for line searches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from deepbelief.kernels.flat import flatten, views_like
from deepbelief.kernels.sparse import SparseMatrix
from deepbelief.models.losses import Loss
from deepbelief.models.network import Masks, Network
from deepbelief.models.wiring import Wiring


class _SparseBatch(Wiring):
    """The first layer's wiring for one batch alone, such as one of digits, whose rows are mostly zeros."""

    def __init__(self, rows: SparseMatrix) -> None:
        self.rows, self.columns = rows, rows.transposed()

    def up(self, rows: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.rows @ weights if bias is None else (self.rows @ weights).add_(bias)

    def gradient(self, rows: Tensor, hidden: Tensor) -> Tensor:
        return self.columns @ hidden


@dataclass(eq=False)
class BatchLoss:
    network: Network
    loss: Loss
    inputs: Tensor
    targets: Tensor
    weights: Tensor
    masks: Masks
    penalty: float = 0.0  # times half the sum of the squared weights
    n_evaluations: int = 0

    def __post_init__(self) -> None:
        # In float32 the loss of rows that are well learnt is rounding noise, on which line searches flounder.
        precision = torch.float32 if self.inputs.is_mps else torch.float64  # Apple GPUs have no float64
        self.targets, self.weights = self.targets.to(precision), self.weights.to(precision)
        first, *others = self.network.wirings
        if first.is_dense and (rows := SparseMatrix.if_faster(self.inputs, len(self.network.biases[0]))):
            self.network = replace(self.network, wirings=[_SparseBatch(rows), *others])

    @property
    def resolution(self) -> float:
        """A loss below this is mostly rounding."""
        return 4 * len(self.inputs) * torch.finfo(self.targets.dtype).eps

    def start(self) -> "Position":
        parameters = flatten(self.network.parameters)
        return Position(self, parameters, self.first_input(parameters))

    def network_at(self, parameters: Tensor) -> Network:
        return self.network.with_parameters(views_like(parameters, self.network.parameters))

    def first_input(self, parameters: Tensor) -> Tensor:
        network = self.network_at(parameters)
        return network.wirings[0].up(self.inputs, network.weights[0], network.biases[0])


class Position:
    """The first layer's total input is linear in the parameters, so one product serves a whole line."""

    def __init__(self, batch_loss: BatchLoss, parameters: Tensor, first_input: Tensor) -> None:
        self.batch_loss, self.parameters, self.first_input = batch_loss, parameters, first_input
        self.network = batch_loss.network_at(parameters)
        self.trace = self.network.forward(batch_loss.inputs, batch_loss.masks, first_input.clone())
        self.outputs = self.trace.outputs.to(batch_loss.targets)
        self.value = float(batch_loss.loss.per_row(self.outputs, batch_loss.targets) @ batch_loss.weights[:, 0])
        if batch_loss.penalty:
            self.value += (
                batch_loss.penalty / 2 * sum(float(weights.square().sum()) for weights in self.network.weights)
            )
        batch_loss.n_evaluations += 1

    @cached_property
    def gradient(self) -> Tensor:
        batch_loss, trace = self.batch_loss, self.trace
        output_gradient = (
            batch_loss.loss.gradient(self.outputs, batch_loss.targets).mul_(batch_loss.weights).to(trace.outputs)
        )
        gradients = self.network.gradients(trace, self.network.deltas(trace, output_gradient))
        if batch_loss.penalty:
            for gradient, weights in zip(gradients, self.network.weights, strict=False):
                gradient.add_(weights, alpha=batch_loss.penalty)
        return flatten(gradients)

    def along(self, direction: Tensor) -> Callable[[float], "Position"]:
        shift = self.batch_loss.first_input(direction)
        return lambda step: Position(
            self.batch_loss, self.parameters.add(direction, alpha=step), self.first_input.add(shift, alpha=step)
        )
