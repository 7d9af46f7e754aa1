"""Stopping rules, and restarts with a doubled population (IPOP; Auger and Hansen 2005)."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from deepbelief.kernels.state import Stateful
from deepbelief.optimizers.ask_tell import AskTell

# The tolerances and windows are those of Hansen's tutorial, arXiv:1604.00772, appendix B.3.
_TOLERANCE, _MOST_GROWTH = 1e-12, 1e4
_REASONS = (None, "converged", "flat", "stagnant", "diverged")


class StoppingRules(Stateful):
    """They look only at candidates and their values, so they serve any optimiser."""

    def __init__(self) -> None:
        self.first_spread, self.history = math.nan, np.zeros((0, 2))  # each generation's best and median value
        self.generation = 0

    @property
    def level(self) -> float:
        """The best value of late. A median, so that one lucky draw of a noisy objective does not decide."""
        return float(np.median(self.history[-5:, 0])) if len(self.history) else math.inf

    def reason(self, candidates: Tensor, values: Tensor) -> str | None:
        """Take in one generation, and say why to stop, if at all."""
        (size, n), spreads = candidates.shape, candidates.amax(0) - candidates.amin(0)
        values, spread = torch.as_tensor(values).nan_to_num(math.inf, math.inf), float(spreads.max())
        self.first_spread, self.generation = spread if self.generation == 0 else self.first_spread, self.generation + 1
        short, long = 10 + math.ceil(30 * n / size), max(120 + math.ceil(30 * n / size), self.generation // 5)
        self.history = np.vstack([self.history[1 - long :], [float(values.min()), float(values.median())]])
        if not spread <= _MOST_GROWTH * self.first_spread:
            return "diverged"
        resolution = 4 * torch.finfo(candidates.dtype).eps * candidates[0].abs()
        if (spreads <= resolution.clamp(min=_TOLERANCE * self.first_spread)).all():
            return "converged"
        recent = self.history[-short:, 0]
        if len(recent) == short and recent.max() <= recent.min() + _TOLERANCE * abs(recent.min()):
            return "flat"
        if len(self.history) < long:
            return None
        before, after = (
            np.median(part, 0) for part in (self.history[: 3 * long // 10], self.history[-3 * long // 10 :])
        )
        return "stagnant" if (after >= before).all() else None


class Restarts(AskTell, Stateful):
    """Runs an optimiser until a stopping rule holds, and then again from the start with twice the population.

    Parameters
    ----------
    make : callable
        `make(start, sigma, population_size, seed)`, such as `FullCMA` or `Genetic`.
    n_restarts : int
        0 is one run, with stopping rules.

    Attributes
    ----------
    stop_reason : str or None
        Once the last run has ended: "converged" (the candidates are alike), "flat" (so are their values),
        "stagnant" (those no longer fall) or "diverged".

    Examples
    --------
    >>> from deepbelief.optimizers import FullCMA
    >>> search = Restarts(FullCMA, torch.ones(3, dtype=torch.float64), sigma=0.5, n_restarts=1)
    >>> bool(search.minimise(lambda x: x.square().sum(1)).norm() < 1e-9), search.stop_reason
    (True, 'converged')
    """

    unsaved = ("make", "candidates")

    def __init__(
        self,
        make: Callable[[Tensor, float, int | None, int], AskTell],
        start: Tensor,
        sigma: float,
        population_size: int | None = None,
        seed: int = 0,
        n_restarts: int = 9,
    ) -> None:
        self.search, self.rules = make(start, sigma, population_size, seed), StoppingRules()
        self.make, self.sigma, self.seed, self.n_restarts = make, sigma, seed, n_restarts
        self.start, self.champion, self.champion_level = self.search.best.clone(), self.search.best.clone(), math.inf
        self.n_runs, self.reason_number, self.candidates = 1, 0, self.start[None]

    @property
    def stop_reason(self) -> str | None:
        return _REASONS[self.reason_number]

    @property
    def best(self) -> Tensor:
        """Of all runs."""
        return self.search.best if self.rules.level <= self.champion_level else self.champion

    def ask(self) -> Tensor:
        self.candidates = self.search.ask()
        return self.candidates

    def tell(self, values: Tensor) -> None:
        reason = self.rules.reason(self.candidates, values)
        self.search.tell(values)
        if reason is None or self.n_runs > self.n_restarts:
            self.reason_number = self.reason_number or _REASONS.index(reason)
            return
        self.champion, self.champion_level = self.best.clone(), min(self.champion_level, self.rules.level)
        self.search = self.make(self.start, self.sigma, 2 * len(self.candidates), self.seed + self.n_runs)
        self.rules, self.n_runs = StoppingRules(), self.n_runs + 1

    def minimise(self, objective: Callable[[Tensor], Tensor], max_evaluations: float = math.inf) -> Tensor:
        """Run to the end, or until a generation reaches the budget, and return `best`."""
        while self.stop_reason is None and max_evaluations > 0:
            max_evaluations -= len(self.generation_on(objective))
        return self.best
