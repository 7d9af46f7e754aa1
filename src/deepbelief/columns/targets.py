"""Numeric targets: telling them from classes, and their scale."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deepbelief.columns.detection import Detector, Learnt
from deepbelief.models.predictor import Output

LINEAR_RANGE = 6.0


@dataclass(frozen=True, eq=False)
class TargetScale(Output):
    """Standardises by the bulk of the targets. Beyond `LINEAR_RANGE` the scale is logarithmic, so that a few huge
    values cannot drown the rest.
    """

    name = "predictions"

    shift: np.ndarray
    spread: np.ndarray
    longest_tail: np.ndarray  # on the logarithmic part; a prediction grows only linearly past it

    @classmethod
    def learn(cls, targets: np.ndarray) -> "TargetScale":
        bulk = np.clip(targets, *np.quantile(targets, [0.01, 0.99], axis=0))
        spread = np.where(np.ptp(bulk, axis=0) > 0, bulk.std(0), targets.std(0))
        spread = np.maximum(spread, np.maximum(1e-12 * np.abs(bulk.mean(0)), 1e-100))
        excess = np.abs(targets - bulk.mean(0)).max(0) / spread - LINEAR_RANGE
        return cls(bulk.mean(0), spread, np.log1p(np.maximum(excess, 0)))

    def encode(self, targets: np.ndarray) -> np.ndarray:
        scaled = (targets - self.shift) / self.spread
        core = np.clip(scaled, -LINEAR_RANGE, LINEAR_RANGE)
        return core + np.sign(scaled) * np.log1p(np.abs(scaled - core))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self.result(torch.tensor(np.asarray(outputs))).numpy()

    def result(self, vote: Tensor) -> Tensor:
        outputs = vote.double()
        tail = (outputs.abs() - LINEAR_RANGE).clamp(min=0).minimum(torch.from_numpy(self.longest_tail))
        stretched = outputs + outputs.sign() * (tail.exp() - 1 - tail)
        return stretched * torch.from_numpy(self.spread) + torch.from_numpy(self.shift)


def looks_continuous(y: np.ndarray) -> bool:
    """Classes are few values that each recur; many whole numbers are classes only if about equally common."""
    if y.dtype.kind not in "iuf" or not y.size:
        return False
    values, counts = np.unique(y[~np.isnan(y)], return_counts=True)
    if y.ndim > 1 and y.shape[1] > 1:
        return True
    if len(values) <= 2 or not (values % 1 == 0).all():
        return len(values) > 2
    return bool(
        counts.mean() < 3
        or (len(values) > 20 and (counts.min() < counts.mean() / 4 or np.ptp(values) >= len(values) + 1))
    )


def learn_target(cells: pd.Series, task: str, detector: Detector) -> Learnt | None:
    """The column and values of a regression's target, or None if it holds classes."""
    is_declared = isinstance(cells.dtype, pd.CategoricalDtype)
    if task == "classification" or (is_declared and task == "auto"):
        return None
    cells = cells.astype(object) if is_declared else cells
    if task == "auto":
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # notes on labels would mislead
            found = detector.measured(cells)
        if found is None or not looks_continuous(found[1]):
            return None
    if (found := detector.measured(cells)) is None:
        raise ValueError(f"A regression needs numbers, but the column {cells.name!r} holds text.")
    return found
