"""A path of distributions from independent visible units (beta = 0) to an RBM (beta = 1)."""

import torch
from torch import Tensor

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Stateful
from deepbelief.models.layer import Layer

Beta = Tensor | float


class Tempered:
    """The energy at beta is beta times the layer's plus (1 - beta) times that of visible units with bias `base`.

    States may have leading axes, against which a tensor of betas broadcasts.
    """

    def __init__(self, layer: Layer, base: Tensor) -> None:
        self.layer, self.hidden_units = layer, layer.hidden_units
        self.base = layer.with_parameters(layer.weights, base, layer.hidden_bias)
        self.base_inputs = layer.wiring.for_inputs(base)
        # The two visible energies differ by an affine function.
        self.slope = layer.wiring.for_inputs(layer.visible_bias - base) / layer.visible_std**2
        origin = torch.zeros_like(self.slope)
        self.offset = self.base.visible_energy(origin) - layer.visible_energy(origin)

    def hidden_input(self, visible: Tensor) -> Tensor:
        return self.layer.hidden_input(visible.flatten(0, -2)).view(*visible.shape[:-1], -1)

    def log_ratio(self, visible: Tensor, hidden_input: Tensor, beta: Beta, other: Beta) -> Tensor:
        """log p*(visible) at `other`, less that at `beta`."""
        log_partition = self.hidden_units.log_partition
        hidden_part = log_partition(hidden_input * other).sub_(log_partition(hidden_input * beta)).sum(-1, keepdim=True)
        visible_part = (visible @ self.slope).add_(self.offset).unsqueeze(-1)
        return (hidden_part + (other - beta) * visible_part).squeeze(-1)

    def gibbs_(self, hidden_input: Tensor, beta: Beta, noise: Noise) -> Tensor:
        """The next visible states, from the hidden input of the present ones, which is overwritten."""
        hidden = self.hidden_units.mean_and_sample_(hidden_input.mul_(beta), noise)[1]
        inputs = self.layer.visible_input(hidden.flatten(0, -2)).view(*hidden.shape[:-1], -1)
        return self.layer.draw_visible_(torch.lerp(self.base_inputs, inputs, beta, out=inputs), noise)


class TemperedChains(Stateful):
    """Persistent Gibbs chains. With several temperatures, neighbours swap states by the Metropolis rule."""

    def __init__(self, layer: Layer, start: Tensor, data: Tensor, n_temperatures: int) -> None:
        self.base = layer.visible_units.resting_input(layer.wiring.by_channel(data))
        self.betas = (
            torch.linspace(1, 0, n_temperatures + 1, dtype=start.dtype, device=start.device)[:-1].view(-1, 1, 1).sqrt()
        )
        self.states = start.repeat(n_temperatures, 1, 1)
        self.parity = 0

    def advance(self, layer: Layer, noise: Noise, steps: int) -> Tensor:
        """Return the states at beta = 1."""
        if len(self.betas) == 1:
            self.states = layer.gibbs(self.states[0], noise, steps).unsqueeze(0)
            return self.states[0]
        path = Tempered(layer, self.base)
        for _ in range(steps):
            inputs = path.hidden_input(self.states)
            self.parity = 1 - self.parity
            cold, hot = slice(self.parity, -1, 2), slice(self.parity + 1, None, 2)
            log_odds = path.log_ratio(self.states[cold], inputs[cold], self.betas[cold], self.betas[hot])
            log_odds += path.log_ratio(self.states[hot], inputs[hot], self.betas[hot], self.betas[cold])
            swap = (noise.uniform(log_odds.shape).log_() < log_odds).unsqueeze(-1)
            inputs[cold], inputs[hot] = inputs[hot].where(swap, inputs[cold]), inputs[cold].where(swap, inputs[hot])
            self.states = path.gibbs_(inputs, self.betas, noise)
        return self.states[0]
