"""Losses on a network's last total input. Each is a unit type's log-likelihood, so its gradient is mean - target."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus


@dataclass(frozen=True)
class Loss:
    mean: Callable[[Tensor], Tensor]  # a new tensor of predictions, from the outputs
    per_row: Callable[[Tensor, Tensor], Tensor]  # from the outputs and the targets

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.mean(outputs).sub_(targets)


def _softmax(outputs: Tensor) -> Tensor:
    return outputs.softmax(-1)


def _softmax_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return outputs.log_softmax(-1).mul_(targets).sum(-1).neg_()


def _logistic_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    return softplus(outputs).addcmul_(outputs, targets, value=-1).sum(-1)


def _half_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square_().sum(-1).mul_(0.5)


SOFTMAX = Loss(_softmax, _softmax_entropy)
LOGISTIC = Loss(torch.sigmoid, _logistic_entropy)
SQUARED = Loss(torch.clone, _half_squared_error)
