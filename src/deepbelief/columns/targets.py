"""Numeric targets: telling them from classes, and their scale."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.stats
import torch
from torch import Tensor

from deepbelief.columns.detection import Detector, Learnt
from deepbelief.models.predictor import Output
from deepbelief.models.ridge import Ridge

LINEAR_RANGE = 6.0
_WILD_WEIGHT = 0.002  # such a row lies about 15 spreads out, so it then pulls less than an ordinary one
_CLEAR_SKEW = 1.0  # the usual mark of a strongly skewed distribution
_LOG_GAIN = 0.9  # a network mends some of a linear model's error, so a narrow win for logarithms is none


@dataclass(frozen=True, eq=False)
class Skew:
    """Takes the targets marked in `is_log` as log(target - origin). Past `top`, the way back goes on in a line."""

    is_log: np.ndarray  # 0 or 1
    origin: np.ndarray
    top: np.ndarray

    @classmethod
    def of(cls, targets: np.ndarray, origin: np.ndarray) -> "Skew":
        top = np.log(targets.max(0) - origin) + 1  # room for a trend to go on
        return cls(np.isfinite(origin).astype(float), np.nan_to_num(origin), np.nan_to_num(top))

    def straighten(self, targets: np.ndarray) -> np.ndarray:
        """A later target may lie below the origin. It is then taken as very small."""
        return np.where(self.is_log, np.log(np.maximum(targets - self.origin, np.exp(self.top - 40))), targets)

    def bend(self, values: Tensor) -> Tensor:
        is_log, origin, top = map(torch.from_numpy, (self.is_log, self.origin, self.top))
        grown = (values.minimum(top).exp() * ((values - top).clamp(min=0) + 1) + origin).clamp(min=0)
        return grown * is_log + values * (1 - is_log)


@dataclass(frozen=True, eq=False)
class TargetScale(Output):
    """Standardises by the bulk of the targets. Beyond `LINEAR_RANGE` the scale is logarithmic, so that a few huge
    values cannot drown the rest.
    """

    name = "predictions"

    shift: np.ndarray
    spread: np.ndarray
    longest_tail: np.ndarray  # on the logarithmic part; a prediction grows only linearly past it
    skew: Skew | None = None

    @classmethod
    def learn(
        cls, targets: np.ndarray, is_wild: np.ndarray | bool = False, origin: np.ndarray | None = None
    ) -> "TargetScale":
        """`origin` is NaN for a target that is not taken in logarithms."""
        skew = None if origin is None or np.isnan(origin).all() else Skew.of(targets, origin)
        targets = targets if skew is None else skew.straighten(targets)
        tame = np.where(is_wild, np.median(targets, axis=0), targets)
        bulk = np.clip(tame, *np.quantile(tame, [0.01, 0.99], axis=0))
        spread = np.where(np.ptp(bulk, axis=0) > 0, bulk.std(0), tame.std(0))
        # Compressing more than one row in a thousand would bias the mean of a target such as insurance claims.
        spread = np.maximum(spread, np.quantile(abs(tame - bulk.mean(0)), 0.999, axis=0) / LINEAR_RANGE)
        spread = np.maximum(spread, np.maximum(1e-12 * np.abs(bulk.mean(0)), 1e-100))
        excess = np.abs(targets - bulk.mean(0)).max(0) / spread - LINEAR_RANGE
        return cls(bulk.mean(0), spread, np.log1p(np.maximum(excess, 0)), skew)

    def encode(self, targets: np.ndarray) -> np.ndarray:
        scaled = ((targets if self.skew is None else self.skew.straighten(targets)) - self.shift) / self.spread
        core = np.clip(scaled, -LINEAR_RANGE, LINEAR_RANGE)
        return core + np.sign(scaled) * np.log1p(np.abs(scaled - core))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return self.result(torch.tensor(np.asarray(outputs))).numpy()

    def shares(self, votes: Tensor) -> Tensor:
        return votes  # a boosted member adds to the others

    def within_range(self, vote: Tensor) -> Tensor:
        """In logarithms, several large inputs multiply to far more than was ever seen. So it stops at the largest."""
        if self.skew is None:
            return vote
        largest = self.encode(np.exp((self.skew.top - 1) * self.skew.is_log) + self.skew.origin)
        return vote.minimum(torch.from_numpy(np.where(self.skew.is_log, largest, 1e30)).to(vote.device, vote.dtype))

    def result(self, vote: Tensor) -> Tensor:
        outputs = vote.double()
        tail = (outputs.abs() - LINEAR_RANGE).clamp(min=0).minimum(torch.from_numpy(self.longest_tail))
        stretched = outputs + outputs.sign() * (tail.exp() - 1 - tail)
        values = stretched * torch.from_numpy(self.spread) + torch.from_numpy(self.shift)
        return values if self.skew is None else self.skew.bend(values)

    def unbiased(self, errors: np.ndarray, weights: np.ndarray) -> "TargetScale":
        """The exponential of a mean logarithm is below the mean. Duan's (1983) smearing factor makes that up."""
        if self.skew is None:
            return self
        # One far row must not set the factor, but rare large values that recur belong to the mean.
        recurring = np.quantile(errors, 0.998, axis=0, weights=weights, method="inverted_cdf")
        limit = np.maximum(4 * np.sqrt(np.average(errors**2, 0, weights)), recurring)
        factor = np.average(np.exp(errors.clip(-limit, limit) * self.spread * self.skew.is_log), 0, weights)
        return replace(self, shift=self.shift + np.log(factor))


