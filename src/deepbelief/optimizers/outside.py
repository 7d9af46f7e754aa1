"""Other libraries' ask/tell optimisers, behind our interface."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepbelief.optimizers.ask_tell import AskTell, default_population


class OutsideOptimizer(AskTell):
    """Three styles are known. The result is the best candidate of the last generation.

    - pycma: `ask()` gives a generation, and `tell(candidates, values)` takes it.
    - cmaes: `ask()` gives one vector, and `tell(pairs)` takes `population_size` of them with their values.
    - nevergrad: `ask()` gives one vector, or an object with it as `value`, and `tell(candidate, value)` takes it.
    """

    def __init__(self, search: Any, start: Tensor) -> None:
        self.search, self.champion, self.asks_singly = search, start, False
        self.size = getattr(search, "population_size", None) or default_population(len(start))
        arguments = signature(search.tell).parameters.values()
        self.takes_pairs = sum(argument.default is Parameter.empty for argument in arguments) == 1

    @property
    def best(self) -> Tensor:
        return self.champion

    def ask(self) -> Tensor:
        asked = self.search.ask()
        self.asks_singly = np.ndim(getattr(asked, "value", asked)) == 1
        if self.asks_singly:
            asked = [asked, *(self.search.ask() for _ in range(self.size - 1 if self.takes_pairs else 0))]
        self.candidates = asked
        self.vectors = torch.tensor(np.array([getattr(candidate, "value", candidate) for candidate in asked]))
        return self.vectors

    def tell(self, values: Tensor) -> None:
        self.champion = self.vectors[int(values.argmin())]
        if self.takes_pairs:
            self.search.tell(list(zip(self.candidates, values.tolist(), strict=True)))
        elif self.asks_singly:
            self.search.tell(self.candidates[0], values.item())
        else:
            self.search.tell(self.candidates, values.tolist())

    def generation_on(self, objective: Callable[[Tensor], Tensor]) -> Tensor:
        """An optimiser that is told of each candidate in turn gets a generation's worth of turns."""
        values, champions = [super().generation_on(objective)], [self.champion]
        if self.asks_singly and not self.takes_pairs:
            for _ in range(self.size - 1):
                values.append(super().generation_on(objective))
                champions.append(self.champion)
            self.champion = champions[int(torch.cat(values).argmin())]
        return torch.cat(values)
