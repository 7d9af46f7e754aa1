"""Evolution of the flattened parameters by an ask/tell optimiser: one generation a batch."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.utils._param_validation import Interval, StrOptions
from torch import Tensor

from deepbelief.docstrings import documented
from deepbelief.engine.loop import Clock
from deepbelief.kernels.state import Stateful
from deepbelief.models.fitness import Fitness
from deepbelief.optimizers import AskTell, DiagonalCMA, FullCMA, Genetic, LimitedCMA, Restarts
from deepbelief.optimizers.full_cma import check_dimensions
from deepbelief.optimizers.outside import OutsideOptimizer
from deepbelief.trainers.base import AUTO, COUNT, COUNT_OR_ZERO, POSITIVE, FitnessTrainer, LayerLearner, Task

_POPULATION = [Interval(Integral, 4, None, closed="left"), None]
_PROBABILITY = Interval(Real, 0, 1, closed="both")
_LARGEST_AUTO_FULL = 4000


@dataclass(eq=False, repr=False, kw_only=True)
class PopulationTrainer(FitnessTrainer):
    """All individuals of a generation are scored on the same `batch_size` random rows.

    Parameters
    ----------
    sigma : float or "auto"
        The spread of the first generation. "auto" shrinks with the layer's size, and is small on a warm start.
    """

    sigma: float | str = "auto"

    _parameter_constraints = FitnessTrainer._parameter_constraints | {"sigma": [POSITIVE, AUTO]}

    @abstractmethod
    def make_optimizer(self, start: Tensor, sigma: float, seed: int) -> AskTell: ...

    def start(self, task: Task) -> LayerLearner:
        automatic = (0.1 if task.is_warm else 1.0) * min(0.1, 2 / task.layer.weights.numel() ** 0.5)
        sigma = automatic if isinstance(self.sigma, str) else self.sigma
        return PopulationLearner(
            self.make_optimizer(task.layer.flatten(), sigma, task.run.seed()), self.objective_for(task), task
        )


@dataclass(eq=False, repr=False, kw_only=True)
class RestartingTrainer(PopulationTrainer):
    """
    Parameters
    ----------
    population_size : int or None
        None is 4 + floor(3 ln D) for D parameters, and three times that for the GA.
    n_restarts : int or None
        A number turns on the stopping rules of `optimizers.Restarts`: the layer starts again this often with twice
        the population, and then ends early. None runs for the whole budget, as the paper does.
    """

    population_size: int | None = None
    n_restarts: int | None = None

    _parameter_constraints = PopulationTrainer._parameter_constraints | {
        "population_size": _POPULATION,
        "n_restarts": [COUNT_OR_ZERO, None],
    }

    @abstractmethod
    def make_run(self, start: Tensor, sigma: float, population_size: int | None, seed: int) -> AskTell: ...

    def make_optimizer(self, start: Tensor, sigma: float, seed: int) -> AskTell:
        if self.n_restarts is None:
            return self.make_run(start, sigma, self.population_size, seed)
        return Restarts(self.make_run, start, sigma, self.population_size, seed, self.n_restarts)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class CMAES(RestartingTrainer):
    """The covariance matrix adaptation evolution strategy. The paper's is `CMAES(sigma=0.5, init_std=0.5)`.

    Parameters
    ----------
    covariance : {"auto", "full", "diagonal", "limited"}
        CMA-ES, sep-CMA-ES or LM-MA-ES. "auto" is "full" up to 4,000 parameters and "diagonal" above.
    """

    covariance: str = "auto"

    _parameter_constraints = RestartingTrainer._parameter_constraints | {
        "covariance": [StrOptions({"auto", "full", "diagonal", "limited"})],
    }

    def check(self, n_visible: int, n_hidden: int) -> None:
        super().check(n_visible, n_hidden)
        if self.covariance == "full":
            check_dimensions(n_visible * n_hidden + n_visible + n_hidden)

    def make_run(self, start: Tensor, sigma: float, population_size: int | None, seed: int) -> AskTell:
        automatic = FullCMA if len(start) <= _LARGEST_AUTO_FULL else DiagonalCMA
        strategies = {"auto": automatic, "full": FullCMA, "diagonal": DiagonalCMA, "limited": LimitedCMA}
        return strategies[self.covariance](start, sigma, population_size, seed)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class GA(RestartingTrainer):
    """A real-coded genetic algorithm: tournaments, blend crossover (BLX-0.36), Gaussian mutation and elitism.

    Parameters
    ----------
    crossover_rate : float
        The share of offspring that have two parents.
    mutation_rate, mutation_std : float
        The share of genes that mutate, and the spread of the change.
    tournament_size, n_elite : int
        How many individuals compete to be a parent, and how many of the best pass on unchanged.
    """

    crossover_rate: float = 0.9
    mutation_rate: float = 0.01
    mutation_std: float = 0.1
    tournament_size: int = 3
    n_elite: int = 2

    _parameter_constraints = RestartingTrainer._parameter_constraints | {
        "crossover_rate": [_PROBABILITY],
        "mutation_rate": [_PROBABILITY],
        "mutation_std": [POSITIVE],
        "tournament_size": [COUNT],
        "n_elite": [COUNT],
    }

    def make_run(self, start: Tensor, sigma: float, population_size: int | None, seed: int) -> AskTell:
        operators = ("crossover_rate", "mutation_rate", "mutation_std", "tournament_size", "n_elite")
        return Genetic(start, sigma, population_size, seed, **{name: getattr(self, name) for name in operators})


@documented
@dataclass(eq=False, repr=False)
class Evolution(PopulationTrainer):
    """Any ask/tell optimiser as a trainer.

    Parameters
    ----------
    optimizer : callable
        `optimizer(start, sigma, seed)`, given a float64 NumPy vector, returns a `deepbelief.optimizers.AskTell`, or
        an object with `ask` and `tell` in the style of pycma, cmaes or nevergrad.
    """

    optimizer: Callable[[np.ndarray, float, int], Any]

    _parameter_constraints = PopulationTrainer._parameter_constraints | {"optimizer": [callable]}

    def make_optimizer(self, start: Tensor, sigma: float, seed: int) -> AskTell:
        search = self.optimizer(start.cpu().double().numpy(), sigma, seed)
        return search if isinstance(search, AskTell) else OutsideOptimizer(search, start)


class PopulationLearner(LayerLearner):
    def __init__(self, optimizer: AskTell, fitness: Fitness, task: Task) -> None:
        super().__init__(task)
        self.optimizer, self.fitness, self.noise = optimizer, fitness, task.run.noise()
        self.is_resumable, self.n_weights = isinstance(optimizer, Stateful), math.inf
        self.unsaved = () if self.is_resumable else ("optimizer",)
        self.best_fitness = task.probe.new_zeros(())

    def score(self, candidates: Tensor, rows: Tensor) -> Tensor:
        """In groups whose activations fit in the processor's cache, or on a GPU in 64 MB."""
        inputs = self.fitness.corrupt(rows, self.noise)
        chances = self.noise.uniform((len(rows), self.layer.n_hidden)) if self.fitness.sampled_codes else None
        n_cells = 2**18 if rows.is_cpu else 2**24
        at_once = max(n_cells // (len(rows) * (self.layer.n_visible + self.layer.n_hidden)), 1)
        groups = candidates.to(rows).split(at_once)
        return torch.cat([self.fitness.score(self.layer.unflatten(group), rows, inputs, chances) for group in groups])

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        values = self.optimizer.generation_on(lambda candidates: self.score(candidates, batch[0]))
        self.evaluations_per_step, self.best_fitness = len(values), values.min()

    def end_epoch(self) -> dict[str, float]:
        if self.best_fitness.isnan() and self.optimizer.best.isfinite().all():
            raise ValueError("The fitness function returned NaN, or the step size is so large that it overflowed.")
        for parameter, value in zip(
            self.layer.parameters, self.layer.unflatten(self.optimizer.best).parameters, strict=True
        ):
            parameter.copy_(value)
        self.is_done = isinstance(self.optimizer, Restarts) and self.optimizer.stop_reason is not None
        return super().end_epoch() | {"fitness": float(self.best_fitness)}
