"""One restricted Boltzmann machine: its parameters and its conditional distributions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepbelief.kernels.flat import flatten
from deepbelief.kernels.noise import Noise
from deepbelief.kernels.products import product
from deepbelief.kernels.state import Stateful
from deepbelief.models.units import BERNOULLI, Units, VisibleUnits


@dataclass(eq=False)
class Layer(Stateful):
    """`weights` is visible x hidden. `visible_std` is the noise of visible units that have a density."""

    weights: Tensor
    visible_bias: Tensor
    hidden_bias: Tensor
    visible_units: VisibleUnits = BERNOULLI
    hidden_units: Units = BERNOULLI
    visible_std: float = 1.0

    @property
    def n_visible(self) -> int:
        return self.weights.shape[-2]

    @property
    def n_hidden(self) -> int:
        return self.weights.shape[-1]

    @property
    def binarises_reals(self) -> bool:
        """Whether binary hidden units stand for real values."""
        return self.visible_units.have_density and self.hidden_units.is_binary

    @property
    def is_binary(self) -> bool:
        return self.visible_units.is_binary and self.hidden_units.is_binary

    @property
    def parameters(self) -> list[Tensor]:
        return [self.weights, self.visible_bias, self.hidden_bias]

    def with_parameters(self, weights: Tensor, visible_bias: Tensor, hidden_bias: Tensor) -> "Layer":
        return replace(self, weights=weights, visible_bias=visible_bias, hidden_bias=hidden_bias)

    def to(self, device: torch.device | str, copy: bool = False) -> "Layer":
        return self.with_parameters(*(tensor.to(device, copy=copy) for tensor in self.parameters))

    def flatten(self) -> Tensor:
        """The weights and both biases as one vector: an individual of an evolving population."""
        return flatten(self.parameters)

    def unflatten(self, vectors: Tensor) -> "Layer":
        """Views of flattened parameters. A matrix of vectors gives a whole population, on a leading axis."""
        weights, visible_bias, hidden_bias = vectors.split(
            [self.n_visible * self.n_hidden, self.n_visible, self.n_hidden], -1
        )
        return self.with_parameters(weights.unflatten(-1, (self.n_visible, self.n_hidden)), visible_bias, hidden_bias)

    def hidden_input(self, visible: Tensor) -> Tensor:
        return product(visible, self.weights, self.hidden_bias)

    def visible_input(self, hidden: Tensor) -> Tensor:
        if self.visible_std != 1.0:
            hidden = hidden * self.visible_std**2
        return product(hidden, self.weights.mT, self.visible_bias)

    def up(self, visible: Tensor) -> Tensor:
        return self.hidden_units.mean_(self.hidden_input(visible))

    def down(self, hidden: Tensor) -> Tensor:
        return self.visible_units.mean_(self.visible_input(hidden))

    def round_trip(self, visible: Tensor) -> Tensor:
        return self.down(self.up(visible))

    def sample_hidden(self, visible: Tensor, noise: Noise) -> Tensor:
        return self.hidden_units.mean_and_sample_(self.hidden_input(visible), noise)[1]

    def sample_visible(self, hidden: Tensor, noise: Noise) -> Tensor:
        return self.draw_visible_(self.visible_input(hidden), noise)

    def draw_visible_(self, inputs: Tensor, noise: Noise) -> Tensor:
        return self.visible_units.draw_(inputs, self.visible_std, noise)

    def gibbs(self, visible: Tensor, noise: Noise, steps: int = 1) -> Tensor:
        for _ in range(steps):
            visible = self.sample_visible(self.sample_hidden(visible, noise), noise)
        return visible

    def visible_energy(self, visible: Tensor) -> Tensor:
        """The part of each row's energy that involves no hidden unit."""
        return self.visible_units.energy(visible, self.visible_bias, self.visible_std)

    def free_energy(self, visible: Tensor) -> Tensor:
        """Minus the log of each row's unnormalised probability, with the hidden units summed out."""
        return self.visible_energy(visible) - self.hidden_units.log_partition(self.hidden_input(visible)).sum(-1)

    def without_last(self, values: Tensor) -> "Layer":
        """The model that is left when the last visible units are clamped to `values`."""
        kept = self.n_visible - len(values)
        hidden_bias = self.hidden_bias + values @ self.weights[kept:]
        return self.with_parameters(self.weights[:kept], self.visible_bias[:kept], hidden_bias)

    def shift_biases_(self, visible_centre: Tensor, hidden_centre: Tensor, sign: int) -> None:
        """With sign 1, make the biases those of the same model on centred states; with -1, undo that."""
        self.visible_bias.addmv_(self.weights, hidden_centre, alpha=sign)
        self.hidden_bias.addmv_(self.weights.T, visible_centre, alpha=sign)

    def rescaled(self, shift: Tensor, scale: float) -> "Layer":
        """The same Gaussian model, for the visible values `shift + scale * v`."""
        weights = self.weights / scale
        layer = self.with_parameters(weights, shift + scale * self.visible_bias, self.hidden_bias - shift @ weights)
        layer.visible_std = round(self.visible_std * scale, 12)  # so that undoing a rescaling gives exactly 1
        return layer


def complete(round_trip: Callable[[Tensor], Tensor], visible: Tensor, gaps: Tensor, n_steps: int) -> Tensor:
    """Infer or draw the cells marked in `gaps`, with the others clamped."""
    for _ in range(n_steps):
        visible = torch.where(gaps, round_trip(visible), visible)
    return visible


def up_through(layers: list[Layer], visible: Tensor) -> Tensor:
    for layer in layers:
        visible = layer.hidden_units.output_(layer.hidden_input(visible))
    return visible


def down_through(layers: list[Layer], hidden: Tensor) -> Tensor:
    for layer in reversed(layers):
        hidden = layer.down(hidden)
    return hidden
