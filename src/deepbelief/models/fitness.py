"""What evolution minimises: a loss on an RBM's reconstructions."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Fixed
from deepbelief.models.layer import Layer

LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


def squared_error(visible: Tensor, hidden: Tensor, reconstruction: Tensor) -> Tensor:
    """The terms of Eq. 8 of the evolutionary paper, one for each visible unit."""
    return reconstruction.sub_(visible).square_()


@dataclass(frozen=True)
class Fitness(Fixed):
    """An objective for evolution. Lower is better.

    Parameters
    ----------
    loss : callable
        `loss(visible, hidden, reconstruction)` on tensors whose last two axes are rows and units; the last two
        arguments may lead with a population axis. It returns one value a row, or one a visible unit, from which
        `ES` learns much faster. It need not be differentiable, and it may overwrite `reconstruction`.
    hard_codes : bool
        Reconstruct from hidden states thresholded to 0 or 1.
    corruption : float
        The share of inputs replaced by their column's batch mean before encoding. The target stays whole.
    """

    loss: LossFunction = squared_error
    hard_codes: bool = False
    corruption: float = 0.0

    def corrupt(self, visible: Tensor, noise: Noise) -> Tensor:
        if not self.corruption:
            return visible
        return visible.mean(0).lerp(visible, noise.keep_mask(visible.shape, self.corruption).sign_())

    def code_(self, layer: Layer, hidden_input: Tensor) -> Tensor:
        return hidden_input.gt_(0) if self.hard_codes else layer.hidden_units.mean_(hidden_input)

    def losses(self, visible: Tensor, hidden: Tensor, reconstruction: Tensor) -> Tensor:
        """The loss with a last axis of length 1 or of one entry a visible unit."""
        values = self.loss(visible, hidden, reconstruction)
        if isinstance(values, Tensor) and values.shape == reconstruction.shape:
            return values.float()
        if isinstance(values, Tensor) and values.shape == reconstruction.shape[:-1]:
            return values.float().unsqueeze(-1)
        found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else f"a {type(values).__name__}"
        raise ValueError(
            f"The fitness function must return a tensor of shape {tuple(reconstruction.shape[:-1])} (a loss for each "
            f"row) or {tuple(reconstruction.shape)} (one for each visible unit), but returned {found}."
        )

    def score(self, population: Layer, visible: Tensor, inputs: Tensor) -> Tensor:
        """Each individual's mean loss on the same rows. `inputs` is `visible` after corruption."""
        hidden = self.code_(population, population.hidden_input(inputs))
        return self.losses(visible, hidden, population.down(hidden)).sum((-2, -1)) / len(visible)


FITNESSES = {"reconstruction": Fitness(), "binary": Fitness(hard_codes=True), "denoising": Fitness(corruption=0.5)}
