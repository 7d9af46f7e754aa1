"""A table's RBM unrolled into a network that gives each missing cell's distribution from the known cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.products import product
from deepbelief.kernels.state import Stateful
from deepbelief.models.layer import Layer
from deepbelief.models.mixed import Mixed
from deepbelief.models.network import Network, Trace
from deepbelief.models.units import LINEAR, RELU, VisibleUnits

_MOST_TURNS = 100  # of drawing; a wider table draws several cells in each
_FOLDS = 8  # of the columns, so that each is judged from at least seven eighths of the others

Round = tuple[Trace, Callable[[Tensor], Tensor] | None]


@dataclass(eq=False)
class Completion(Stateful):
    """Rounds of mean-field inference with untied weights, as in NADE-k (Raiko et al. 2014).

    The network sees the centred states and which units are missing. Each round adds to the units' inputs, and the
    next sees their means. Gaps are masks of 0 and 1, with an entry for each unit.
    """

    network: Network
    units: Mixed
    n_rounds: int = 2

    @classmethod
    def of(cls, layer: Layer, units: Mixed) -> "Completion":
        """From the layer's weights, shrunk: at full size they did no better than random ones on held-out rows."""
        weights, centre = layer.weights, units.resting_state.to(layer.weights.device)
        up = torch.cat([weights * 0.3, weights.new_zeros(len(units.n_inputs), layer.n_hidden)])
        biases = [layer.hidden_input(centre[None])[0] * 0.1, torch.zeros_like(centre)]
        return cls(Network([up, (weights.T * 0.03).contiguous()], biases, [RELU, LINEAR]), units)

    def to(self, device: torch.device | str, copy: bool = False) -> "Completion":
        return replace(self, network=self.network.to(device, copy))

    def forward(self, rows: Tensor, gaps: Tensor) -> tuple[Tensor, list[Round]]:
        """Every unit's input, and what `gradients` needs."""
        centre, is_gap = self.units.resting_state.to(rows.device), self.units.by_input(gaps)
        known = (rows - centre).mul_(1 - is_gap)
        rounds: list[Round] = [(self.network.forward(torch.cat([known, gaps / 2], 1)), None)]
        total = rounds[0][0].outputs
        for _ in range(self.n_rounds - 1):
            means, backward = self.units.mean_with_backward_(total)
            trace = self.network.forward(torch.cat([torch.addcmul(known, means - centre, is_gap), gaps / 2], 1))
            rounds.append((trace, backward))
            total = total + trace.outputs
        return total, rounds

    def gradients(self, rounds: list[Round], gaps: Tensor, gradient: Tensor) -> list[Tensor]:
        """Of the network's parameters, from the gradient at the units' inputs."""
        traces, deltas = [trace for trace, _ in reversed(rounds)], []
        for trace, backward in reversed(rounds):
            deltas.append(self.network.deltas(trace, gradient))
            if backward:
                at_states = product(deltas[-1][0], self.network.weights[0][: gradient.shape[1]].T)
                gradient = gradient + backward(at_states.mul_(self.units.by_input(gaps)))
        inputs = [torch.cat(parts) for parts in zip(*(trace.inputs for trace in traces), strict=True)]
        return self.network.gradients(Trace(inputs, [], []), [torch.cat(parts) for parts in zip(*deltas, strict=True)])

    def means(self, rows: Tensor, gaps: Tensor) -> Tensor:
        return rows.lerp(self.units.mean_(self.forward(rows, gaps)[0]), self.units.by_input(gaps))

    def draw(self, rows: Tensor, gaps: Tensor, drawable: VisibleUnits, noise: Noise) -> Tensor:
        """Each row's missing cells are drawn one by one, in a random order, each given those before it."""
        most = int(gaps.sum(1).max())
        places = (noise.uniform(gaps.shape) - gaps).argsort(1).argsort(1)
        turns = (places * min(most, _MOST_TURNS) // max(most, 1)).masked_fill_(gaps == 0, -1)
        for turn in range(min(most, _MOST_TURNS)):
            states = drawable.draw_(self.forward(rows, (turns >= turn).float())[0], 1.0, noise)
            rows = torch.where(self.units.by_input(turns == turn), states, rows)
        return rows

    def surprise(self, rows: Tensor, inputs: Tensor) -> Tensor:
        """Minus the log probability of each unit's level, less that of the level's share."""
        return self.units.log_probabilities(rows, inputs, 1.0).neg_()

    def cross_surprise(self, rows: Tensor, gaps: Tensor, owners: Tensor) -> Tensor:
        """The same for each known unit given the other columns. `owners` are the units' columns."""
        folds, total = owners.unique(return_inverse=True)[1].to(rows.device) % _FOLDS, torch.zeros_like(gaps)
        for fold in range(int(folds.max()) + 1):
            is_hidden = (folds == fold).float()
            total.addcmul_(self.surprise(rows, self.forward(rows, gaps.maximum(is_hidden))[0]), is_hidden)
        return total.mul_(1 - gaps)