def wild_targets(targets: np.ndarray) -> np.ndarray:
    """Which lie beyond a wide gap: each target's values that are over five times as far out as all nearer ones."""
    distances = abs(targets - np.median(targets, axis=0))
    is_wild = np.zeros(targets.shape, bool)
    for place, column in enumerate(distances.T):
        ordered = np.sort(column[column > 0])  # a point mass, such as no claim, says nothing of the scale
        half = len(ordered) // 2
        gaps = np.flatnonzero(ordered[half + 1 :] > 5 * np.maximum(ordered[half:-1], 2 * ordered[half : half + 1]))
        is_wild[:, place] = column > ordered[half + gaps[0]] if len(gaps) else False
    return is_wild


def scale_targets(
    targets: np.ndarray, sample: np.ndarray, inputs: Tensor, weights: np.ndarray
) -> tuple[TargetScale, np.ndarray]:
    """The scale, and a factor for each row's weight. `inputs` are those of the rows in `sample`.

    A ridge regression on them decides whether far-out values are a regime of their own or wild, and whether a
    positive target is better predicted through its logarithm.
    """
    is_wild, origin = wild_targets(targets), np.full(targets.shape[1], np.nan)
    if is_wild.any():
        ridge = Ridge(inputs, torch.tensor(weights[sample]))
        is_wild &= [ridge.explained_share(torch.tensor(marks[sample, None])) < 0.25 for marks in is_wild.T]
    factors = np.where(is_wild.any(1), _WILD_WEIGHT, 1.0)
    tame = ~is_wild[sample].any(1)
    low = np.where(is_wild, np.inf, targets).min(0)
    is_skewed = (
        (low >= 0) & (scipy.stats.skew(targets[sample][tame] / (abs(targets).max(0) + 1e-300), axis=0) > _CLEAR_SKEW)
        if tame.sum() >= 30 and np.ptp(targets[sample][tame], axis=0).all()
        else np.zeros(len(low), bool)
    )
    if is_skewed.any():
        ridge, values = Ridge(inputs[tame], torch.tensor(weights[sample][tame])), targets[sample][tame]
        origins = np.where(low > 0, 0, -np.where(targets > 0, targets, np.inf).min(0))
        errors = []
        for scale in TargetScale.learn(values), TargetScale.learn(values, origin=np.where(is_skewed, origins, np.nan)):
            guesses = ridge.fit(torch.tensor(scale.encode(values))).left_out.numpy()
            errors.append(
                abs(
                    scale.unbiased(scale.encode(values) - guesses, weights[sample][tame]).decode(guesses) - values
                ).mean(0)
            )
        origin = np.where(is_skewed & (errors[1] < _LOG_GAIN * errors[0]), origins, np.nan)
    return TargetScale.learn(targets, is_wild, origin), factors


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
