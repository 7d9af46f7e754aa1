"""The likelihood of a generative model."""

import math
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_scalar
from torch import Tensor

from deepbelief.engine.rows import dense_block
from deepbelief.estimators.generative import Generative
from deepbelief.kernels.noise import Noise
from deepbelief.models import likelihood
from deepbelief.models.belief_net import BeliefNet
from deepbelief.models.layer import complete

_MOST_ENUMERATED_BY_DEFAULT = 20


class Likelihoods(Generative):
    def _top_states(self, inputs: Tensor, noise: Noise) -> Tensor:
        """The visible states of the top RBM, for these rows."""
        return self._net().sample_up(inputs, noise)[-1]

    def _bound(self, inputs: Tensor, noise: Noise) -> Tensor:
        """On each row's log probability, plus log Z."""
        return self._net().unnormalised_bound(inputs, 10, noise)

    def _binary_net(self) -> BeliefNet:
        net = self._net()
        if not self.layers_[0].wiring.is_dense:
            raise ValueError("A likelihood needs dense layers. Flatten the rows before fitting.")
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
