"""What the RBM and the DBN share: greedy training, streaming, samples and likelihoods."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from deepbelief.engine.loop import Record, Run
from deepbelief.engine.rows import Matrix, Rows
from deepbelief.estimators.base import Monitor
from deepbelief.estimators.streaming import Chunk, Streaming
from deepbelief.estimators.unsupervised import Mapping, Unsupervised
from deepbelief.kernels.noise import Noise
from deepbelief.models import likelihood
from deepbelief.models.belief_net import BeliefNet, Sketch
from deepbelief.models.layer import Layer, down_through, up_through
from deepbelief.models.network import Network
from deepbelief.models.predictor import Output, Predictor
from deepbelief.trainers.pretrain import LayerPlan, Observer, StreamingStack, pretrain

_MOST_ENUMERATED_BY_DEFAULT = 20


@dataclass(eq=False, repr=False, kw_only=True)
class Generative(Unsupervised, Streaming):
    """
    Parameters
    ----------
    warm_start : bool
        Make `fit` go on from the present weights and scaling, with whichever trainer is now set.

    Attributes
    ----------
    layers_ : list of Layer
        The RBMs, from the bottom up.
    """

    warm_start: bool = False

    _parameter_constraints = Unsupervised._parameter_constraints | {"warm_start": ["boolean"]}

    @abstractmethod
    def _plans(self, n_rows: int) -> list[LayerPlan]: ...

    @property
    def _n_features_out(self) -> int:
        return self.layers_[-1].n_hidden

    def as_predictor(self) -> Predictor:
        return Predictor(Output(), Network.upward(self.layers_))

    def _net(self) -> BeliefNet:
        check_is_fitted(self, "layers_")
        return BeliefNet(self.layers_[:-1], self.layers_[:-1], self.layers_[-1]).to(self._device())

    def _up_and_down(self) -> tuple[Mapping, Mapping]:
        net, top = self._net(), self.layers_[-1].to(self._device())
        return partial(up_through, [*net.recognition, top]), partial(down_through, [*net.generative, top])

    def _imputer(self) -> Mapping:
        bottom = self.layers_[0].to(self._device())
        return lambda inputs: bottom.down(bottom.up(inputs))

    def _starts(self, plans: list[LayerPlan]) -> list[Layer]:
        wanted = [(plan.n_hidden, plan.hidden_units) for plan in plans]
        present = [(layer.n_hidden, layer.hidden_units) for layer in self.layers_]
        if wanted != present:
            raise ValueError(f"Cannot go on from the fitted layers {present}: the settings now ask for {wanted}.")
        return self.layers_

    def _begin(self, X: Any, *data: Matrix | None) -> tuple[Matrix, Run, list[LayerPlan], list[Layer] | None]:
        is_warm = self.warm_start and hasattr(self, "layers_")
        matrix, earlier = self._read(X, reset=not is_warm), self.history_ if is_warm else []
        run = self._start_run(matrix, *data, *(layer.flatten().numpy() for layer in (self.layers_ if is_warm else [])))
        run.history += earlier
        if not is_warm:
            self._learn_encoding(matrix)
        plans = self._plans(matrix.shape[0])
        return matrix, run, plans, self._starts(plans) if is_warm else None

    def _pretrain(
        self, matrix: Matrix, run: Run, plans: list[LayerPlan], starts: list[Layer] | None, monitor: Monitor | None
    ) -> list[Layer]:
        rows = self.encoding_.rows(matrix, run.device)
        return pretrain(
            plans, rows, run, starts, self._observer(matrix, monitor), self.encoding_.gaps(matrix, run.device)
        )

    def _observer(self, matrix: Matrix, monitor: Monitor | None) -> Observer:
        """The first layer's error is recorded in the user's units, as `reconstruction_error` gives it."""
        is_scaled = self.encoding_.scaling.limits is not None
        probe = matrix[self.encoding_.rows(matrix, "cpu").probe_index()] if is_scaled else None

        def observe(layers: list[Layer]) -> dict[str, float]:
            self.layers_: list[Layer] = layers
            figures = {}
            if is_scaled and len(layers) == 1:
                figures["reconstruction_error"] = float(self._errors(probe, self._imputer()).mean())
            return figures | (monitor("pretrain", self) if monitor else {})

        return observe

    def _keep(self, layers: list[Layer], top_rows: Tensor, run: Run) -> None:
        self.layers_ = [layer.to("cpu", copy=True) for layer in layers]
        self.sketch_ = Sketch.of(top_rows, run.noise())

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over a chunk of any size, through every layer."""
        with self._fitting():
            return self._partial_fit(X)

    def _start_learner(self, chunk: Chunk, run: Run, is_start: bool, changed: set[str]) -> StreamingStack:
        plans = self._plans(chunk[0].shape[0])
        return StreamingStack(plans, run, None if is_start else self._starts(plans))

    def _learn_chunk(self, learner: StreamingStack, chunk: Chunk, run: Run, is_start: bool) -> list[Record]:
        rows = self.encoding_.rows(chunk[0], run.device)
        records, layers = learner.learn(rows), [fit.layer for fit in learner.fits]
        records[0] |= self._observer(chunk[0], None)(layers[:1])
        self.layers_ = [layer.to("cpu", copy=True) for layer in layers]
        if is_start or len(rows) >= 100:  # fewer say little about the spread of the rows
            self._keep(layers, up_through(layers[:-1], rows.probe()), run)
            self._learn_anomaly_scale(rows)
        return [{"layer": number} | figures for number, figures in enumerate(records, 1)]

    def layer_errors(self, X: Any, sampled: bool = False) -> np.ndarray:
        """Each layer's mean squared error on its own (scaled) input, through mean-field or sampled hidden states."""
        rows, noise = self._rows(X), Noise(0, self._device())
        layers = [layer.to(noise.device) for layer in self.layers_]

        def errors(visible: Tensor) -> Tensor:
            columns = []
            for layer in layers:
                means = layer.up(visible)
                hidden = layer.sample_hidden(visible, noise) if sampled else means
                columns.append(layer.down(hidden).sub_(visible).square_().sum(1))
                visible = means
            return torch.stack(columns, 1)

        return rows.collect(errors, "cpu").double().mean(0).numpy()

    def _sample(self, n_samples: int, n_steps: int, as_means: bool, random_state: Any, labels: Tensor | None) -> Any:
        check_scalar(n_samples, "n_samples", (int, np.integer), min_val=1)
        check_scalar(n_steps, "n_steps", (int, np.integer), min_val=1)
        net, noise = self._net(), Noise(self._seed(random_state), self._device())
        starts = Rows.of(self.sketch_.draw(n_samples, noise))
        samples = [
            net.sample(starts.take(chunk), None if labels is None else labels[chunk], n_steps, noise, as_means).cpu()
            for chunk in starts.chunks()
        ]
        return self._to_user(torch.cat(samples)[:, : self.encoding_.width], as_rows=not as_means)

    def _binary_net(self) -> BeliefNet:
        net = self._net()
        if not net.top.hidden_units.is_binary:
            raise ValueError(f"A likelihood needs hidden_units='bernoulli', not {net.top.hidden_units.name!r}.")
        return net

    def log_partition(
        self, X: Any = None, method: str = "auto", n_chains: int = 100, n_steps: int = 5000, random_state: Any = 0
    ) -> likelihood.Estimate:
        """log Z of the top RBM, with its standard error.

        Parameters
        ----------
        X : rows or None
            Held-out rows, from which "reverse_ais" starts its chains.
        method : {"auto", "exact", "ais", "reverse_ais"}
            "auto" is "exact" if a binary side has at most 20 units, else "ais". AIS errs towards a high likelihood
            and reverse AIS towards a low one. If they disagree, raise `n_steps`.
        """
        net, noise = self._binary_net(), Noise(self._seed(random_state), self._device())
        if method not in ("auto", "exact", "ais", "reverse_ais"):
            raise ValueError(f"method must be 'auto', 'exact', 'ais' or 'reverse_ais', not {method!r}.")
        if method == "exact" or (
            method == "auto" and likelihood.enumerable_units(net.top) <= _MOST_ENUMERATED_BY_DEFAULT
        ):
            return likelihood.exact_log_partition(net.top)
        check_scalar(n_chains, "n_chains", (int, np.integer), min_val=2)
        check_scalar(n_steps, "n_steps", (int, np.integer), min_val=1)
        base = net.top.visible_units.resting_input(self.sketch_.mean.to(noise.device).unsqueeze(0))
        if method != "reverse_ais":
            return likelihood.ais_log_partition(net.top, base, n_chains, n_steps, noise)
        if X is None or net.n_classes:
            raise ValueError("Reverse AIS needs rows X to start from, and a model without label units.")
        rows = self._rows(X)
        starts = net.sample_up(rows.take(np.resize(rows.probe_index(n_chains), n_chains)), noise)[-1]
        return likelihood.reverse_ais_log_partition(net.top, base, starts, n_steps, noise)

    def log_likelihood(self, X: Any, method: str = "auto", **options: Any) -> np.ndarray:
        """Each row's log probability in nats; for more than one layer, the variational lower bound on it.

        With Gaussian units it is a density in the user's units. `method` and `options` go to `log_partition`.
        """
        net, rows, noise = self._binary_net(), self._rows(X), Noise(0, self._device())
        bounds = rows.collect(lambda inputs: net.unnormalised_bound(inputs, 10, noise), "cpu").double().numpy()
        factors = self.encoding_.scaling.factor.tolist() if self.encoding_.visible_units.have_density else []
        return bounds - self.log_partition(X, method, **options).value + sum(math.log(f) for f in factors if f)
