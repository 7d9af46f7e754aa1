"""An evolution strategy that perturbs the units' inputs in place of the weights."""

from dataclasses import dataclass

import torch
from sklearn.utils._param_validation import StrOptions
from torch import Tensor
from torch.nn.functional import normalize

from deepbelief.docstrings import documented
from deepbelief.models.fitness import squared_error
from deepbelief.trainers.base import COUNT, POSITIVE, LayerLearner, Task
from deepbelief.trainers.credit import CreditLearner, CreditTrainer

_RANDOM_UNITS = 64  # how many hidden units a random direction can serve before its noise outweighs its signal
_GUIDED_GAIN = 2.0  # makes up for the part of the slope that one direction misses


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ES(CreditTrainer):
    """Evolution at full size, from forward evaluations alone, in memory linear in the number of weights.

    Each row of a batch carries its own mirrored pairs of individuals: one with perturbed visible inputs, and
    `n_pairs` with perturbed hidden inputs. The differences in their fitness give each unit's credit.

    Parameters
    ----------
    sigma : float
        The size of the perturbations, relative to the spread of the units' inputs, which it follows.
    n_pairs : int
        Random hidden perturbations for each row.
    directions : {"auto", "random", "guided"}
        "guided" perturbs the hidden units towards the code of the row's own reconstruction, and lets the fitness
        decide the sign and size of the step. "auto" does so for squared error through a wide, soft code.
    """

    sigma: float = 0.1
    n_pairs: int = 1
    directions: str = "auto"

    _parameter_constraints = CreditTrainer._parameter_constraints | {
        "sigma": [POSITIVE],
        "n_pairs": [COUNT],
        "directions": [StrOptions({"auto", "random", "guided"})],
    }

    def start(self, task: Task) -> LayerLearner:
        return PerturbationLearner(self, task)


class PerturbationLearner(CreditLearner):
    def __init__(self, settings: ES, task: Task) -> None:
        super().__init__(settings, task)
        self.settings, n_hidden = settings, self.layer.n_hidden
        self.is_smooth = self.fitness.loss is squared_error
        is_wide = min(n_hidden, self.layer.n_visible) > _RANDOM_UNITS
        suits_guidance = self.is_smooth and is_wide and not self.fitness.hard_codes
        self.is_guided = settings.directions == "guided" or (settings.directions == "auto" and suits_guidance)
        self.evaluations_per_step = 3 + 2 * (1 if self.is_guided else settings.n_pairs)
        self.mirror = task.probe.new_tensor([1.0, -1.0]).view(2, 1, 1)
        self.has_unit_losses = self._losses(task.probe[:2], self.layer.up(task.probe[:2])).shape[-1] > 1

    def _losses(self, visible: Tensor, hidden: Tensor) -> Tensor:
        reconstruction = self.layer.down(hidden.flatten(0, -2)).view(*hidden.shape[:-1], -1)
        return self.fitness.losses(self.layer, visible, hidden, reconstruction)

    def _step_size(self, inputs: Tensor) -> Tensor:
        sample = inputs[:32]
        return (sample - sample.mean(0)).square_().mean().sqrt_().clamp_(min=0.3).mul_(self.settings.sigma)

    def credits(self, visible: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        layer, fitness = self.layer, self.fitness
        hidden_input = layer.hidden_input(inputs)
        hidden, luck = fitness.code_(layer, hidden_input.clone()), None
        if fitness.sampled_codes:  # all of a row's individuals share what the draw adds to their codes
            sample = fitness.sampled_(layer, hidden_input.clone(), hidden, self.noise.uniform(hidden.shape))
            hidden, luck = sample, sample - hidden
        visible_input = layer.visible_input(hidden)
        visible_credit = self._visible_credit(visible, hidden, visible_input)
        step = self._step_size(hidden_input)
        if self.is_guided:
            is_soft = luck is None and not fitness.hard_codes
            means = hidden if is_soft else layer.hidden_units.mean_(hidden_input.clone())
            echo = layer.visible_units.mean_(visible_input)
            direction = normalize(layer.up(echo if inputs is visible else echo.add_(inputs).sub_(visible)).sub_(means))
            differences, _ = self._mirrored(visible, hidden_input, direction, step * layer.n_hidden**0.5, luck)
            credit = direction.mul_(differences.sum(1, keepdim=True).mul_(_GUIDED_GAIN))
        else:
            credit = self._random_credit(visible, hidden_input, step, luck)
            for _ in range(self.settings.n_pairs - 1):
                credit += self._random_credit(visible, hidden_input, step, luck)
            credit /= self.settings.n_pairs
        if fitness.activity_cost:  # each unit has its own term, so one pair measures them all
            plus, minus = layer.hidden_units.mean_(hidden_input + self.mirror * step).abs_()
            credit.addcmul_(plus - minus, fitness.unit_cost(layer) / (2 * step))
        return hidden, visible_credit, credit

    def _visible_credit(self, visible: Tensor, hidden: Tensor, visible_input: Tensor) -> Tensor:
        """A loss with a term for each unit credits every unit with its own term, so one pair measures them all."""
        step = self._step_size(visible_input).mul_(0.3 if self.is_smooth else 3.0)
        units = self.layer.visible_units
        direction = 1.0 if self.is_smooth and not units.are_grouped else self.noise.jitter(visible_input.shape)
        pair = units.mean_(visible_input + self.mirror * (direction * step))
        plus, minus = self.fitness.losses(self.layer, visible, hidden.expand(2, -1, -1), pair)
        differences = units.by_input(units.by_unit(plus - minus)) if self.has_unit_losses else plus - minus
        return differences * (direction / (2 * step))

    def _mirrored(
        self, visible: Tensor, hidden_input: Tensor, direction: Tensor, step: Tensor, luck: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The change in the loss for each unit of step along the direction, and the pair's two codes."""
        codes = self.fitness.code_(self.layer, torch.addcmul(hidden_input, self.mirror * step, direction))
        plus, minus = self._losses(visible, codes if luck is None else codes + luck)
        return (plus - minus).div_(2 * step), codes

    def _random_credit(self, visible: Tensor, hidden_input: Tensor, step: Tensor, luck: Tensor | None) -> Tensor:
        is_hard = self.fitness.hard_codes
        direction = self.noise.jitter(hidden_input.shape) if is_hard else self.noise.signs(hidden_input.shape)
        differences, codes = self._mirrored(visible, hidden_input, direction, step, luck)
        direction.mul_(codes[0] != codes[1])  # a unit that is the same in both has changed nothing
        if not self.has_unit_losses:
            return direction.mul_(differences).mul_(min(1.0, _RANDOM_UNITS / self.layer.n_hidden))
        # A hidden unit answers only for the visible units to which it is strongly tied; the rest is others' noise.
        strength = self.layer.weights.square()
        return direction.mul_(self.layer.wiring.up(differences, strength.div_(strength + 3 * strength.mean(0) + 1e-12)))
