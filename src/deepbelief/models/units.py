"""The kinds of unit. Each class holds all that depends on its kind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.private import relu_backward_, sigmoid_backward_
from deepbelief.kernels.state import Fixed
from deepbelief.models.losses import LOGISTIC, SQUARED, Loss


class Units(ABC, Fixed):
    """Methods that end in an underscore overwrite their first argument."""

    name: ClassVar[str]
    is_binary: ClassVar[bool] = False  # the states are 0 and 1, so they can be enumerated
    is_rectified: ClassVar[bool] = False  # the bend is at zero whatever the scale, so a layer can be rescaled
    caution: ClassVar[float] = 0.5  # scales starting weights and rates: a unit that never saturates needs less
    module: ClassVar[type[nn.Module] | None] = None  # computes the mean; None if that is the input

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return units_named, (self.name,)

    @property
    def as_visible(self) -> "VisibleUnits":
        """The units with which the layer above models these."""
        return GAUSSIAN

    @abstractmethod
    def mean_(self, inputs: Tensor) -> Tensor:
        """The mean-field activation."""

    def output_(self, inputs: Tensor) -> Tensor:
        """The same for a result that users see: not even its rounding depends on a row's place in the batch."""
        return self.mean_(inputs)

    def state_by_chance_(self, inputs: Tensor, chances: Tensor) -> Tensor:
        """A state for these uniform numbers, which several individuals can share. Here the input gets noise."""
        return self.mean_(inputs.add_(torch.special.ndtri(chances.clamp(1e-6, 1 - 1e-6))))

    # Units that are only ever visible need none of these three.

    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The activation, and a state drawn around it."""
        raise NotImplementedError

    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        """Carry a gradient from the units' means to their inputs."""
        raise NotImplementedError

    def log_partition(self, inputs: Tensor) -> Tensor:
        """The log of the sum over a unit's states; its derivative is the mean."""
        raise NotImplementedError


