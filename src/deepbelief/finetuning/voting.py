"""Judging networks on the rows that they did not train on, and choosing their vote."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepbelief.finetuning.examples import Examples
from deepbelief.finetuning.recipe import Setting
from deepbelief.kernels.products import working_dtype
from deepbelief.models.losses import Loss
from deepbelief.models.network import Network

_BALLOTS = 12  # more places in the vote did no better on validation rows


@dataclass(frozen=True, eq=False)
class Candidate:
    """One setting at one moment of its training."""

    networks: Network  # one for each fold
    setting: Setting
    opinions: Tensor  # of each held-out row; see `Loss.opinion`
    loss: float


class Judge:
    """Holds each fold's held-out rows. Figures about rows run through the folds in order."""

    def __init__(self, held_out: list[Examples], loss: Loss) -> None:
        self.held_out, self.loss = held_out, loss
        weights = torch.cat([fold.weights.collect(device="cpu")[:, 0] for fold in held_out])
        self.weights = weights / weights.sum()

    def outputs(self, stack: Network, may_round: bool = False, as_opinions: bool = False) -> Tensor:
        """Rows x settings x outputs, each from the network of the fold that held the row out."""
        parts = []
        for number, fold in enumerate(self.held_out):
            network = stack.take(slice(number, None, len(self.held_out)))
            multiplies = network.multiplies[0] * len(fold.inputs)
            dtype = working_dtype(network.biases[0].device, multiplies) if may_round else torch.float32
            network = network.in_dtype(dtype)
            for chunk in fold.inputs.chunks():
                outputs = network(fold.inputs.take(chunk).to(dtype)).float()
                outputs = self.loss.opinion(outputs, fold.targets.take(chunk)) if as_opinions else outputs
                parts.append(outputs.transpose(0, 1).cpu())
        return torch.cat(parts)

    def losses(self, opinions: Tensor) -> Tensor:
        """The mean loss of each of several sets of opinions. One from a network that diverged is infinite."""
        return (self.loss.misfit(opinions) @ self.weights).nan_to_num(torch.inf, torch.inf)

    def candidates(self, stack: Network, settings: tuple[Setting, ...]) -> list[Candidate]:
        opinions, n_folds = self.outputs(stack, True, True).transpose(0, 1).contiguous(), len(self.held_out)
        return [
            Candidate(stack.take(list(range(place * n_folds, (place + 1) * n_folds))), setting, opinions[place], loss)
            for place, (setting, loss) in enumerate(zip(settings, self.losses(opinions).tolist(), strict=True))
        ]

    def is_clearly_better(self, rival: Candidate, favourite: Candidate) -> bool:
        """By two standard errors. Each is taken at its best confidence, which grows late under strong regularisers."""
        targets = torch.cat([fold.targets.collect(device="cpu") for fold in self.held_out])

        def row_losses(candidate: Candidate) -> Tensor:
            outputs = self.outputs(candidate.networks, may_round=True)[:, 0]
            losses = torch.stack([self.loss.per_row(outputs * 2 ** (n / 4), targets) for n in range(-4, 7)])
            return losses[(losses @ self.weights).argmin()]

        if math.isinf(favourite.loss):
            return True
        gains = row_losses(favourite) - row_losses(rival)
        mean = gains @ self.weights
        return bool(mean > 2 * torch.linalg.vector_norm((gains - mean) * self.weights))

    def vote(self, pool: list[Candidate], most_voters: int) -> dict[Candidate, float]:
        """Greedy selection with replacement (Caruana et al. 2004). The largest share comes first."""
        opinions, counts = torch.stack([candidate.opinions for candidate in pool]), np.zeros(len(pool))
        total = torch.zeros_like(opinions[0])
        for size in range(1, _BALLOTS + 1):
            losses = self.losses((total + opinions).div_(size)).numpy()
            chosen = np.where((counts > 0) | (np.count_nonzero(counts) < most_voters), losses, np.inf).argmin()
            counts[chosen] += 1
            total += opinions[chosen]
        return {pool[place]: counts[place] / _BALLOTS for place in np.argsort(-counts, kind="stable") if counts[place]}

    def temperature(self, probabilities: Tensor, classes: Tensor) -> float:
        """The divisor of the log probabilities that fits best, drawn towards 1 by as much as it is in doubt."""
        logs, trials = (
            probabilities.float().clamp(min=1e-30).log().T.contiguous(),
            torch.linspace(-1, 1, 41, dtype=torch.float32),
        )
        own = logs.gather(0, classes[None])[0]
        losses = torch.stack([((logs / trial).logsumexp(0) - own / trial) @ self.weights for trial in trials.exp()])
        # The loss of all rows, plus a normal prior of spread 0.2 on the log.
        return float(trials[(losses * len(own) + trials.square() / 0.08).argmin()].exp())
