"""A DBN with a linear head."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self, cast

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_array, check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from deepbelief.columns.encoding import SQUASH
from deepbelief.columns.targets import TargetScale, scale_targets
from deepbelief.docstrings import documented
from deepbelief.engine.rows import Matrix, Rows
from deepbelief.estimators.supervised import Supervised
from deepbelief.estimators.supervised_streaming import SupervisedStreaming
from deepbelief.finetuning.committee import RIDGE_ROWS, Committee
from deepbelief.models.intervals import Intervals
from deepbelief.models.losses import SQUARED, Loss
from deepbelief.models.network import Network
from deepbelief.models.predictor import Predictor
from deepbelief.models.trend import Trend


@dataclass(eq=False, repr=False, kw_only=True)
class Regressor(RegressorMixin, Supervised):
    """One or many targets at any scale, with prediction intervals."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _loss(self) -> Loss:
        return SQUARED

    @property
    def target_scale_(self) -> TargetScale:
        """Its `decode` turns the outputs of `to_torch` into predictions."""
        return cast(TargetScale, self.predictor_.output)

    def _read_targets(self, y: Any, reset: bool) -> np.ndarray:
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        targets = values.reshape(len(values), -1)
        if reset:
            self.n_outputs_, self.target_ndim_ = targets.shape[1], values.ndim
        elif targets.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {targets.shape[1]} columns, but the model has {self.n_outputs_} targets.")
        return targets

    def _prepare(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray, streams: bool) -> np.ndarray:
        if streams:  # later rows may go beyond these, and show another shape
            self.predictor_ = Predictor(TargetScale.learn(targets), Network([], [], []))
            return weights
        encoding = self.encoding_
        rows = encoding.rows(matrix, "cpu")
        sample = rows.probe_index(RIDGE_ROWS)
        inputs = rows.take(sample)[:, : encoding.n_plain]
        scale, factors = scale_targets(targets, sample, inputs, weights)
        weights = weights * factors
        self.predictor_ = Predictor(scale, Network([], [], []))
        if self.input_shape_:  # no single value of a signal or a picture carries a trend
            return weights
        ends = torch.stack([torch.stack(rows.take(chunk).aminmax(dim=0)) for chunk in rows.chunks()])
        extremes = torch.stack([ends[:, 0].amin(0), ends[:, 1].amax(0)])
        scaled, squash = torch.tensor(scale.encode(targets[sample])), SQUASH if encoding.scaling.squash else None
        trend = Trend.learn(
            extremes, inputs, scaled, torch.tensor(weights[sample, None]).float(), len(encoding.measures), squash
        )
        self.predictor_ = replace(self.predictor_, trend=trend)
        return weights

    def _target_rows(self, targets: np.ndarray, device: torch.device) -> Rows:
        return Rows.of(torch.tensor(self.target_scale_.encode(targets), dtype=torch.float32, device=device))

    def _use_held_out(self, committee: Committee, vote: Tensor, targets: np.ndarray, weights: np.ndarray) -> None:
        errors = self.target_scale_.encode(targets) - vote.numpy()
        assert committee.judge is not None
        scale = self.target_scale_.unbiased(errors, committee.judge.weights.numpy())
        self.predictor_ = replace(self.predictor_, output=scale)
        self.oof_score_ = (
            float(r2_score(targets, scale.result(vote), sample_weight=weights)) if len(targets) > 1 else 0.0
        )
        rows = committee.problem.examples.inputs.subset(committee.held_rows)
        sample = rows.probe_index(RIDGE_ROWS)
        errors = torch.tensor(scale.encode(targets[sample])) - vote[sample]
        self.intervals_ = Intervals.learn(
            rows.take(sample).cpu(), vote[sample], errors, committee.judge.weights[sample]
        )

    def _as_y(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, 0] if self.target_ndim_ == 1 else predictions

    def predict(self, X: Any) -> np.ndarray:
        """Predictions in the targets' units, with as many axes as y had."""
        return self._as_y(self._predict(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Bounds that hold this share of the targets, for rows like the training rows: rows (x targets) x 2."""
        check_is_fitted(self, "predictor_")
        check_scalar(coverage, "coverage", Real, min_val=0, max_val=1, include_boundaries="neither")
        if not hasattr(self, "intervals_"):
            raise ValueError(
                "Intervals come from held-out errors, and this model has none. Fit it with folds or X_val."
            )

        def bounds(predictor: Predictor, inputs: Tensor) -> Tensor:
            vote = predictor.vote(inputs)
            half = self.intervals_.half_width(inputs.cpu(), vote, coverage)
            return torch.stack([predictor.output.result(vote - half), predictor.output.result(vote + half)], -1)

        return self._as_y(self._predict(X, bounds))


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class DBNRegressor(Regressor, SupervisedStreaming):
    """A cross-validated committee of DBNs with linear heads, for one or many targets at any scale.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 200)[:, None]
    >>> DBNRegressor(random_state=0).fit(X, 1e6 + np.sin(X[:, 0])).predict([[1.57]]).round(1)
    array([1000001.])
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over a chunk."""
        with self._fitting():
            return self._partial_fit(X, *self._labels(y, sample_weight, not hasattr(self, "predictor_")))
