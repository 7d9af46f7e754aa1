"""First-order update rules, each one fused pass over the parameters.

They call the kernels behind `torch.optim` directly: its classes take over a second to import, and a step through
them costs more than a small layer's whole batch.
"""

import torch
from torch import Tensor

from deepbelief.core.state import Stateful

_FLUSH_EVERY = 128


class Momentum(Stateful):
    """Gradient descent with momentum. Weight decay is added to the gradient."""

    def __init__(self, parameters: list[Tensor], weight_decay: float = 0.0) -> None:
        self.parameters, self.weight_decay = tuple(parameters), weight_decay
        self.velocities = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = 0

    def step(self, gradients: list[Tensor], rate: float, momentum: float = 0.9, share: float = 1.0) -> None:
        """`share` is the weight of this gradient relative to a full batch's."""
        self.steps += 1
        torch._fused_sgd_(
            self.parameters,
            gradients,
            self.velocities if momentum else [],
            weight_decay=self.weight_decay,
            momentum=momentum,
            lr=rate if momentum else rate * share,
            dampening=1 - share,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )
        _flush_tiny(self.velocities, self.steps)


class AdamW(Stateful):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019)."""

    def __init__(self, parameters: list[Tensor], weight_decay: float = 0.0, beta2: float = 0.99) -> None:
        self.parameters, self.weight_decay, self.beta2 = tuple(parameters), weight_decay, beta2
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps = 0
        self.counter = torch.zeros((), dtype=torch.float32, device=parameters[0].device)

    def step(self, gradients: list[Tensor], rate: float, momentum: float = 0.9, share: float = 1.0) -> None:
        """`share` is the weight of this gradient relative to a full batch's."""
        self.steps += 1
        torch._fused_adamw_(
            self.parameters,
            gradients,
            self.means,
            self.squares,
            [],
            [self.counter.add_(1)] * len(gradients),
            lr=rate * share**0.5,  # Adam normalises the gradient, whose noise grows as 1 / sqrt(share)
            beta1=momentum,
            beta2=self.beta2,
            weight_decay=self.weight_decay * share**0.5,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
        _flush_tiny(self.means + self.squares, self.steps)


def _flush_tiny(averages: list[Tensor], steps: int) -> None:
    """Zero the averages that idle inputs have let decay, before they turn denormal and slow the processor."""
    if steps % _FLUSH_EVERY == 0:
        for average in averages:
            torch.ops.aten.hardshrink.out(average, 1e-25, out=average)


def one_cycle(progress: float, warm_up: float = 0.1) -> float:
    """The share of the peak rate at this share of the run: up in a line, then down in a line."""
    return max(min(progress / warm_up, (1 - progress) / (1 - warm_up)), 0.01)
