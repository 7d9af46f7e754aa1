"""Trainers that give each unit a credit for each row, and turn the credits into a change of the weights."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from deepbelief.engine.loop import Clock
from deepbelief.optimizers.descent import AdamW, one_cycle
from deepbelief.trainers.base import AUTO, POSITIVE, FitnessTrainer, LayerLearner, Task


@dataclass(eq=False, repr=False, kw_only=True)
class CreditTrainer(FitnessTrainer):
    """
    Parameters
    ----------
    learning_rate : float or "auto"
        Adam's peak rate. "auto" shrinks with the layer's size, and is lower on a warm start.
    """

    learning_rate: float | str = "auto"

    _parameter_constraints = FitnessTrainer._parameter_constraints | {"learning_rate": [POSITIVE, AUTO]}


class CreditLearner(LayerLearner):
    """A unit's credit is how the row's loss changes with the unit's total input.

    That input is linear in the unit's weights, so each weight moves by credit times the value that it multiplies.
    Those values are centred, which makes the weights' effects far less alike.
    """

    def __init__(self, settings: CreditTrainer, task: Task) -> None:
        super().__init__(task)
        layer = self.layer
        self.fitness, self.noise = settings.objective_for(task), task.run.noise(per_rank=True)
        scale = layer.hidden_units.caution**2 * layer.visible_units.caution
        automatic = scale * (0.3 if task.is_warm else 1.0) * min(0.5 / layer.fan**0.5, 0.1)
        self.rate = automatic if isinstance(settings.learning_rate, str) else settings.learning_rate
        self.optimizer = AdamW(layer.parameters)
        self.visible_centre, self.hidden_centre = layer.centres(task.probe)

    @abstractmethod
    def credits(self, visible: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The hidden states, and the visible and the hidden units' credits. `inputs` is `visible` after corruption."""

    def gradients(self, visible: Tensor) -> list[Tensor]:
        inputs = self.fitness.corrupt(visible, self.noise)
        hidden, visible_credit, hidden_credit = self.credits(visible, inputs)
        wiring = self.layer.wiring
        self.hidden_centre.lerp_(self.ranks.average_([wiring.by_column(hidden).mean(0)])[0], 0.1)
        visible_side = torch.cat([visible_credit, inputs - wiring.for_inputs(self.visible_centre)])
        hidden_side = torch.cat([(wiring.by_column(hidden) - self.hidden_centre).view_as(hidden), hidden_credit])
        return [
            wiring.gradient(visible_side, hidden_side.div_(len(visible))),
            wiring.channel_sums(visible_credit.mean(0)),
            wiring.by_column(hidden_credit).mean(0).mul_(wiring.n_positions),
        ]

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        progress = 0.5 if clock.progress is None else clock.progress
        gradients = self.ranks.average_(self.gradients(self.ranks.part(batch[0])))
        self.layer.shift_biases_(self.visible_centre, self.hidden_centre, 1)
        self.optimizer.step(gradients, self.rate * one_cycle(progress, 0.02), share=clock.share)
        self.layer.shift_biases_(self.visible_centre, self.hidden_centre, -1)
