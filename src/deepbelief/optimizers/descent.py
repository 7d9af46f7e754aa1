"""First-order update rules, each one fused pass over the parameters."""

import torch
from torch import Tensor

from deepbelief.kernels.private import adamw_step_, momentum_step_
from deepbelief.kernels.state import Stateful

_FLUSH_EVERY = 128


class Momentum(Stateful):
    """Gradient descent with momentum. Weight decay is added to the gradient."""

    unsaved = ("parameters",)  # their owner saves them

    def __init__(self, parameters: list[Tensor], weight_decay: float = 0.0) -> None:
        self.parameters, self.weight_decay = tuple(parameters), weight_decay
        self.velocities = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = 0

    def step(self, gradients: list[Tensor], rate: float, momentum: float = 0.9, share: float = 1.0) -> None:
        """`share` is the weight of this gradient relative to a full batch's."""
        self.steps += 1
        rate = rate if momentum else rate * share
        momentum_step_(self.parameters, gradients, self.velocities, rate, momentum, 1 - share, self.weight_decay)
        _flush_tiny(self.velocities, self.steps)


class AdamW(Stateful):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    unsaved = ("parameters",)  # their owner saves them

    def __init__(self, parameters: list[Tensor], weight_decay: float = 0.0, beta2: float = 0.99) -> None:
        self.parameters, self.weight_decay, self.beta2 = tuple(parameters), weight_decay, beta2
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = 0
        self.counter = torch.zeros((), dtype=torch.float32, device=parameters[0].device)

    def step(self, gradients: list[Tensor], rate: float, momentum: float = 0.9, share: float = 1.0) -> None:
        """`share` is the weight of this gradient relative to a full batch's."""
        self.steps += 1
        weight = share**0.5  # Adam normalises the gradient, whose noise grows as 1 / sqrt(share)
        averages = self.means, self.squares, self.counter.add_(1)
        adamw_step_(
            self.parameters, gradients, *averages, rate * weight, (momentum, self.beta2), self.weight_decay * weight
        )
        _flush_tiny(self.means + self.squares, self.steps)


def _flush_tiny(averages: list[Tensor], steps: int) -> None:
    """Zero the averages that idle inputs have let decay, before they turn denormal and slow the processor."""
    if steps % _FLUSH_EVERY == 0:
        for average in averages:
            average.copy_(torch.hardshrink(average, 1e-25))


def one_cycle(progress: float, warm_up: float = 0.1) -> float:
    """The share of the peak rate at this share of the run: up in a line, then down in a line."""
    return max(min(progress / warm_up, (1 - progress) / (1 - warm_up)), 0.01)
