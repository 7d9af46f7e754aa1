"""What the RBM, the DBN and the DBM share: greedy training, samples and likelihoods."""

import math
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
from deepbelief.engine.rows import Matrix, Rows, dense_block
from deepbelief.estimators.base import Monitor
from deepbelief.estimators.unrolled import FEWEST_ROWS, Unrolled, held_out_rows
from deepbelief.estimators.unsupervised import Mapping, Unsupervised
from deepbelief.kernels.noise import Noise
from deepbelief.models import likelihood
from deepbelief.models.belief_net import BeliefNet, Sketch
from deepbelief.models.layer import Layer, complete, down_through, up_through
from deepbelief.models.network import Network
from deepbelief.models.predictor import Output, Predictor
from deepbelief.trainers.base import AUTO, COUNT_OR_ZERO
from deepbelief.trainers.pretrain import LayerPlan, Observer, pretrain

_MOST_ENUMERATED_BY_DEFAULT = 20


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
        return self.layers_[-1].n_hidden

    def as_predictor(self) -> Predictor:
        return Predictor(Output(), Network.upward(self.layers_))

    def _net(self) -> BeliefNet:
        check_is_fitted(self, "layers_")
        return BeliefNet(self.layers_[:-1], self.layers_[:-1], self.layers_[-1]).to(self._device())

    def _up_and_down(self) -> tuple[Mapping, Mapping]:
        net, top = self._net(), self.layers_[-1].to(self._device())
        return partial(up_through, [*net.recognition, top]), partial(down_through, [*net.generative, top])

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

    def _drawn_states(self, inputs: Tensor, gaps: Tensor, n_steps: int, noise: Noise) -> Tensor:
        units = self.encoding_.drawable_units
        if unrolled := self.unrolled_:
            return unrolled.completion.to(noise.device).draw(inputs, units.by_unit(gaps.float()).sign_(), units, noise)
        layer, visible, gaps = self._clampable(inputs, gaps)
        layer = replace(layer, visible_units=layer.visible_units.drawn_as(units))
        return complete(partial(layer.gibbs, noise=noise), visible, gaps, n_steps)[:, : inputs.shape[1]]

    def _starts(self, plans: list[LayerPlan]) -> list[Layer]:
        wanted = [(plan.n_hidden, plan.hidden_units) for plan in plans]
        present = [(layer.n_hidden, layer.hidden_units) for layer in self.layers_]
        if wanted != present:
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
        is_wanted = (
            by_default and isinstance(self.trainer, str) and self.trainer == "auto" if steps is None else steps > 0
        )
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
                visible = means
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

    def _top_states(self, inputs: Tensor, noise: Noise) -> Tensor:
        """The visible states of the top RBM, for these rows."""
        return self._net().sample_up(inputs, noise)[-1]

    def _bound(self, inputs: Tensor, noise: Noise) -> Tensor:
        """On each row's log probability, plus log Z."""
        return self._net().unnormalised_bound(inputs, 10, noise)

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
        starts = self._top_states(rows.take(np.resize(rows.probe_index(n_chains), n_chains)), noise)
        return likelihood.reverse_ais_log_partition(net.top, base, starts, n_steps, noise)

    def log_likelihood(self, X: Any, method: str = "auto", **options: Any) -> np.ndarray:
        """Each row's log probability in nats; for more than one layer, the variational lower bound on it.

        Over numbers it is a density in the user's units; with mixed units, a whole number has a probability. For a
        row with missing cells it is a lower bound on that of the known ones. `method` and `options` go to
        `log_partition`.
        """
        self._binary_net()
        matrix, noise = self._read(X), Noise(0, self._device())
        chunks = self.encoding_.rows(matrix, "cpu").chunks()
        bounds = np.concatenate([self._known_bound(dense_block(matrix, chunk), noise) for chunk in chunks])
        return bounds - self.log_partition(X, method, **options).value

    def _known_bound(self, block: np.ndarray, noise: Noise) -> np.ndarray:
        """Missing cells are summed out by importance sampling, from their distribution at the mean-field solution."""
        encoding, inputs = self.encoding_, self.encoding_.states(block).to(noise.device)
        gaps, n_draws = encoding.missing(block).to(noise.device), 20
        if not gaps.any():
            return self._bound(inputs, noise).cpu().double().numpy() + encoding.log_base(block).sum(1)
        (layer, visible, is_free), units = self._clampable(inputs, gaps), encoding.visible_units
        proposal = layer.visible_input(layer.up(complete(layer.round_trip, visible, is_free, 10)))[:, : encoding.width]
        is_gap, weights = units.by_unit(gaps.float()).sign_(), []
        for _ in range(n_draws):
            states = torch.where(gaps, units.draw_(proposal.clone(), layer.visible_std, noise), inputs)
            chances = units.log_probabilities(states, proposal, layer.visible_std)
            weights.append(self._bound(states, noise) - (chances * is_gap).sum(1))
        total = torch.stack(weights).logsumexp(0) - math.log(n_draws)
        return total.cpu().double().numpy() + encoding.log_base(block).sum(1)
