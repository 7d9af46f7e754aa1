"""Losses on a network's last total input. Each is a unit type's log-likelihood, so its gradient is mean - target."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from deepbelief.kernels.state import Fixed


class Loss(ABC, Fixed):
    is_additive: ClassVar[bool] = False  # one model can learn what another leaves over

    @abstractmethod
    def mean(self, outputs: Tensor) -> Tensor:
        """A new tensor of predictions."""

    @abstractmethod
    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    def gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.mean(outputs).sub_(targets)

    def with_gradient(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.per_row(outputs, targets), self.gradient(outputs, targets)

    @abstractmethod
    def resting_output(self, means: Tensor, n_rows: int) -> Tensor:
        """Where a network should start, for targets with these means."""

    @abstractmethod
    def opinion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The little that the loss needs of a prediction, in a form that averages as predictions do."""

    def misfit(self, opinions: Tensor) -> Tensor:
        """Each row's loss. Here an opinion is the probability of what is true."""
        return opinions.clamp(min=1e-12).log_().sum(-1).neg_()

    def is_wrong(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (self.opinion(outputs, targets) < 0.5).any(-1)

    def sensitivity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The slope of the opinions along the outputs."""
        means = self.mean(outputs)
        return means * (1 - means) * (2 * targets - 1)


class Softmax(Loss):
    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.log_softmax(-1).mul_(targets).sum(-1).neg_()

    def with_gradient(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """With the few classes on a leading axis, every pass runs along the rows, several times as fast."""
        logs, wanted = outputs.mT.contiguous().log_softmax(-2), targets.mT.contiguous()
        return (logs * wanted).sum(-2).neg_(), logs.clamp_(min=-40).exp_().sub_(wanted).mT.contiguous()  # no denormals

    def resting_output(self, means: Tensor, n_rows: int) -> Tensor:
        logs = means.clamp(min=0.5 / n_rows).log()
        return logs - logs.mean()

    def opinion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.mean(outputs).mul_(targets).sum(-1, keepdim=True)

    def is_wrong(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.argmax(-1) != targets.argmax(-1)

    def sensitivity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.opinion(outputs, targets) * -self.gradient(outputs, targets)


class Logistic(Loss):
    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return softplus(outputs).addcmul_(outputs, targets, value=-1).sum(-1)

    def resting_output(self, means: Tensor, n_rows: int) -> Tensor:
        return means.logit(0.5 / max(n_rows, 2))

    def opinion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs * (2 * targets - 1)).sigmoid_()


class Squared(Loss):
    is_additive = True

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.clone()

    def per_row(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.misfit(outputs - targets)

    def resting_output(self, means: Tensor, n_rows: int) -> Tensor:
        return torch.zeros_like(means)  # the linear part has taken them

    def opinion(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs - targets

    def misfit(self, opinions: Tensor) -> Tensor:
        return opinions.square().sum(-1).mul_(0.5)

    def sensitivity(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row looks at one target, so that opposite effects on two do not cancel."""
        rows, width = torch.arange(outputs.shape[-2]), outputs.shape[-1]
        return torch.nn.functional.one_hot(rows % width, width).to(outputs).expand_as(outputs)


SOFTMAX, LOGISTIC, SQUARED = Softmax(), Logistic(), Squared()
