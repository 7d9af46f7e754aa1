"""What every way of pre-training an RBM has in common."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import torch
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval, StrOptions
from torch import Tensor
from torch.nn.functional import normalize

from deepbelief.engine.loop import Learner, Run, check_not_worse
from deepbelief.kernels.noise import Noise
from deepbelief.kernels.products import product
from deepbelief.kernels.state import Fixed
from deepbelief.models.fitness import FITNESSES, Fitness, LossFunction
from deepbelief.models.layer import Layer
from deepbelief.models.units import Units, VisibleUnits
from deepbelief.models.wiring import Wiring

POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="left")
COUNT = Interval(Integral, 1, None, closed="left")
COUNT_OR_ZERO = Interval(Integral, 0, None, closed="left")
AUTO = StrOptions({"auto"})


def is_auto(setting: object) -> bool:
    return isinstance(setting, str) and setting == "auto"


@dataclass
class Task:
    """What a trainer starts from."""

    layer: Layer  # to be trained in place
    probe: Tensor  # a sample of the training rows
    batch_size: int
    run: Run
    is_warm: bool = False  # the layer has been trained before


class LayerLearner(Learner):
    """Trains `layer`, and reports its mean-field reconstruction error on the probe."""

    def __init__(self, task: Task) -> None:
        self.layer, self.probe, self.ranks = task.layer, task.probe, task.run.ranks
        self.n_weights, self.error_limit = self.layer.weights.numel() * self.layer.wiring.n_positions, math.inf
        first_error = self._error()
        self.error_limit = 1e4 * (first_error + self.layer.n_visible)
        # The last term is for data that hardly varies, on which the noise of sampling alone exceeds the rest.
        self.tolerable_error = max(
            first_error, float(self.probe.var(0, correction=0).sum()), 0.01 * self.layer.n_visible
        )

    def check_result(self, where: str) -> None:
        if getattr(self, "fitness", Fitness()) == Fitness():  # another objective need not lower this error
            check_not_worse(self.tolerable_error, self._error(), where)

    def _error(self) -> float:
        error = float(self.layer.round_trip(self.probe).sub_(self.probe).square_().sum(1).mean())
        # Sigmoids hide runaway weights from the error, so look at those too.
        return error if error < self.error_limit and self.layer.weights.abs().max() < 1e4 else math.inf

    def end_epoch(self) -> dict[str, float]:
        return {"reconstruction_error": self._error()}


@dataclass(eq=False, repr=False, kw_only=True)
class Trainer(BaseEstimator, ABC, Fixed):
    """The settings of one pre-training method. Subclass it, and return a `LayerLearner` from `start`.

    Parameters
    ----------
    init_std : float or None
        A number gives the papers' start: weights from N(0, init_std^2), and zero biases. None scales the weights
        to the data, and starts the visible biases from its means.
    batch_size : int or None
        The rows that each step sees, in place of the estimator's `batch_size`.
    max_evaluations : int or None
        A budget for each layer. One evaluation is one network run on one batch.
    max_seconds : float or None
        A budget for each layer. The result then depends on the machine's speed.
    """

    init_std: float | None = None
    batch_size: int | None = None
    max_evaluations: int | None = None
    max_seconds: float | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "init_std": [NON_NEGATIVE, None],
        "batch_size": [COUNT, None],
        "max_evaluations": [COUNT, None],
        "max_seconds": [POSITIVE, None],
    }

    @abstractmethod
    def start(self, task: Task) -> LayerLearner:
        """Begin to train `task.layer`."""

    def check(self, n_visible: int, n_hidden: int) -> None:
        """Raise if this layer cannot be trained with these settings. Called for every layer before any work."""
        self._validate_params()

    def new_layer(
        self, probe: Tensor, n_hidden: int, visible_units: VisibleUnits, hidden_units: Units, noise: Noise
    ) -> Layer:
        n_visible = probe.shape[1]
        weights = noise.normal((n_visible, n_hidden))
        layer = Layer(weights, probe.new_zeros(n_visible), probe.new_zeros(n_hidden), visible_units, hidden_units)
        if self.init_std is not None:
            weights.mul_(self.init_std)
            return layer
        variance = float(probe.var(0, correction=0).sum())
        # Hidden inputs get a spread of at most 1, and going up and down again does not amplify.
        gain = 2 * hidden_units.caution * visible_units.caution
        weights.mul_(min(1 / math.sqrt(variance + 1e-3), gain / math.sqrt(n_visible + n_hidden)))
        layer.hidden_bias = -(probe.mean(0) @ weights)
        if layer.binarises_reals and variance > 0:
            _spread_over_rows(layer, probe, noise)
        layer.visible_bias = visible_units.resting_input(probe) - weights @ layer.up(probe).mean(0)
        return layer

    def new_filters(
        self, probe: Tensor, n_filters: int, wiring: Wiring, units: tuple[VisibleUnits, Units], noise: Noise
    ) -> Layer:
        """The same start for a convolutional layer."""
        channels, weights = wiring.by_channel(probe), noise.normal((wiring.weight_rows(probe.shape[1]), n_filters))
        layer = Layer(weights, torch.zeros_like(channels[0]), probe.new_zeros(n_filters), *units, wiring=wiring)
        if self.init_std is not None:
            weights.mul_(self.init_std)
            return layer
        spread, mean = torch.std_mean(wiring.by_column(layer.hidden_input(probe)), 0, correction=0)
        factors = spread.reciprocal().clamp_(max=2 * units[0].caution * units[1].caution / math.sqrt(layer.fan))
        weights.mul_(factors)
        layer.hidden_bias = -mean * factors
        echo = wiring.by_channel(layer.visible_input(layer.up(probe))).mean(0)
        layer.visible_bias = units[0].resting_input(channels) - echo
        return layer


def _spread_over_rows(layer: Layer, probe: Tensor, noise: Noise) -> None:
    """Point each hidden unit from one row to another, with its threshold at a third.

    Binary units resolve real values only where their thresholds lie, and training is slow to move those.
    """
    first, second, third = probe[noise.integers(len(probe), (3, layer.n_hidden))]
    directions, centred = normalize(layer.weights + (first - second).T, dim=0), probe - probe.mean(0)
    torch.div(2 * directions, product(centred, directions).std(0, correction=0).clamp(min=1), out=layer.weights)
    layer.hidden_bias = -(third * layer.weights.T).sum(1)
    for _ in range(4):  # a round trip that amplifies much has fixed points far from the data
        gain = (layer.round_trip(probe) * centred).sum() / centred.square().sum()
        shrink = (1.5 / gain.clamp(min=1.5)) ** 0.6
        layer.weights.mul_(shrink)
        layer.hidden_bias.mul_(shrink)


@dataclass(eq=False, repr=False, kw_only=True)
class FitnessTrainer(Trainer):
    """A trainer that minimises a reconstruction objective.

    Parameters
    ----------
    fitness : {"reconstruction", "denoising", "binary", "sparse"}, Fitness or callable
        Eq. 8 of the evolutionary paper, the same from half of the inputs, the same through hard 0/1 codes, the
        log loss through sampled codes plus up to 2 for each active unit, or your own.
        A callable is taken as `Fitness(loss=callable)`.
    """

    fitness: str | Fitness | LossFunction = "reconstruction"

    _parameter_constraints = Trainer._parameter_constraints | {
        "fitness": [StrOptions(set(FITNESSES)), Fitness, callable]
    }

    def objective(self) -> Fitness:
        if isinstance(self.fitness, str):
            return FITNESSES[self.fitness]
        return self.fitness if isinstance(self.fitness, Fitness) else Fitness(self.fitness)

    def objective_for(self, task: Task) -> Fitness:
        """A Fitness of the user's own is taken as it is."""
        return self.objective().weakened_for(task.layer, task.probe) if self.fitness == "sparse" else self.objective()
