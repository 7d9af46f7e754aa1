"""Evolving the members' settings."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from deepbelief.finetuning.recipe import Setting
from deepbelief.optimizers import AskTell, DiagonalCMA

# Each gene's range, and whether it is searched in the logarithm. A linear gene's range starts below zero, so that
# switching it off has a fair chance.
_GENES = {
    "learning_rate": (1e-3, 0.06, True),
    "weight_decay": (3e-3, 5.0, True),
    "gate_rate": (0.01, 0.6, True),
    "gate_penalty": (1e-6, 1e-2, True),
    "ramp_gain": (0.1, 2.0, True),
    "dropout": (-0.1, 0.4, False),
    "input_dropout": (-0.2, 0.2, False),
    "input_noise": (-0.2, 0.3, False),
}


class SettingSearch:
    """A search around `start` over the genes that the user has not fixed, each mapped to [0, 1]."""

    def __init__(self, start: Setting, fixed: frozenset[str], population: int, seed: int) -> None:
        self.start, self.genes = start, {name: gene for name, gene in _GENES.items() if name not in fixed}
        mean = torch.tensor([_position(getattr(start, name), *gene) for name, gene in self.genes.items()])
        self.optimizer: AskTell = DiagonalCMA(mean.double(), 0.25, population, seed)

    def ask(self) -> tuple[Setting, ...]:
        return tuple(self._setting(candidate) for candidate in self.optimizer.ask().clamp(0, 1))

    def tell(self, losses: list[float]) -> None:
        self.optimizer.tell(torch.tensor(losses))

    def _setting(self, positions: Tensor) -> Setting:
        values: dict = {}
        for position, (name, (low, high, is_log)) in zip(positions.tolist(), self.genes.items(), strict=True):
            values[name] = low * (high / low) ** position if is_log else max(low + position * (high - low), 0.0)
        return replace(self.start, **values)


def _position(value: float, low: float, high: float, is_log: bool) -> float:
    position = math.log(max(value, low) / low) / math.log(high / low) if is_log else (value - low) / (high - low)
    return min(position, 1.0)
