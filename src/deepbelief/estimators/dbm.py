"""A deep Boltzmann machine."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from deepbelief.docstrings import documented
from deepbelief.engine.loop import epochs_for
from deepbelief.estimators.base import Monitor, layer_sizes
from deepbelief.estimators.likelihoods import Likelihoods
from deepbelief.estimators.unsupervised import Mapping
from deepbelief.kernels.noise import Noise
from deepbelief.models.belief_net import BeliefNet
from deepbelief.models.boltzmann import MeanField, as_rbm, even_side, free_units, generate, log_bound, mean_field
from deepbelief.models.layer import Layer
from deepbelief.models.network import Network
from deepbelief.models.predictor import Output, Predictor
from deepbelief.models.units import BERNOULLI
from deepbelief.trainers import PCD
from deepbelief.trainers.base import AUTO, COUNT, COUNT_OR_ZERO, POSITIVE
from deepbelief.trainers.joint import joined, train_jointly
from deepbelief.trainers.pretrain import LayerPlan


@documented
@dataclass(eq=False, repr=False)
class DBM(Likelihoods):
    """A deep Boltzmann machine (Salakhutdinov and Hinton 2009): each hidden layer also listens to the one above.

    Its layers are pre-trained greedily by `trainer`, for which "auto" is "pcd". Then all learn together, by centred
    PCD with mean-field inference. Codes are the top layer's means, and `log_likelihood` is the variational bound.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int
        From the bottom up.
    pretrain_epochs, joint_epochs : int or "auto"
        Passes for each layer, and then for all together. "auto" makes about 3,000 steps, but at most 100 passes.
    learning_rate : float or "auto"
        Adam's peak rate in joint training.
    k : int
        Gibbs steps of the persistent chains for each update in joint training.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).integers(0, 2, (200, 12))
    >>> DBM((8, 3), pretrain_epochs=2, joint_epochs=2, random_state=0).fit_transform(X).shape
    (200, 3)
    """

    hidden_layer_sizes: Any = (256, 128)
    _: KW_ONLY
    pretrain_epochs: int | str = "auto"
    joint_epochs: int | str = "auto"
    learning_rate: float | str = "auto"
    k: int = 2

    _automatic_trainer = "pcd"
    _parameter_constraints = Likelihoods._parameter_constraints | {
        "hidden_layer_sizes": ["array-like", Integral],
        "hidden_units": [StrOptions({"auto", BERNOULLI.name})],
        "pretrain_epochs": [COUNT_OR_ZERO, AUTO],
        "joint_epochs": [COUNT_OR_ZERO, AUTO],
        "learning_rate": [POSITIVE, AUTO],
        "k": [COUNT],
    }

    def _automatic_epochs(self, n_rows: int) -> int:
        return min(epochs_for(3000, n_rows, self._batch_size(n_rows)), 100)

    def _plans(self, n_rows: int) -> list[LayerPlan]:
        sizes, automatic = layer_sizes(self.hidden_layer_sizes, False), self._automatic_epochs(n_rows)
        return self._layer_plans(sizes, self.pretrain_epochs, automatic, self._batch_size(n_rows), BERNOULLI)

    def fit(self, X: Any, y: Any = None, monitor: Monitor | None = None, sample_weight: Any = None) -> Self:
        """Train. A warm start goes on with joint training. `monitor("pretrain", self)` is as in `DBN`."""
        with self._fitting():
            start = self._begin(X, sample_weight)
            run, rows = start.run, self.encoding_.rows(start.matrix, start.run.device).cached()
            layers = start.layers or joined(self._pretrain(start, start.plans, monitor), rows.probe())
            gaps = self.encoding_.gaps(start.matrix, run.device)
            epochs = self._automatic_epochs(len(rows)) if isinstance(self.joint_epochs, str) else self.joint_epochs
            layers = train_jointly(
                [layer.to(run.device) for layer in layers],
                [rows] if gaps is None else [rows, gaps.cached()],
                PCD(k=self.k, learning_rate=self.learning_rate),
                epochs,
                self._batch_size(len(rows)),
                run,
            )
            self._keep(layers, even_side(layers, rows.probe()), run)
            self._finish(start, by_default=False)
        return self

    def _layers(self) -> list[Layer]:
        check_is_fitted(self, "layers_")
        return [layer.to(self._device()) for layer in self.layers_]

    def as_predictor(self) -> Predictor:
        return Predictor(Output(), MeanField(**vars(Network.upward(self.layers_))))

    def _net(self) -> BeliefNet:
        return BeliefNet([], [], as_rbm(self._layers()))

    def _up_and_down(self) -> tuple[Mapping, Mapping]:
        layers = self._layers()
        return self.as_predictor().shared.to(self._device()), partial(
            generate, layers, self.sketch_.mean[: layers[0].n_visible].to(self._device())
        )

    def _round_trip(self) -> Mapping:
        """Through the lowest hidden layer, with all the others at work above it."""
        layers = self._layers()
        return lambda inputs: layers[0].down(mean_field(Network.upward(layers), inputs)[0])

    def _clampable(self, inputs: Tensor, gaps: Tensor) -> tuple[Layer, Tensor, Tensor]:
        layers = self._layers()
        visible = even_side(layers, inputs)
        return as_rbm(layers), visible, free_units(gaps, visible)

    def _top_states(self, inputs: Tensor, noise: Noise) -> Tensor:
        return even_side(self._layers(), inputs)

    def _bound(self, inputs: Tensor, noise: Noise) -> Tensor:
        return log_bound(self._layers(), inputs)
