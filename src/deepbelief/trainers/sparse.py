"""An RBM for a mostly empty table, in which each row has only its known cells as units (Salakhutdinov et al. 2007).

It learns to predict some of a row's cells from the others, which did better on held-out ratings than CD.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from deepbelief.engine.loop import Budget, Clock, Learner, Run, epochs_for
from deepbelief.engine.rows import Cells, Rows
from deepbelief.models.layer import Layer
from deepbelief.models.units import GAUSSIAN
from deepbelief.optimizers.descent import AdamW

_HIDDEN_SHARE, _HELD_OUT_SHARE = 0.3, 0.1
_STEPS = 20  # for each penalty, which starts from the last one's weights
_MOST_PENALTIES = 10
_CELLS_IN_A_BATCH = 2**17


def _sums(table: Tensor, members: Tensor, groups: Tensor, weights: Tensor, n_groups: int) -> Tensor:
    """For each group, the weighted sum of its members' rows of the table. `groups` is in order."""
    starts = torch.searchsorted(groups, torch.arange(n_groups, device=groups.device))
    return embedding_bag(members, table, starts, mode="sum", per_sample_weights=weights)


def _dots(left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor) -> Tensor:
    """In pieces that stay in the processor's cache."""
    pieces = zip(left_rows.split(512), right_rows.split(512), strict=True)
    return torch.cat([left.index_select(0, one).mul_(right.index_select(0, other)).sum(1) for one, other in pieces])


class KnownCellLearner(Learner):
    """A batch is row numbers. Hidden states are taken about a half, so the layer needs no biases of its own."""

    unsaved = ("cells", "held_out", "starts")

    def __init__(
        self, weights: Tensor, cells: list[Tensor], held_out: list[Tensor], n_rows: int, penalty: float, run: Run
    ) -> None:
        self.weights, self.cells, self.held_out, self.penalty = weights.clone(), cells, held_out, penalty
        self.starts = torch.searchsorted(cells[0], torch.arange(n_rows + 1, device=weights.device))
        self.optimizer, self.noise = AdamW([self.weights]), run.noise()

    def _codes(self, rows: Tensor, columns: Tensor, values: Tensor, n_rows: int) -> Tensor:
        return _sums(self.weights, columns, rows, values, n_rows).sigmoid_().sub_(0.5)

    def gradient(self, rows: Tensor, columns: Tensor, values: Tensor, is_hidden: Tensor, n_rows: int) -> Tensor:
        """Of half the squared error on the hidden cells, scaled up to all cells."""
        shown, hidden = ([part[mask] for part in (rows, columns, values)] for mask in (~is_hidden, is_hidden))
        shown[2] = shown[2] / (1 - _HIDDEN_SHARE)
        codes = self._codes(shown[0], shown[1], shown[2], n_rows)
        errors = _dots(codes, hidden[0], self.weights, hidden[1]).sub_(hidden[2]).div_(_HIDDEN_SHARE)
        credits = _sums(self.weights, hidden[1], hidden[0], errors, n_rows).mul_(0.25 - codes.square())
        places, order = torch.cat([hidden[1], shown[1]]).sort(stable=True)
        members, sizes = torch.cat([hidden[0], shown[0] + n_rows])[order], torch.cat([errors, shown[2]])[order]
        return _sums(torch.cat([codes, credits]), members, places, sizes, len(self.weights))

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        numbers = batch[0][:, 0]
        counts = self.starts[numbers + 1] - self.starts[numbers]
        rows = torch.repeat_interleave(counts)
        index = (self.starts[numbers] - counts.cumsum(0) + counts)[rows] + torch.arange(len(rows), device=rows.device)
        is_hidden = self.noise.uniform(rows.shape) < _HIDDEN_SHARE
        gradient = self.gradient(rows, self.cells[1][index], self.cells[2][index], is_hidden, len(numbers))
        gradient.add_(self.weights, alpha=self.penalty * len(numbers) / (len(self.starts) - 1))
        rate = 0.1 / math.sqrt(self.weights.shape[1]) * min(2 * (1 - (clock.progress or 0.0)), 1)
        self.optimizer.step([gradient], rate, 0.7, clock.share)

    def error(self) -> float:
        rows, columns, values = self.held_out
        codes = self._codes(self.cells[0], self.cells[1], self.cells[2], len(self.starts) - 1)
        return float(_dots(codes, rows, self.weights, columns).sub_(values).square_().mean())

    def end_epoch(self) -> dict[str, float]:
        return {"loss": self.error()}


def train_on_known_cells(known: Cells, shape: tuple[int, int], n_hidden: int, epochs: int | None, run: Run) -> Layer:
    """The penalty halves until the error on held-out cells rises. Then the best weights go on with all cells."""
    (n_rows, width), n_cells, noise = shape, len(known.values), run.noise()
    cells = [
        torch.from_numpy(part).to(run.device) for part in (known.rows, known.columns, known.values.astype(np.float32))
    ]
    is_held_out = noise.uniform((n_cells,)).argsort() < math.ceil(_HELD_OUT_SHARE * n_cells)
    train, held_out = ([part[mask] for part in cells] for mask in (~is_held_out, is_held_out))
    # Each step passes over all weights, so a batch has at least as many cells as there are columns.
    batch_size = math.ceil(n_rows / math.ceil(n_cells / max(_CELLS_IN_A_BATCH, 4 * width)))
    budget = Budget(epochs_for(_STEPS, n_rows, batch_size) if epochs is None else epochs)
    numbers = [Rows.of(torch.arange(n_rows, device=run.device).unsqueeze(1))]

    def trained(weights: Tensor, own: list[Tensor], penalty: float, stage: dict[str, int]) -> KnownCellLearner:
        learner = KnownCellLearner(weights, own, held_out, n_rows, penalty, run)
        run.train(learner, numbers, budget, batch_size, {"stage": "pretrain", "layer": 1} | stage)
        return learner

    # The first penalty is about the largest eigenvalue that noise alone would give.
    penalty = (math.sqrt(n_cells / n_rows) + math.sqrt(n_cells / width)) ** 2 * float(known.values.var())
    best = trained(noise.normal((width, n_hidden)).mul_(0.1 / math.sqrt(n_hidden)), train, penalty, {"round": 1})
    for number in range(2, _MOST_PENALTIES + 1):
        rival = trained(best.weights, train, best.penalty / 2, {"round": number})
        if rival.error() >= best.error():
            break
        best = rival
    weights = trained(best.weights, cells, best.penalty, {}).weights
    return Layer(weights, weights.sum(1).div_(-2), weights.new_zeros(n_hidden), GAUSSIAN)
