"""What the RBM, the DBN and the DBM share: greedy training, and drawing from the result."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from deepbelief.columns.levels import LevelEncoding
from deepbelief.engine.loop import Run
from deepbelief.engine.rows import Matrix, Rows
from deepbelief.estimators.base import Monitor
from deepbelief.estimators.unrolled import FEWEST_ROWS, Unrolled, held_out_rows
from deepbelief.estimators.unsupervised import Mapping, Unsupervised
from deepbelief.kernels.noise import Noise
from deepbelief.models.belief_net import BeliefNet, Sketch
from deepbelief.models.layer import Layer, complete, down_through, round_trip_through, up_through
from deepbelief.models.network import Network
from deepbelief.models.predictor import Output, Predictor
from deepbelief.trainers.base import AUTO, COUNT_OR_ZERO, is_auto
from deepbelief.trainers.pretrain import LayerPlan, Observer, pretrain


class Start(NamedTuple):
    """Of a fit."""

    matrix: Matrix  # in proportion to the rows' weights
    origins: np.ndarray  # each row's number in X
    run: Run
    plans: list[LayerPlan]
    layers: list[Layer] | None  # of a warm start


@dataclass(eq=False, repr=False, kw_only=True)
class Generative(Unsupervised):
    """
    Parameters
    ----------
    warm_start : bool
        Make `fit` go on from the present weights and scaling, with whichever trainer is now set.
    unroll_steps : int or "auto"
        With mixed units, unroll the bottom RBM into a network, and fine-tune it for this many steps to predict
        hidden cells. It then fills cells, draws rows and judges anomalies. "auto" does so if `trainer` is "auto",
        but not in a DBM, or with labels or up-down.

    Attributes
    ----------
    layers_ : list of Layer
        The RBMs, from the bottom up.
    """

    warm_start: bool = False
    unroll_steps: int | str = "auto"

    _parameter_constraints = Unsupervised._parameter_constraints | {
        "warm_start": ["boolean"],
        "unroll_steps": [COUNT_OR_ZERO, AUTO],
    }

    @abstractmethod
    def _plans(self, n_rows: int) -> list[LayerPlan]: ...

    @property
    def _n_features_out(self) -> int:
        return self.layers_[-1].n_features

    def as_predictor(self) -> Predictor:
        return Predictor(Output(), Network.upward(self.layers_))

    def _net(self) -> BeliefNet:
        check_is_fitted(self, "layers_")
        return BeliefNet(self.layers_[:-1], self.layers_[:-1], self.layers_[-1]).to(self._device())

    def _up_and_down(self) -> tuple[Mapping, Mapping]:
        net, top = self._net(), self.layers_[-1].to(self._device())
        return partial(up_through, [*net.recognition, top]), partial(down_through, [*net.generative, top])

    def _round_trip(self) -> Mapping:
        net, top = self._net(), self.layers_[-1].to(self._device())
        return partial(round_trip_through, [*net.recognition, top], [*net.generative, top])

    def _clampable(self, inputs: Tensor, gaps: Tensor) -> tuple[Layer, Tensor, Tensor]:
        """The RBM in which known cells are clamped, with its visible states and their gaps."""
        return self.layers_[0].to(inputs.device), inputs, gaps

    def _completed(self, inputs: Tensor, gaps: Tensor, n_steps: int) -> Tensor:
        layer, visible, gaps = self._clampable(inputs, gaps)
        return complete(layer.round_trip, visible, gaps, n_steps)[:, : inputs.shape[1]]

    def _likeliest(self, block: np.ndarray, n_steps: int) -> np.ndarray:
        if unrolled := self.unrolled_:
            return unrolled.likeliest(self._levels, self.relations_, block, self._device())
        return super()._likeliest(block, n_steps)

    def _drawn(self, block: np.ndarray, n_steps: int, noise: Noise) -> np.ndarray:
        return (
            self.unrolled_.drawn(self._levels, block, noise)
            if self.unrolled_
            else super()._drawn(block, n_steps, noise)
        )

    def _drawn_states(self, inputs: Tensor, gaps: Tensor, n_steps: int, noise: Noise) -> Tensor:
        layer, visible, gaps = self._clampable(inputs, gaps)
        layer = replace(layer, visible_units=layer.visible_units.drawn_as(self.encoding_.drawable_units))
        return complete(partial(layer.gibbs, noise=noise), visible, gaps, n_steps)[:, : inputs.shape[1]]

    def _starts(self, plans: list[LayerPlan]) -> list[Layer]:
        wanted = [(plan.n_hidden, plan.hidden_units) for plan in plans]
        present = [(len(layer.hidden_bias), layer.hidden_units) for layer in self.layers_]
        if wanted != present or [plan.wiring for plan in plans] != [layer.wiring for layer in self.layers_]:
            raise ValueError(f"Cannot go on from the fitted layers {present}: the settings now ask for {wanted}.")
        return self.layers_

    def _begin(self, X: Any, sample_weight: Any, *data: Matrix | None) -> Start:
        is_warm = self.warm_start and hasattr(self, "layers_")
        matrix, origins = self._weighted(self._read(X, reset=not is_warm), sample_weight)
        earlier, self.unrolled_ = self.history_ if is_warm else [], None
        run = self._start_run(matrix, *data, *(layer.flatten().numpy() for layer in (self.layers_ if is_warm else [])))
        run.history += earlier
        if not is_warm:
            self._learn_encoding(matrix)
        plans = self._plans(matrix.shape[0])
        return Start(matrix, origins, run, plans, self._starts(plans) if is_warm else None)

    def _finish(self, start: Start, by_default: bool = True) -> None:
        """After the layers are trained."""
        steps, is_held_out = None if isinstance(self.unroll_steps, str) else self.unroll_steps, None
        is_wanted = (by_default and is_auto(self.trainer)) if steps is None else steps > 0
        if is_wanted and isinstance(self.encoding_, LevelEncoding) and len(np.unique(start.origins)) >= FEWEST_ROWS:
            is_held_out, bottom = held_out_rows(start.origins, start.run), self.layers_[0].to(start.run.device)
            self.unrolled_ = Unrolled.of(bottom, self.encoding_, start.matrix, is_held_out, steps, start.run)
        elif steps:
            raise ValueError(f"unroll_steps needs visible_units='mixed', and at least {FEWEST_ROWS} rows.")
        self._learn_anomaly_scale(start.matrix, is_held_out)

    def _pretrain(self, start: Start, plans: list[LayerPlan], monitor: Monitor | None) -> list[Layer]:
        rows, gaps = (part(start.matrix, start.run.device) for part in (self.encoding_.rows, self.encoding_.gaps))
        assert rows is not None
        return pretrain(plans, rows, start.run, start.layers, self._observer(start.matrix, monitor), gaps)

    def _observer(self, matrix: Matrix, monitor: Monitor | None) -> Observer:
        """The first layer's error is recorded in the user's units, as `reconstruction_error` gives it."""
        is_scaled = self.encoding_.scaling.limits is not None
        probe = matrix[self.encoding_.rows(matrix, "cpu").probe_index()] if is_scaled else None

        def observe(layers: list[Layer]) -> dict[str, float]:
            self.layers_: list[Layer] = layers
            figures = {}
            if is_scaled and len(layers) == 1:
                figures["reconstruction_error"] = float(
                    self._errors(probe, layers[0].to(self._device()).round_trip).mean()
                )
            return figures | (monitor("pretrain", self) if monitor else {})

        return observe

    def _keep(self, layers: list[Layer], top_rows: Tensor, run: Run) -> None:
        self.layers_ = [layer.to("cpu", copy=True) for layer in layers]
        self.sketch_ = Sketch.of(top_rows, run.noise())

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
                visible = means if layer.wiring.is_dense else layer.features(visible)
            return torch.stack(columns, 1)

        return rows.collect(errors, "cpu").double().mean(0).numpy()

    def sample(
        self,
        n_samples: int = 1,
        n_steps: int = 300,
        as_means: bool = False,
        random_state: Any = None,
        *,
        given: dict[Any, Any] | None = None,
    ) -> Any:
        """Rows drawn from the model: cell by cell if it was unrolled, and else one from each Gibbs chain.

        `as_means` leaves out the last Gibbs step's noise. `given` holds known columns, by name or position, each with
        one value or one for each sample.
        """
        return self._sample(n_samples, n_steps, as_means, random_state, given)

    def _sample(
        self,
        n_samples: int,
        n_steps: int,
        as_means: bool,
        random_state: Any,
        given: dict[Any, Any] | None,
        labels: Tensor | None = None,
    ) -> Any:
        check_scalar(n_samples, "n_samples", (int, np.integer), min_val=1)
        check_scalar(n_steps, "n_steps", (int, np.integer), min_val=1)
        check_is_fitted(self, "layers_")
        noise = Noise(self._seed(random_state), self._device())
        if given and (as_means or labels is not None):
            raise ValueError("given goes with neither as_means nor y.")
        if given or (self.unrolled_ and labels is None and not as_means):
            return self._to_user(self._filled(self._given_values(given or {}, n_samples), n_steps, noise), True)
        return self._gibbs_samples(n_samples, n_steps, as_means, labels, noise)

    def _gibbs_samples(self, n_samples: int, n_steps: int, as_means: bool, labels: Tensor | None, noise: Noise) -> Any:
        encoding = self.encoding_
        net, starts = self._net().drawn_as(encoding.drawable_units), Rows.of(self.sketch_.draw(n_samples, noise))
        samples = [
            net.sample(starts.take(chunk), None if labels is None else labels[chunk], n_steps, noise, as_means).cpu()
            for chunk in starts.chunks()
        ]
        states = torch.cat(samples)[:, : encoding.width]
        return self._to_user(
            encoding.decode(states) if as_means else encoding.drawn(states, noise.numpy()), not as_means
        )
