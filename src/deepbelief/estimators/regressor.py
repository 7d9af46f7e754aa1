"""A DBN with a linear head."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags, check_array

from deepbelief.columns.targets import TargetScale
from deepbelief.engine.rows import Matrix, Rows
from deepbelief.estimators.supervised import SingleNetwork
from deepbelief.models.losses import SQUARED
from deepbelief.models.network import Network
from deepbelief.models.predictor import Predictor
from deepbelief.models.units import LINEAR


@dataclass(eq=False, repr=False, kw_only=True)
class DBNRegressor(RegressorMixin, SingleNetwork):
    """A stack of RBMs under a linear head, for one or many targets at any scale.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int or "auto"
    trainer : str, Trainer or list of them
    preset : {"fast", "balanced", "best"}

    `Supervised` and `Estimator` describe these and the rest, as does docs/reference.md.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 200)[:, None]
    >>> DBNRegressor(random_state=0).fit(X, 1e6 + np.sin(X[:, 0])).predict([[1.57]]).round(1)
    array([1000001.])
    """

    _loss = SQUARED

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_targets(self, y: Any, reset: bool) -> np.ndarray:
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", estimator=self)
        targets = values.reshape(len(values), -1)
        if reset:
            self.n_outputs_, self.target_ndim_ = targets.shape[1], values.ndim
        elif targets.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {targets.shape[1]} columns, but the model has {self.n_outputs_} targets.")
        return targets

    @property
    def target_scale_(self) -> TargetScale:
        """Its `decode` turns the outputs of `to_torch` into predictions."""
        return cast(TargetScale, self.predictor_.output)

    def _blank_predictor(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray) -> Predictor:
        """A ridge regression takes the linear part, so the network has only to learn what is left."""
        scale, rows = TargetScale.learn(targets), self.encoding_.rows(matrix, "cpu")
        sample, n_plain = rows.probe_index(5000), rows.width - len(self.encoding_.ramps.sources)
        slopes = torch.zeros(rows.width, self.n_outputs_, dtype=torch.float32)
        linear = Network([slopes], [slopes.new_zeros(self.n_outputs_)], [LINEAR])
        if len(sample) >= 10:
            inputs, scaled = rows.take(sample)[:, :n_plain].double().numpy(), scale.encode(targets[sample])
            ridge = RidgeCV(np.logspace(-2, 5, 8), alpha_per_target=True)
            ridge.fit(inputs, scaled, weights[sample] / weights[sample].mean())
            slopes[:n_plain] = torch.tensor(ridge.coef_.reshape(self.n_outputs_, -1).T)
            linear.biases[0][:] = torch.tensor(ridge.intercept_)
        return Predictor(scale, linear[:0], linear=linear)

    def _target_rows(self, targets: np.ndarray, inputs: Rows, device: torch.device) -> Rows:
        scaled = torch.tensor(self.target_scale_.encode(targets), dtype=torch.float32, device=device)
        return Rows.of(scaled - inputs.collect(self.predictor_.parts["linear"].to(device)))

    def predict(self, X: Any) -> np.ndarray:
        """Predictions in the targets' units, with as many axes as y had."""
        predictions = self._predict(X)
        return predictions[:, 0] if self.target_ndim_ == 1 else predictions

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over a chunk."""
        with self._fitting():
            return self._partial_fit(X, *self._stream_labels(y, sample_weight, not hasattr(self, "predictor_")))
