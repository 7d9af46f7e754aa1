"""A DBN with a linear head."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.linear_model import RidgeCV
from sklearn.utils import Tags, check_array

from deepbelief.core.losses import SQUARED
from deepbelief.core.network import Network
from deepbelief.core.rows import Rows
from deepbelief.estimators.encoder import Matrix
from deepbelief.estimators.networks import Sum, network_of
from deepbelief.estimators.supervised import SingleNetwork

LINEAR_RANGE = 6.0


@dataclass(eq=False)
class TargetScale:
    """Standardises by the bulk of the targets. Beyond `LINEAR_RANGE` the scale is logarithmic, so that a few huge
    values cannot drown the rest.
    """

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
        tail = np.minimum(np.maximum(np.abs(outputs) - LINEAR_RANGE, 0), self.longest_tail)
        return self.shift + self.spread * (outputs + np.sign(outputs) * (np.expm1(tail) - tail))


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

    def _learn_targets(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray) -> None:
        """A ridge regression takes the linear part, so the network has only to learn what is left."""
        self.target_scale_ = TargetScale.learn(targets)
        rows = self.encoder_.rows(matrix, "cpu")
        sample, n_plain = rows.probe_index(5000), rows.width - len(self.encoder_.ramp_columns)
        self.linear_ = Network([torch.zeros(rows.width, self.n_outputs_)], [torch.zeros(self.n_outputs_)], ["linear"])
        if len(sample) >= 10:
            inputs, scaled = rows.take(sample)[:, :n_plain].double().numpy(), self.target_scale_.encode(targets[sample])
            ridge = RidgeCV(np.logspace(-2, 5, 8), alpha_per_target=True)
            ridge.fit(inputs, scaled, weights[sample] / weights[sample].mean())
            self.linear_.weights[0][:n_plain] = torch.tensor(ridge.coef_.reshape(self.n_outputs_, -1).T)
            self.linear_.biases[0][:] = torch.tensor(ridge.intercept_)

    def _target_rows(self, targets: np.ndarray, inputs: Rows, device: torch.device) -> Rows:
        scaled = torch.tensor(self.target_scale_.encode(targets), dtype=torch.float32, device=device)
        return Rows.of(scaled - inputs.collect(self.linear_.to(device)))

    def to_torch(self) -> torch.nn.Module:
        """A copy of the model, from `scaled_inputs(X)` to values that `target_scale_.decode` turns into predictions."""
        return Sum(network_of(self), self.linear_)

    def predict(self, X: Any) -> np.ndarray:
        """Predictions in the targets' units, with as many axes as y had."""
        rows, device = self._rows(X), self._device()
        network, linear = self.network_.to(device), self.linear_.to(device)
        outputs = rows.collect(lambda inputs: network(inputs).add_(linear(inputs)), "cpu").double().numpy()
        predictions = self.target_scale_.decode(outputs)
        return predictions[:, 0] if self.target_ndim_ == 1 else predictions

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass over a chunk."""
        with self._fitting():
            return self._partial_fit(X, y, sample_weight)
