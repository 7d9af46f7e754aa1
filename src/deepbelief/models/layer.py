"""One restricted Boltzmann machine: its parameters and its conditional distributions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepbelief.kernels.flat import flatten
from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Stateful
from deepbelief.models.units import BERNOULLI, Units, VisibleUnits
from deepbelief.models.wiring import DENSE, Wiring


@dataclass(eq=False)
class Layer(Stateful):
    """`weights` is visible x hidden, or has a filter in each column.

    `visible_std` is the noise of visible units that have a density.
    """

    weights: Tensor
    visible_bias: Tensor
    hidden_bias: Tensor
    visible_units: VisibleUnits = BERNOULLI
    hidden_units: Units = BERNOULLI
    visible_std: float = 1.0
    wiring: Wiring = DENSE

    @property
    def n_visible(self) -> int:
        return self.wiring.n_inputs(self.weights)

    @property
    def n_hidden(self) -> int:
        return self.weights.shape[-1] * self.wiring.n_positions

    @property
    def n_features(self) -> int:
        """The hidden units after pooling."""
        return self.wiring.n_features(self.weights.shape[-1])

    @property
    def fan(self) -> int:
        """The weights into a hidden unit, plus those into a visible one."""
        n_rows, n_columns = self.weights.shape[-2:]
        return n_rows + n_rows * n_columns // self.visible_bias.shape[-1]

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

    def in_dtype(self, dtype: torch.dtype) -> "Layer":
        return (
            self if dtype is self.weights.dtype else self.with_parameters(*(one.to(dtype) for one in self.parameters))
        )

    def flatten(self) -> Tensor:
        """The weights and both biases as one vector: an individual of an evolving population."""
        return flatten(self.parameters)

    def unflatten(self, vectors: Tensor) -> "Layer":
        """Views of flattened parameters. A matrix of vectors gives a whole population, on a leading axis."""
        weights, visible_bias, hidden_bias = vectors.split([part.numel() for part in self.parameters], -1)
        return self.with_parameters(weights.unflatten(-1, self.weights.shape), visible_bias, hidden_bias)

    def hidden_input(self, visible: Tensor) -> Tensor:
        return self.wiring.up(visible, self.weights, self.hidden_bias)

    def visible_input(self, hidden: Tensor) -> Tensor:
        if self.visible_std != 1.0:
            hidden = hidden * self.visible_std**2
        return self.wiring.down(hidden, self.weights, self.visible_bias)

    def up(self, visible: Tensor) -> Tensor:
        return self.hidden_units.mean_(self.hidden_input(visible))

    def features(self, visible: Tensor) -> Tensor:
        """What the layer above sees."""
        return self.wiring.features(visible, self.weights, self.hidden_bias, self.hidden_units.mean_)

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
        return self.visible_units.energy(visible, self.wiring.for_inputs(self.visible_bias), self.visible_std)

    def free_energy(self, visible: Tensor) -> Tensor:
        """Minus the log of each row's unnormalised probability, with the hidden units summed out."""
        return self.visible_energy(visible) - self.hidden_units.log_partition(self.hidden_input(visible)).sum(-1)

    def without_last(self, values: Tensor) -> "Layer":
        """The model that is left when the last visible units are clamped to `values`."""
        if not len(values):
            return self
        kept = self.n_visible - len(values)
        hidden_bias = self.hidden_bias + values @ self.weights[kept:]
        return self.with_parameters(self.weights[:kept], self.visible_bias[:kept], hidden_bias)

    def centres(self, visible: Tensor) -> tuple[Tensor, Tensor]:
        """The mean state of the units behind each visible bias, and each hidden one."""
        return self.wiring.by_channel(visible).mean(0), self.wiring.by_column(self.up(visible)).mean(0)

    def shift_biases_(self, visible_centre: Tensor, hidden_centre: Tensor, sign: int) -> None:
        """With sign 1, make the biases those of the same model on centred states; with -1, undo that."""
        couplings = self.wiring.couplings(self.weights)
        self.visible_bias.addmv_(couplings, hidden_centre, alpha=sign)
        self.hidden_bias.addmv_(couplings.T, visible_centre, alpha=sign)

    def rescaled(self, shift: Tensor, scale: float) -> "Layer":
        """The same Gaussian model, for the visible values `shift + scale * v`. Padded filters take no shift."""
        layer = self.with_parameters(self.weights / scale, scale * self.visible_bias, self.hidden_bias.clone())
        if self.wiring.is_dense:
            layer.visible_bias += shift
            layer.hidden_bias -= shift @ layer.weights
        layer.visible_std = round(self.visible_std * scale, 12)  # so that undoing a rescaling gives exactly 1
        return layer


def complete(round_trip: Callable[[Tensor], Tensor], visible: Tensor, gaps: Tensor, n_steps: int) -> Tensor:
    """Infer or draw the cells marked in `gaps`, with the others clamped."""
    for _ in range(n_steps):
        visible = torch.where(gaps, round_trip(visible), visible)
    return visible


def up_through(layers: list[Layer], visible: Tensor) -> Tensor:
    for layer in layers:
        visible = layer.wiring.features(visible, layer.weights, layer.hidden_bias, layer.hidden_units.output_)
    return visible


def down_through(layers: list[Layer], hidden: Tensor) -> Tensor:
    for layer in reversed(layers):
        hidden = layer.down(layer.wiring.unpooled(hidden))
    return hidden


def round_trip_through(up: list[Layer], down: list[Layer], visible: Tensor) -> Tensor:
    """The layers above say only how active a pool is. Its units share that as they did on the way up."""
    if not up or up[0].wiring.is_dense:
        return down_through(down, up_through(up, visible))
    hidden = up[0].up(visible)
    if len(up) > 1:
        features = up[0].features(visible)
        wanted = round_trip_through(up[1:], down[1:], features).clamp_(min=0)
        hidden.mul_(up[0].wiring.unpooled(wanted / features.clamp(min=1e-6)))
    return down[0].down(hidden)


def rows_within(n_hidden: int, n_cells: int = 2**23) -> int:
    """How many rows have about this many hidden units in all. Filters have far more of those than inputs."""
    return max(n_cells // n_hidden, 2)
