"""What evolution minimises: a loss on an RBM's reconstructions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Fixed
from deepbelief.models.layer import Layer

LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]

# In nats. MNIST has 160, and its first sparse layer about 100. On smaller images, the rule that weakens an objective
# below this was the best of four on held-out rows.
_AMPLE_INFORMATION = 90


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
    sampled_codes : bool or float
        Reconstruct from sampled hidden states, or from states this share of the way from their means to a sample.
        Squared error then gives way to the visible units' own log loss.
    activity_cost : float
        Added to a row's loss for each active binary unit, and a quarter of it for each unit of other activity.
    """

    loss: LossFunction = squared_error
    hard_codes: bool = False
    corruption: float = 0.0
    sampled_codes: float = False
    activity_cost: float = 0.0

    def weakened_for(self, layer: Layer, rows: Tensor) -> "Fitness":
        """With less noise and cost where a perfect code would save little loss, or no unit would be worth using."""
        misfit = layer.visible_units.misfit_
        information = (misfit(rows.mean(0).repeat(len(rows), 1), rows) - misfit(rows.clone(), rows)).sum(1).mean()
        share = float((information / _AMPLE_INFORMATION).clamp(0, 1))
        return replace(self, sampled_codes=self.sampled_codes * share, activity_cost=self.activity_cost * share**2)

    def unit_cost(self, layer: Layer) -> float:
        return self.activity_cost * layer.hidden_units.caution**2

    def corrupt(self, visible: Tensor, noise: Noise) -> Tensor:
        if not self.corruption:
            return visible
        return visible.mean(0).lerp(visible, noise.keep_mask(visible.shape, self.corruption).sign_())

    def code_(self, layer: Layer, hidden_input: Tensor) -> Tensor:
        return hidden_input.gt_(0) if self.hard_codes else layer.hidden_units.mean_(hidden_input)

    def sampled_(self, layer: Layer, hidden_input: Tensor, means: Tensor, chances: Tensor) -> Tensor:
        return means.lerp(layer.hidden_units.state_by_chance_(hidden_input, chances), float(self.sampled_codes))

    def losses(self, layer: Layer, visible: Tensor, hidden: Tensor, reconstruction: Tensor) -> Tensor:
        """The loss with a last axis of length 1 or of one entry a visible unit. It leaves out the activity."""
        if self.sampled_codes and self.loss is squared_error:
            return layer.visible_units.misfit_(reconstruction, visible)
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

    def score(self, population: Layer, visible: Tensor, inputs: Tensor, chances: Tensor | None = None) -> Tensor:
        """Each individual's mean loss on the same rows. `inputs` is `visible` after corruption.

        `chances` are the uniform numbers behind sampled codes.
        """
        hidden_input = population.hidden_input(inputs)
        if chances is None:
            hidden = self.code_(population, hidden_input)
        else:
            hidden = self.sampled_(population, hidden_input, self.code_(population, hidden_input.clone()), chances)
        totals = self.losses(population, visible, hidden, population.down(hidden)).sum((-2, -1))
        return (
            totals + self.unit_cost(population) * hidden.abs().sum((-2, -1)) if self.activity_cost else totals
        ) / len(visible)


FITNESSES = {
    "reconstruction": Fitness(),
    "binary": Fitness(hard_codes=True),
    "denoising": Fitness(corruption=0.5),
    "sparse": Fitness(sampled_codes=True, activity_cost=2.0),  # read out better than 1 on held-out images
}
