"""A stack of RBMs."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_consistent_length, check_is_fitted
from torch import Tensor

from deepbelief.columns.labels import class_numbers, find_classes, read_labels
from deepbelief.docstrings import documented
from deepbelief.engine.loop import epochs_for
from deepbelief.engine.rows import Rows
from deepbelief.estimators.base import Estimator, Monitor, layer_sizes
from deepbelief.estimators.greedy import Greedy
from deepbelief.models.belief_net import BeliefNet, label_units
from deepbelief.models.conv import Conv
from deepbelief.models.layer import Layer, up_through
from deepbelief.models.units import BERNOULLI
from deepbelief.trainers.base import AUTO, COUNT_OR_ZERO
from deepbelief.trainers.pretrain import LayerPlan, pretrain
from deepbelief.trainers.updown import up_down


@documented
@dataclass(eq=False, repr=False)
class DBN(Greedy):
    """A Deep Belief Network: RBMs trained greedily, each on the features of the one below.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int and Conv
        From the bottom up. Signals and pictures get convolutional layers beneath these, if none is given.
    pretrain_epochs : int or "auto"
        Passes for each layer. "auto" makes about 6,000 steps, or 2,000 with mixed units and 600 with filters,
        or leaves the length to a trainer's budget.
    updown_epochs : int
        Passes of up-down fine-tuning, which unties the weights and raises the likelihood bound.
    use_labels : bool
        Show y to the top RBM, so that `sample` can be asked for a class.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((200, 12))
    >>> DBN((8, 3), trainer=["cd", "es"], pretrain_epochs=5, random_state=0).fit_transform(X).shape
    (200, 3)
    """

    hidden_layer_sizes: Any = (256, 256)
    _: KW_ONLY
    pretrain_epochs: int | str = "auto"
    updown_epochs: int = 0
    use_labels: bool = False

    _parameter_constraints = Greedy._parameter_constraints | {
        "hidden_layer_sizes": ["array-like", Integral, Conv],
        "pretrain_epochs": [COUNT_OR_ZERO, AUTO],
        "updown_epochs": [COUNT_OR_ZERO],
        "use_labels": ["boolean"],
    }

    @classmethod
    def around(cls, source: Estimator, layers: list[Layer]) -> "DBN":
        """A view of layers that another estimator is training, which reads input as that one does."""
        view = cls([layer.n_hidden for layer in layers], device=source.device)
        shared = ("columns_", "encoding_", "n_features_in_", "feature_names_in_", "input_shape_")
        view.__dict__.update({name: value for name, value in vars(source).items() if name in shared}, layers_=layers)
        return view

    def _plans(self, n_rows: int) -> list[LayerPlan]:
        batch_size = self._batch_size(n_rows)
        steps = 600 if self.input_shape_ else 2000 if self.encoding_.visible_units.are_grouped else 6000
        automatic, sizes = min(epochs_for(steps, n_rows, batch_size), 100), layer_sizes(self.hidden_layer_sizes)
        return self._layer_plans(self._with_filters(sizes), self.pretrain_epochs, automatic, batch_size, BERNOULLI)

    @property
    def _is_plain_stack(self) -> bool:
        return not (self.use_labels or self.updown_epochs)

    def _net(self) -> BeliefNet:
        net = getattr(self, "belief_net_", None)
        return super()._net() if net is None else net.to(self._device())

    def fit(self, X: Any, y: Any = None, monitor: Monitor | None = None, sample_weight: Any = None) -> Self:
        """Train. `monitor("pretrain", self)` runs after each epoch, and the dict it returns joins `history_`."""
        with self._fitting():
            numbers = self._read_labels(X, y) if self.use_labels else None
            matrix, origins, run, plans, starts = start = self._begin(X, sample_weight, numbers)
            self._check_generative_settings(plans, starts)
            self.belief_net_: BeliefNet | None = None
            lower = self._pretrain(start, plans[:-1] if self.use_labels else plans, monitor)
            lower, top = (lower, None) if self.use_labels else (lower[:-1], lower[-1])
            sources = [self.encoding_.rows(matrix, run.device)]
            n_classes, n_features = 0, lower[-1].n_features if lower else self.encoding_.width
            if numbers is not None:
                n_classes = len(self.classes_)
                sources.append(
                    Rows.of(label_units(torch.tensor(numbers[origins], device=run.device), n_classes, n_features))
                )
            if top is None:
                (top,) = pretrain(plans[-1:], _top_rows(lower, sources), run, first_number=len(plans))
            net = BeliefNet(lower, lower, top, n_classes)
            if self.updown_epochs and lower:
                net = up_down(net, sources, self.updown_epochs, plans[-1].batch_size, run)
            probe = _top_rows(net.recognition, sources).probe()
            self._keep([*net.recognition, net.top.without_last(probe[:, n_features:].mean(0))], probe, run)
            if self.use_labels or self.updown_epochs:
                self.belief_net_ = net.to("cpu")
            self._finish(start, by_default=self._is_plain_stack)
        return self

    def _read_labels(self, X: Any, y: Any) -> np.ndarray:
        if y is None:
            raise ValueError("use_labels=True requires y to be passed, but the target y is None.")
        labels = read_labels(y)
        check_consistent_length(X, labels)
        self.classes_ = find_classes(labels)
        return class_numbers(labels, self.classes_)

    def _check_generative_settings(self, plans: list[LayerPlan], starts: list[Layer] | None) -> None:
        if self.updown_epochs and not plans[0].hidden_units.is_binary:
            raise ValueError("Up-down fine-tuning needs hidden_units='bernoulli'.")
        if (self.updown_epochs and self.input_shape_) or (self.use_labels and not plans[-1].wiring.is_dense):
            raise ValueError("Up-down fine-tuning needs dense layers, and label units need a dense top layer.")
        if starts and (self.use_labels or getattr(self, "belief_net_", None)):
            raise ValueError("A DBN with label units or untied weights cannot be warm-started.")

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over a chunk of any size, through every layer."""
        if self.use_labels or self.updown_epochs or getattr(self, "belief_net_", None):
            raise ValueError("partial_fit trains the greedy stack only: it takes neither use_labels nor updown_epochs.")
        return super().partial_fit(X)

    def sample(
        self,
        n_samples: int = 1,
        n_steps: int = 300,
        as_means: bool = False,
        random_state: Any = None,
        y: Any = None,
        *,
        given: dict[Any, Any] | None = None,
    ) -> Any:
        """As in `RBM`. The Gibbs chains run in the top RBM, and then pass down; with `given`, in the bottom one.

        `y` is one class for all samples, or one for each.
        """
        check_is_fitted(self, "layers_")
        return self._sample(
            n_samples, n_steps, as_means, random_state, given, None if y is None else self._clamp(y, n_samples)
        )

    def _clamp(self, y: Any, n_samples: int) -> Tensor:
        if not self._net().n_classes:
            raise ValueError("Samples of a chosen class need a model fitted with use_labels=True.")
        numbers = class_numbers(np.broadcast_to(pd.Series(y).to_numpy(), n_samples), self.classes_)
        return label_units(torch.tensor(numbers, device=self._device()), len(self.classes_), self.layers_[-1].n_visible)


def _top_rows(lower: list[Layer], sources: list[Rows]) -> Rows:
    """What the top RBM sees: the features, and then any label units."""
    width = (lower[-1].n_features if lower else sources[0].width) + sum(source.width for source in sources[1:])

    def take(index: Any) -> Tensor:
        return torch.cat(
            [up_through(lower, sources[0].take(index)), *(source.take(index) for source in sources[1:])], 1
        )

    return Rows(len(sources[0]), width, take)