class VisibleUnits(Units):
    """Units that can model data. `std` is the layer's noise level, which counts only if they `have_density`."""

    have_density: ClassVar[bool]  # the states are real, so the model follows a change of their scale
    are_grouped: ClassVar[bool] = False  # a unit may have several inputs
    loss: ClassVar[Loss]  # minus the log-likelihood of a reconstruction

    def mean_with_backward_(self, inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The means, and a function that carries a gradient from them to the inputs and may overwrite it."""
        means = self.mean_(inputs)
        return means, lambda gradient: self.backward_(gradient, means)

    def misfit_(self, means: Tensor, states: Tensor) -> Tensor:
        """For each input, how badly these means predict the states: for binary and Gaussian units, in nats."""
        return means.sub_(states).square_().mul_(0.5)

    def by_unit(self, values: Tensor) -> Tensor:
        """The sums over each unit's inputs."""
        return values

    def by_input(self, values: Tensor) -> Tensor:
        """Each unit's value, for each of its inputs."""
        return values

    @abstractmethod
    def draw_(self, inputs: Tensor, std: float, noise: Noise) -> Tensor: ...

    @abstractmethod
    def energy(self, states: Tensor, bias: Tensor, std: float) -> Tensor:
        """The part of each row's energy that involves no hidden unit."""

    @abstractmethod
    def log_sum(self, inputs: Tensor, bias: Tensor, std: float) -> Tensor:
        """The log of the sum, or integral, over all states, for each row of total inputs."""

    def log_probabilities(self, states: Tensor, inputs: Tensor, std: float) -> Tensor:
        """Of each unit's state, given the total inputs."""
        return self.by_unit(states * inputs) - self.log_partition(inputs)

    def drawn_as(self, data_units: "VisibleUnits") -> "VisibleUnits":
        """These units, with those that stand for the data replaced."""
        return data_units

    @abstractmethod
    def resting_input(self, rows: Tensor) -> Tensor:
        """The biases at which independent units have the means of `rows`."""

    @abstractmethod
    def confine(self, values: Tensor) -> Tensor:
        """The nearest values that the units' means can take."""


class Bernoulli(VisibleUnits):
    name, is_binary, caution, module = "bernoulli", True, 1.0, nn.Sigmoid
    have_density, loss = False, LOGISTIC

    @property
    def as_visible(self) -> VisibleUnits:
        return self

    def mean_(self, inputs: Tensor) -> Tensor:
        return inputs.sigmoid_()

    def output_(self, inputs: Tensor) -> Tensor:
        # `sigmoid` rounds a tensor's last entries differently, and `exp` is twelve times as slow where it overflows.
        return inputs.clamp_(-80, 80).neg_().exp_().add_(1).reciprocal_()

    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        means = inputs.sigmoid_()
        return means, noise.uniform(means.shape).lt_(means)

    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        return sigmoid_backward_(gradient, means)

    def log_partition(self, inputs: Tensor) -> Tensor:
        return softplus(inputs)

    def misfit_(self, means: Tensor, states: Tensor) -> Tensor:
        means = means.clamp_(1e-6, 1 - 1e-6)
        return torch.lerp((1 - means).log_(), means.log_(), states).neg_()

    def state_by_chance_(self, inputs: Tensor, chances: Tensor) -> Tensor:
        return inputs.sigmoid_().gt_(chances)

    def draw_(self, inputs: Tensor, std: float, noise: Noise) -> Tensor:
        return self.mean_and_sample_(inputs, noise)[1]

    def energy(self, states: Tensor, bias: Tensor, std: float) -> Tensor:
        return -(states @ bias)

    def log_sum(self, inputs: Tensor, bias: Tensor, std: float) -> Tensor:
        return softplus(inputs).sum(-1)

    def resting_input(self, rows: Tensor) -> Tensor:
        return torch.logit(rows.mean(0), eps=1e-3)

    def confine(self, values: Tensor) -> Tensor:
        return values.clamp(0, 1)


class Linear(Units):
    """Linear units with noise of variance 1."""

    name = "linear"

    def mean_(self, inputs: Tensor) -> Tensor:
        return inputs

    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        return inputs, noise.normal(inputs.shape).add_(inputs)

    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        return gradient

    def log_partition(self, inputs: Tensor) -> Tensor:
        return inputs.square().mul_(0.5)


class Gaussian(Linear, VisibleUnits):
    """Linear visible units, with the energy (state - bias)^2 / (2 std^2)."""

    name, have_density, loss = "gaussian", True, SQUARED

    def draw_(self, inputs: Tensor, std: float, noise: Noise) -> Tensor:
        return inputs.add_(noise.normal(inputs.shape), alpha=std)

    def energy(self, states: Tensor, bias: Tensor, std: float) -> Tensor:
        return (states - bias).square_().sum(-1) / (2 * std**2)

    def log_sum(self, inputs: Tensor, bias: Tensor, std: float) -> Tensor:
        return ((inputs - bias) * (inputs + bias)).sum(-1) / (2 * std**2) + self._log_volume(inputs, std)

    def log_probabilities(self, states: Tensor, inputs: Tensor, std: float) -> Tensor:
        return (states - inputs).square_().div_(-2 * std**2).sub_(self._log_volume(inputs[..., :1], std))

    def _log_volume(self, inputs: Tensor, std: float) -> float:
        return inputs.shape[-1] / 2 * math.log(2 * math.pi * std**2)

    def resting_input(self, rows: Tensor) -> Tensor:
        return rows.mean(0)

    def confine(self, values: Tensor) -> Tensor:
        return values


class ReLU(Units):
    """Noisy rectified linear units (Nair and Hinton 2010). They only approximate an energy model."""

    name, is_rectified, module = "relu", True, nn.ReLU

    def mean_(self, inputs: Tensor) -> Tensor:
        return inputs.relu_()

    def mean_and_sample_(self, inputs: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        sample = torch.addcmul(inputs, noise.jitter(inputs.shape), inputs.sigmoid().sqrt_()).relu_()
        return inputs.relu_(), sample

    def backward_(self, gradient: Tensor, means: Tensor) -> Tensor:
        return relu_backward_(gradient, means)

    def log_partition(self, inputs: Tensor) -> Tensor:
        return inputs.relu().square_().mul_(0.5)


BERNOULLI, GAUSSIAN, LINEAR, RELU = Bernoulli(), Gaussian(), Linear(), ReLU()
VISIBLE_UNITS: dict[str, VisibleUnits] = {units.name: units for units in (BERNOULLI, GAUSSIAN)}
HIDDEN_UNITS: dict[str, Units] = {units.name: units for units in (BERNOULLI, RELU, LINEAR)}
UNITS: dict[str, Units] = {**VISIBLE_UNITS, **HIDDEN_UNITS}


def units_named(name: str) -> Units:
    return UNITS[name]
