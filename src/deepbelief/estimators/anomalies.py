"""Anomaly scores, each column's share of them, and alarms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_scalar
from torch import Tensor

from deepbelief.columns.levels import LevelEncoding
from deepbelief.engine.rows import Matrix, dense_block, fixed_sample
from deepbelief.estimators.base import Estimator
from deepbelief.estimators.unrolled import Unrolled
from deepbelief.models.anomaly import AnomalyScale, threshold
from deepbelief.models.relations import Relations

_REFERENCE_ROWS = 2000  # twenty of them lie beyond a threshold at 1%


def _shares(sizes: Tensor, parts: list[Tensor]) -> Tensor:
    own = torch.stack(parts, 1)[torch.arange(len(sizes)), sizes.argmax(1)]
    return own / own.sum(1, keepdim=True).clamp(min=1e-30)


class Anomalies(Estimator, ABC):
    relations_: Relations | None = None
    unrolled_: Unrolled | None = None

    @abstractmethod
    def _round_trip(self) -> Callable[[Tensor], Tensor]: ...

    @property
    def _levels(self) -> LevelEncoding:
        """The encoding of the unrolled network."""
        assert isinstance(self.encoding_, LevelEncoding)
        return self.encoding_.curved

    def _by_column(self, terms: Tensor) -> Tensor:
        owners = torch.from_numpy(self.encoding_.plain.owners)
        return terms.new_zeros(len(terms), self.n_features_in_).index_add_(1, owners, terms)

    def _surprise(self, block: np.ndarray) -> Tensor | None:
        return self.unrolled_.surprise(self._levels, block, self._device()) if self.unrolled_ else None

    def _signs(self, block: np.ndarray, surprise: Tensor | None, scale: AnomalyScale) -> tuple[Tensor, list[Tensor]]:
        """Rows x signs, and for each sign the columns' parts in it.

        A row that breaks the data's structure surprises the model, or is reconstructed badly. But a model learns a
        cluster of anomalies among its training rows like any other, so the other signs come from simpler ones.
        """
        encoding, plain, signs = self.encoding_, self.encoding_.plain, []
        inputs, gaps = plain.watched(block), plain.missing(block).float()
        if surprise is not None and scale.usual_surprise is not None:
            excess = (surprise - scale.usual_surprise).nan_to_num_()
            signs.append((excess.sum(1), excess.clamp(min=0)))
        else:
            rebuilt = encoding.as_plain(self._round_trip()(encoding.encode(block).to(self._device())).cpu())
            errors = rebuilt.sub_(inputs).square_().mul_(1 - gaps)
            signs.append((errors.sum(1).add_(1e-12).log_(), self._by_column(errors)))
        if not (self.unrolled_ and self.relations_):
            # The logarithm keeps one heavy-tailed column from deciding alone.
            distances = (inputs - scale.centre).square_().log1p_().mul_(1 - gaps)
            signs.append((distances.sum(1), self._by_column(distances)))
        if self.relations_:
            # A fault in one sensor adds little to a sum over many, so the worst input counts twice.
            total, pulls = self.relations_.strain(inputs, gaps)
            n_gaps = self._by_column(gaps).sign_().sum(1)  # each counts as a usual cell
            signs.append(
                (total + pulls.amax(1) + n_gaps, self._by_column(pulls.div_(pulls.amax(1, True) + 1e-30).square_()))
            )
        return torch.stack([size for size, _ in signs], 1), [parts for _, parts in signs]

    def _learn_anomaly_scale(self, matrix: Matrix, is_held_out: np.ndarray | None = None) -> None:
        """Rows that the unrolled network did not train on are the best reference, and others are made like them."""
        plain, n_rows = self.encoding_.plain, matrix.shape[0]
        self.relations_ = plain.relations(matrix, np.arange(n_rows))
        is_held_out = np.zeros(n_rows, bool) if is_held_out is None else is_held_out
        held_out, others = np.flatnonzero(is_held_out), np.flatnonzero(~is_held_out)
        n_others = min(max(_REFERENCE_ROWS - len(held_out), 0), max(2**22 // plain.width, 100))
        held_out = held_out[:_REFERENCE_ROWS]
        block = dense_block(matrix, np.concatenate([held_out, others[fixed_sample(len(others), n_others)]]))
        scale = AnomalyScale(plain.encode(block).median(0).values, *torch.zeros(2, 0))
        surprise = self._surprise(block)
        if surprise is not None:
            scale.usual_surprise = surprise.nanmean(0).nan_to_num()
        signs = self._signs(block, surprise, scale)[0]
        if 0 < len(held_out) < len(block):
            new, seen = signs[: len(held_out), 0], signs[len(held_out) :, 0]
            spreads = [(own - own.median()).abs().median().clamp(min=1e-6) for own in (new, seen)]
            seen.sub_(seen.median()).mul_((spreads[0] / spreads[1]).clamp(1, 2)).add_(new.median())
        if self.relations_:  # as if each row had been left out of the covariance
            signs[:, -1] /= (1 - signs[:, -1] / self.relations_.n_rows).clamp(min=0.25)
        scale.calibrate(signs, self.relations_ is not None)
        self.anomaly_scale_ = scale

    def _judged(self, X: Any, finish: Callable[[Tensor, list[Tensor]], Tensor]) -> np.ndarray:
        matrix, scale, results = self._read(X), self.anomaly_scale_, []
        for chunk in self.encoding_.rows(matrix, "cpu").chunks():
            block = dense_block(matrix, chunk)
            signs, parts = self._signs(block, self._surprise(block), scale)
            results.append(finish(scale.standardised(signs, self.relations_ is not None), parts))
        return torch.cat(results).double().numpy()

    def _scores_and_shares(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        both = self._judged(X, lambda sizes, parts: torch.cat([sizes.amax(1, True), _shares(sizes, parts)], 1))
        return both[:, 0], both[:, 1:]

    def anomaly_score(self, X: Any) -> np.ndarray:
        """Higher for stranger rows: about 0 for a typical one, and above 3 for few.

        It is the largest of a few signs, each in interquartile ranges above the training rows' median.
        """
        return self._judged(X, lambda sizes, _: sizes.amax(1))

    def anomaly_shares(self, X: Any) -> Any:
        """Each column's share of the sign that gives each row its `anomaly_score`. A DataFrame if X is one."""
        result = self._judged(X, _shares)
        if not isinstance(X, pd.DataFrame):
            return result
        return pd.DataFrame(result, X.index, getattr(self, "feature_names_in_", X.columns))[X.columns]

    def flag_anomalies(self, X: Any, false_alarms: float = 0.01, normal: Any = None) -> np.ndarray:
        """Which rows score higher than all but this share of normal rows would.

        Parameters
        ----------
        normal : rows or None
            Rows known to be normal, to set the threshold on. None takes the training rows, which suits new rows
            from the same source, but not those of a later period that has drifted.
        """
        return self.anomaly_score(X) > self._alarm_level(false_alarms, normal)

    def _alarm_level(self, false_alarms: float, normal: Any) -> float:
        check_scalar(false_alarms, "false_alarms", Real, min_val=0, max_val=1, include_boundaries="neither")
        reference = (
            self.anomaly_scale_.scores if normal is None else torch.from_numpy(np.sort(self.anomaly_score(normal)))
        )
        if reference is None:
            raise ValueError("This model holds no scores of its training rows. Fit it again, or give normal rows.")
        return threshold(reference, false_alarms)
