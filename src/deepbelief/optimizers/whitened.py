"""AdamW along the principal axes of a layer's inputs.

Adam scales each coordinate by itself, so it cannot undo correlations between inputs. On centred and rotated inputs
there are none. This is one-sided SOAP (Vyas et al. 2024), with the inputs' covariance for the gradient's.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from deepbelief.kernels.products import outer_sum, product
from deepbelief.kernels.state import Stateful
from deepbelief.optimizers.descent import AdamW

Averager = Callable[[list[Tensor]], list[Tensor]]
_MOST_ROTATED = 2048  # wider inputs are only centred, since the axes cost the cube of the width
_OBSERVE_EVERY, _REFRESH_EVERY, _EARLY_REFRESHES = 10, 200, (0, 10, 30)


class WhitenedAdamW(Stateful):
    """Updates one affine layer. `average_` averages tensors over the ranks of a distributed fit."""

    unsaved = ("parameters",)  # their owner saves them

    def __init__(self, weights: Tensor, bias: Tensor, weight_decay: float, average_: Averager) -> None:
        self.parameters, self.weight_decay, self.average_ = (weights, bias), weight_decay, average_
        self.adam = AdamW([torch.zeros_like(weights), torch.zeros_like(bias)])  # its parameters receive each move
        self.centre = weights.new_zeros(len(weights))
        self.is_rotated = len(weights) <= _MOST_ROTATED
        self.scatter = weights.new_zeros(2 * [len(weights) * self.is_rotated])
        self.axes = self.scatter.clone().fill_diagonal_(1)

    def step(self, inputs: Tensor, deltas: Tensor, rate: float, share: float) -> None:
        """`deltas` is the loss's gradient at the layer's outputs, for each row of `inputs`."""
        steps, (weights, bias) = self.adam.steps, self.parameters
        self.centre.lerp_(self.average_([inputs.mean(0)])[0], 0.1 if steps else 1.0)
        inputs = inputs - self.centre
        if self.is_rotated:
            if steps % _OBSERVE_EVERY == 0:
                self.scatter.lerp_(self.average_([outer_sum(inputs, inputs)])[0], 0.1)
            if steps % _REFRESH_EVERY == 0 or steps in _EARLY_REFRESHES:
                self._refresh_axes()
            inputs = product(inputs, self.axes)
        move, bias_move = (parameter.zero_() for parameter in self.adam.parameters)
        self.adam.step(self.average_([outer_sum(inputs, deltas), deltas.sum(0)]), rate, share=share)
        move = product(self.axes, move) if self.is_rotated else move
        weights.mul_(1 - rate * self.weight_decay * share**0.5).add_(move)
        bias.add_(bias_move).sub_(self.centre @ move)

    def _refresh_axes(self) -> None:
        """Adam's averages are carried over to the new axes."""
        axes = torch.linalg.eigh(self.scatter.cpu().double().nan_to_num_(0, 0, 0))[1].float().to(self.axes.device)
        axes = torch.hardshrink(axes, 1e-12).contiguous()  # denormal numbers would slow every product
        turn = outer_sum(axes, self.axes)
        self.axes.copy_(axes)
        self.adam.means[0].copy_(product(turn, self.adam.means[0]))
        self.adam.squares[0].copy_(product(turn.square_(), self.adam.squares[0]))
