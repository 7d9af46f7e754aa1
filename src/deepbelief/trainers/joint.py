"""Joint training of a deep Boltzmann machine: mean-field inference on the data, and persistent chains."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deepbelief.engine.loop import Budget, Run
from deepbelief.engine.rows import Rows
from deepbelief.models.boltzmann import as_rbm, even_side, free_units, from_rbm
from deepbelief.models.layer import Layer, complete
from deepbelief.trainers.base import Task
from deepbelief.trainers.contrastive import PCD, PersistentLearner

# A greedy layer models the one below as if that had no prior of its own, so at full strength both would count.
_UPPER_STRENGTH = 0.5


def joined(layers: list[Layer], probe: Tensor) -> list[Layer]:
    """Greedy layers as one machine. Each upper layer is centred, so the layer below keeps its mean activity."""
    result, means = [layers[0].to(probe.device, copy=True)], layers[0].up(probe)
    for layer in layers[1:]:
        weights, above = layer.weights * _UPPER_STRENGTH, layer.up(means)
        result[-1].hidden_bias -= weights @ above.mean(0)
        bias = above.mean(0).logit(1e-3) - means.mean(0) @ weights
        result.append(layer.with_parameters(weights, torch.zeros_like(layer.visible_bias), bias))
        means = above
    return result


class JointLearner(PersistentLearner):
    unsaved = ("like", "is_coupled")

    def __init__(self, settings: PCD, layers: list[Layer], probe: Tensor, batch_size: int, run: Run) -> None:
        super().__init__(settings, Task(as_rbm(layers), even_side(layers, probe), batch_size, run, is_warm=True))
        self.like = layers
        ones = [layer.with_parameters(*map(torch.ones_like, layer.parameters)) for layer in layers]
        self.is_coupled = as_rbm(ones).weights if len(layers) > 2 else None  # only neighbouring layers are

    @property
    def layers(self) -> list[Layer]:
        return from_rbm(self.layer, self.like)

    def data(self, batch: Sequence[Tensor]) -> Tensor:
        visible, *gaps = (self.ranks.part(part) for part in batch)
        visible = even_side(self.layers, visible)
        if not gaps:
            return visible
        return complete(self.layer.round_trip, visible, free_units(gaps[0], visible), 3)

    def gradients(self, data: Tensor) -> list[Tensor]:
        weights, *biases = super().gradients(data)
        return [weights if self.is_coupled is None else weights.mul_(self.is_coupled), *biases]

    def check_result(self, where: str) -> None:
        """The likelihood can rise while reconstructions get worse."""


def train_jointly(
    layers: list[Layer], sources: Sequence[Rows], settings: PCD, epochs: int, batch_size: int, run: Run
) -> list[Layer]:
    """`sources` are the rows and, if they have any, their gaps."""
    learner = JointLearner(settings, layers, sources[0].probe(), batch_size, run)
    run.train(learner, sources, Budget(epochs), batch_size, {"stage": "joint"})
    return [layer.with_parameters(*(part.contiguous() for part in layer.parameters)) for layer in learner.layers]
