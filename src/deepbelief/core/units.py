"""Unit types: how a unit turns its total input into a mean and a sample."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import softplus

from deepbelief.core.noise import Noise


class Units(ABC):
    """Methods that end in an underscore overwrite their first argument."""

    @abstractmethod
    def mean_(self, inputs: Tensor) -> Tensor:
        """The mean-field activation."""

    def output_(self, inputs: Tensor) -> Tensor:
        """The same for a result that users see: not even its rounding depends on a row's place in the batch."""
        return self.mean_(inputs)

    @abstractmethod
    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The activation, and a state drawn around it."""

    @abstractmethod
    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        """Carry a gradient from the units' means to their inputs."""

    @abstractmethod
    def log_partition(self, inputs: Tensor) -> Tensor:
        """The log of the sum over a unit's states; its derivative is the mean."""


class Bernoulli(Units):
    def mean_(self, inputs: Tensor) -> Tensor:
        return inputs.sigmoid_()

    def output_(self, inputs: Tensor) -> Tensor:
        return inputs.neg_().exp_().add_(1).reciprocal_()  # `sigmoid` rounds a tensor's last entries differently

    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        means = inputs.sigmoid_()
        return means, noise.uniform(means.shape).lt_(means)

    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        return torch.ops.aten.sigmoid_backward.grad_input(gradient, means, grad_input=gradient)

    def log_partition(self, inputs: Tensor) -> Tensor:
        return softplus(inputs)


class Gaussian(Units):
    """Linear units with noise of variance 1."""

    def mean_(self, inputs: Tensor) -> Tensor:
        return inputs

    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        return inputs, noise.normal(inputs.shape).add_(inputs)

    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        return gradient

    def log_partition(self, inputs: Tensor) -> Tensor:
        return inputs.square().mul_(0.5)


class ReLU(Units):
    """Noisy rectified linear units (Nair and Hinton 2010). They only approximate an energy model."""

    def mean_(self, inputs: Tensor) -> Tensor:
        return inputs.relu_()

    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        sample = torch.addcmul(inputs, noise.jitter(inputs.shape), inputs.sigmoid().sqrt_()).relu_()
        return inputs.relu_(), sample

    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        return torch.ops.aten.threshold_backward.grad_input(gradient, means, 0, grad_input=gradient)

    def log_partition(self, inputs: Tensor) -> Tensor:
        return inputs.relu().square_().mul_(0.5)


UNITS: dict[str, Units] = {"bernoulli": Bernoulli(), "gaussian": Gaussian(), "linear": Gaussian(), "relu": ReLU()}
