"""A DBN as a generative model: an RBM on top, and directed layers from it down to the data."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot, softplus

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.products import outer_sum, product
from deepbelief.kernels.state import Stateful
from deepbelief.models.layer import Layer
from deepbelief.models.units import VisibleUnits

_SKETCH_RANK = 64


def label_units(classes: Tensor, n_classes: int, n_features: int) -> Tensor:
    """One-hot labels, repeated so that they carry weight beside the features."""
    return one_hot(classes, n_classes).float().repeat(1, max(1, min(n_features // (4 * n_classes), 10)))


@dataclass(eq=False)
class Sketch:
    """A Gaussian with about the mean and covariance of some rows. Chains start from it, so the model holds no row."""

    mean: Tensor
    factors: Tensor

    @classmethod
    def of(cls, rows: Tensor, noise: Noise) -> "Sketch":
        mean, mixing = rows.mean(0), noise.signs((len(rows), _SKETCH_RANK))
        return cls(mean.cpu(), outer_sum(mixing, rows - mean).div_(math.sqrt(mixing.numel())).cpu())

    def draw(self, n_rows: int, noise: Noise) -> Tensor:
        mixing = noise.normal((n_rows, len(self.factors)))
        return product(mixing, self.factors.to(noise.device), self.mean.to(noise.device))


@dataclass(eq=False)
class BeliefNet(Stateful):
    """The lower layers' `recognition` weights go up and their `generative` weights go down. Greedy training ties them.

    With classes, the top RBM's visible units are the features and then copies of the one-hot label.
    """

    recognition: list[Layer]
    generative: list[Layer]
    top: Layer
    n_classes: int = 0

    def to(self, device: torch.device | str, copy: bool = False) -> "BeliefNet":
        return replace(
            self,
            recognition=[layer.to(device, copy) for layer in self.recognition],
            generative=[layer.to(device, copy) for layer in self.generative],
            top=self.top.to(device, copy),
        )

    def drawn_as(self, data_units: VisibleUnits) -> "BeliefNet":
        """The same net with other units at the bottom."""
        bottom, *upper = [*self.generative, self.top]
        *generative, top = [replace(bottom, visible_units=bottom.visible_units.drawn_as(data_units)), *upper]
        return replace(self, generative=generative, top=top)

    def sample_up(self, visible: Tensor, noise: Noise) -> list[Tensor]:
        """The states of every layer up to the top RBM's visible one."""
        states = [visible]
        for layer in self.recognition:
            states.append(layer.sample_hidden(states[-1], noise))
        return states

    def sample(self, start: Tensor, labels: Tensor | None, n_steps: int, noise: Noise, as_means: bool) -> Tensor:
        """Run the top RBM from `start`, with `labels` clamped, and then sample down."""
        visible = self.top.visible_units.confine(start)
        for _ in range(n_steps):
            if labels is not None:
                visible[:, -labels.shape[1] :] = labels
            hidden = self.top.sample_hidden(visible, noise)
            visible = self.top.sample_visible(hidden, noise)
        layer = self.top
        for layer in reversed(self.generative):
            hidden = layer.wiring.unpooled(visible[:, : layer.n_features])
            visible = layer.sample_visible(hidden, noise)
        return layer.down(hidden) if as_means else visible

    def unnormalised_bound(self, visible: Tensor, n_samples: int, noise: Noise) -> Tensor:
        """The variational lower bound on each row's log probability, plus log Z of the top RBM. Exact for one layer."""
        n_samples = n_samples if self.recognition else 1
        total = visible.new_zeros(len(visible))
        for _ in range(n_samples):
            states = self.sample_up(visible, noise)
            for up, down, below, above in zip(self.recognition, self.generative, states, states[1:], strict=False):
                logits = up.hidden_input(below)
                entropy = (softplus(logits) - logits.sigmoid() * logits).sum(1)
                chances = down.visible_units.log_probabilities(below, down.visible_input(above), down.visible_std)
                total += entropy + chances.sum(1)
            total += self._log_top(states[-1])
        return total / n_samples

    def _log_top(self, features: Tensor) -> Tensor:
        if not self.n_classes:
            return -self.top.free_energy(features)
        labels = label_units(torch.arange(self.n_classes, device=features.device), self.n_classes, features.shape[1])
        joint = (torch.cat([features, label.expand(len(features), -1)], 1) for label in labels)
        return torch.stack([-self.top.free_energy(rows) for rows in joint]).logsumexp(0)
