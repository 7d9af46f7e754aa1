"""The exact gradient of the reconstruction error: the control for evolution."""

from dataclasses import dataclass

from torch import Tensor

from deepbelief.docstrings import documented
from deepbelief.models.fitness import squared_error
from deepbelief.trainers.base import LayerLearner, Task
from deepbelief.trainers.credit import CreditLearner, CreditTrainer


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class Gradient(CreditTrainer):
    """Backpropagation through the tied weights, with Adam.

    With `fitness="binary"` it is the straight-through estimator: hard codes forward, the soft slope backward.
    It takes only the built-in objectives of squared error.
    """

    def check(self, n_visible: int, n_hidden: int) -> None:
        super().check(n_visible, n_hidden)
        objective = self.objective()
        if objective.loss is not squared_error or objective.sampled_codes or objective.activity_cost:
            raise ValueError("Gradient minimises squared error only. For another objective use ES, CMAES or GA.")

    def start(self, task: Task) -> LayerLearner:
        return GradientLearner(self, task)


class GradientLearner(CreditLearner):
    def credits(self, visible: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        layer = self.layer
        hidden_input = layer.hidden_input(inputs)
        means = layer.hidden_units.mean_(hidden_input.clone())
        hidden = self.fitness.code_(layer, hidden_input) if self.fitness.hard_codes else means
        reconstruction, backward = layer.visible_units.mean_with_backward_(layer.visible_input(hidden))
        visible_credit = backward((reconstruction - visible).mul_(2))
        hidden_credit = layer.hidden_units.backward_(layer.wiring.up(visible_credit, layer.weights), means)
        return hidden, visible_credit, hidden_credit
