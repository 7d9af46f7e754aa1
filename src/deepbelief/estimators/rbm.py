"""One restricted Boltzmann machine."""

import copy
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from deepbelief.docstrings import documented
from deepbelief.engine.loop import epochs_for
from deepbelief.engine.rows import dense_block
from deepbelief.estimators.base import Monitor
from deepbelief.estimators.greedy import Greedy
from deepbelief.kernels.noise import Noise
from deepbelief.models.conv import Conv, pooling_stack
from deepbelief.models.layer import Layer
from deepbelief.models.likelihood import pseudo_log_likelihood
from deepbelief.models.units import BERNOULLI
from deepbelief.trainers.base import AUTO, COUNT, COUNT_OR_ZERO, POSITIVE
from deepbelief.trainers.pretrain import LayerPlan


class _Parameter:
    """One of the layer's tensors in scikit-learn's orientation: a view, unless a scaling of X is folded into it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, model: "RBM", owner: type) -> Any:
        return self if model is None else getattr(self._folded(model), self.name).numpy().T

    def __set__(self, model: "RBM", value: Any) -> None:
        folded, layer = self._folded(model), model.layers_[0]
        getattr(folded, self.name).numpy().T[...] = value
        if folded is not layer and (scaling := model.encoding_.linear_scaling):
            layer.weights.copy_(folded.weights * (1 / scaling.factor).nan_to_num(posinf=0).unsqueeze(1))
            layer.hidden_bias.copy_(folded.hidden_bias + scaling.shift @ folded.weights)

    def _folded(self, model: "RBM") -> Layer:
        layer, scaling = model.layers_[0], model.encoding_.linear_scaling
        if scaling is None or not layer.wiring.is_dense:
            return layer
        weights = layer.weights * scaling.factor.unsqueeze(1)
        return layer.with_parameters(weights, layer.visible_bias, layer.hidden_bias - scaling.shift @ weights)


@documented
@dataclass(eq=False, repr=False)
class RBM(Greedy):
    """A restricted Boltzmann machine, trained by contrastive divergence or by evolution.

    It takes the place of scikit-learn's `BernoulliRBM`. For input within [0, 1], `transform(X)` is the
    sigmoid of `X @ components_.T + intercept_hidden_`.

    Parameters
    ----------
    n_components : int or Conv
        The hidden units, or for signals and pictures the filters.
    learning_rate : float or "auto"
        A number replaces the trainer's own, if it has one.
    n_iter : int, "auto" or None
        Passes over the data. "auto" is 10, or with mixed units enough for 300 to 2,000 steps, and with
        filters for at least 300. None leaves the length to the trainer's `max_evaluations` or `max_seconds`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_inputs)
    intercept_hidden_, intercept_visible_ : ndarray
    h_samples_ : ndarray
        Hidden states drawn from the model, one row for each row of a batch.
    random_state_ : RandomState
        The generator that `gibbs` draws from.

    Examples
    --------
    >>> X = np.random.default_rng(0).integers(0, 2, (200, 12))
    >>> RBM(5, trainer="es", random_state=0).fit_transform(X).shape
    (200, 5)
    """

    n_components: int | Conv = 256
    _: KW_ONLY
    learning_rate: float | str = "auto"
    n_iter: int | str | None = "auto"

    components_ = _Parameter("weights")
    intercept_hidden_ = _Parameter("hidden_bias")
    intercept_visible_ = _Parameter("visible_bias")

    _set_by_first_rows = Greedy._set_by_first_rows | {"n_components"}
    _parameter_constraints = Greedy._parameter_constraints | {
        "n_components": [COUNT, Conv],
        "learning_rate": [POSITIVE, AUTO],
        "n_iter": [COUNT_OR_ZERO, AUTO, None],
    }

    def _plans(self, n_rows: int) -> list[LayerPlan]:
        batch_size, epochs = self._batch_size(n_rows), 10
        if self.encoding_.visible_units.are_grouped:
            epochs = min(epochs_for(min(max(n_rows / 2, 300), 2000), n_rows, batch_size), 150)
        elif self.input_shape_:
            epochs = min(max(epochs_for(300, n_rows, batch_size), epochs), 150)
        size = self.n_components
        if self.input_shape_ and not isinstance(size, Conv):
            size = pooling_stack(self.input_shape_, [size])[0]
        (plan,) = self._layer_plans([size], self.n_iter, epochs, batch_size, BERNOULLI)
        if not isinstance(self.learning_rate, str) and hasattr(plan.trainer, "learning_rate"):
            plan = replace(plan, trainer=copy.copy(plan.trainer).set_params(learning_rate=self.learning_rate))
        self.batch_size_ = plan.batch_size
        return [plan]

    def fit(self, X: Any, y: Any = None, monitor: Monitor | None = None, sample_weight: Any = None) -> Self:
        """Train. `monitor("pretrain", self)` runs after each epoch, and the dict it returns joins `history_`."""
        with self._fitting():
            self.__dict__.pop("random_state_", None)
            start = self._begin(X, sample_weight)
            layers = self._pretrain(start, start.plans, monitor)
            self._keep(layers, self.encoding_.rows(start.matrix, start.run.device).probe(), start.run)
            self._finish(start)
        return self

    @property
    def h_samples_(self) -> np.ndarray:
        layer, noise = self.layers_[0], Noise(0)
        return layer.sample_hidden(layer.gibbs(self.sketch_.draw(self.batch_size_, noise), noise), noise).numpy()

    @cached_property
    def random_state_(self) -> np.random.RandomState:
        check_is_fitted(self, "layers_")
        return np.random.RandomState(self._seed())

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names that `BernoulliRBM` gives, so that a pipeline finds its columns under either."""
        n_units = len(super().get_feature_names_out(input_features))
        return np.array([f"bernoullirbm{unit}" for unit in range(n_units)], dtype=object)

    def gibbs(self, v: Any) -> Any:
        """One Gibbs step from one row or many: booleans if the input is within [0, 1], else in the user's units."""
        if np.ndim(v) == 1:
            return np.asarray(self.gibbs(v.to_frame().T if hasattr(v, "to_frame") else [v]))[0]
        rows, layer = self._rows(v), self._net().drawn_as(self.encoding_.drawable_units).top
        noise = Noise(self._seed(self.random_state_), self._device())
        states = rows.collect(lambda visible: layer.gibbs(visible, noise), "cpu")
        is_untouched = self.encoding_.scaling.limits is None and self.encoding_.measures.are_all
        is_binary = is_untouched and layer.visible_units.is_binary and self.columns_.are_numeric
        return (
            states.bool().numpy()
            if is_binary
            else self._to_user(self.encoding_.drawn(states, noise.numpy()), layer.visible_units.are_grouped, v)
        )

    def score_samples(self, X: Any) -> np.ndarray:
        """Higher for likelier rows: the pseudo-log-likelihood of dense binary units, else minus the free energy."""
        matrix = self._read(X)
        rows, layer = self.encoding_.rows(matrix, self._device()), self._net().top

        def score(visible: torch.Tensor) -> torch.Tensor:
            is_binary = layer.visible_units.is_binary and layer.wiring.is_dense
            return pseudo_log_likelihood(layer, visible) if is_binary else -layer.free_energy(visible)

        scores = rows.collect(score, "cpu").double().numpy()
        for chunk in rows.chunks() if layer.visible_units.are_grouped else ():
            scores[chunk] += self.encoding_.log_base(dense_block(matrix, chunk)).sum(1)
        return scores
