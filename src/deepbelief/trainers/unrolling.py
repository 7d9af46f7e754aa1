"""Fine-tuning an unrolled RBM to predict hidden cells from the rest of their row."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from deepbelief.engine.loop import Budget, Clock, Learner, Run
from deepbelief.engine.rows import Rows
from deepbelief.kernels.noise import Noise
from deepbelief.models.completion import Completion
from deepbelief.optimizers.descent import AdamW, one_cycle

# Chosen on some of the benchmarks' tables, with other rows and hidden cells.
_BATCH, _RATE, _FEW_UNITS, _DECAY_AT_2000_ROWS = 128, 0.012, 10, 0.15
_CHECKS, _PATIENCE = 20, 5  # on the held-out rows


class Unrolling(Learner):
    """Keeps the last averaged weights that are within a standard error of the best on the held-out rows."""

    unsaved = ("held_out",)

    def __init__(self, start: Completion, held_out: Sequence[Tensor], n_rows: int, run: Run) -> None:
        self.model, self.average, self.best = (start.to(run.device, copy=True) for _ in range(3))
        network, self.ranks, self.noise = self.model.network, run.ranks, run.noise(per_rank=True)
        self.optimizers = [
            AdamW(network.weights, _DECAY_AT_2000_ROWS * math.sqrt(2000 / n_rows)),
            AdamW(network.biases),
        ]
        rows, gaps = (part.repeat(math.ceil(1000 / len(part)), 1) for part in held_out)
        self.held_out = rows, gaps, _hide(gaps, run.noise())
        self.rate = _RATE * min(_FEW_UNITS / gaps.shape[1], 1)  # a wide table overfits at a narrow one's rate
        self.n_weights, self.steps = network.weights[0].numel(), 0
        self.best_losses, self.stale_checks = rows.new_full((len(held_out[0]),), 1e6), 0

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        (rows, gaps), model = map(self.ranks.part, batch), self.model
        hidden = _hide(gaps, self.noise)
        inputs, rounds = model.forward(rows, hidden)
        gradient = model.units.mean_(inputs).sub_(rows).mul_(model.units.by_input((hidden - gaps).div_(len(rows))))
        gradients = self.ranks.average_(model.gradients(rounds, hidden, gradient))
        for optimizer, own in zip(self.optimizers, (gradients[:2], gradients[2:]), strict=True):
            optimizer.step(own, self.rate * one_cycle(clock.progress or 0.0, 0.03), share=clock.share)
        self.steps += 1
        if self.steps % 4 == 1:  # over about the last twentieth of the steps
            for mean, parameter in zip(self.average.network.parameters, model.network.parameters, strict=True):
                mean.lerp_(parameter, min(80 / self.steps, 1.0))

    def end_epoch(self) -> dict[str, float]:
        rows, gaps, hidden = self.held_out
        surprise = self.average.surprise(rows, self.average.forward(rows, hidden)[0])
        losses = (surprise * (hidden - gaps)).sum(1).view(-1, len(self.best_losses)).mean(0)
        excess = losses - self.best_losses
        self.stale_checks += 1
        if excess.mean() <= excess.std(correction=0) / math.sqrt(len(excess)):
            self.best.network.assign(self.average.network.parameters)
            self.stale_checks = 0
        if excess.mean() < 0:
            self.best_losses = losses
        self.is_done = self.stale_checks >= _PATIENCE
        return {"gain": -float(losses.mean())}


def _hide(gaps: Tensor, noise: Noise) -> Tensor:
    """The gaps and more. Filling meets rows with few, and a sample starts with all, so each row has its own rate."""
    rates = noise.uniform((len(gaps), 1)).square_().mul_(0.95).add_(0.05)
    return noise.uniform(gaps.shape).lt_(rates).maximum(gaps)


def unroll(
    start: Completion, sources: Sequence[Rows], is_held_out: np.ndarray, steps: int | None, run: Run
) -> Completion:
    """`sources` are the rows and their gaps. None takes more steps for more rows, beyond 4,000 by their root."""
    train, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    steps = steps or round(min(max(0.75 * len(train), 600), 48 * math.sqrt(max(len(train), 4000)), 20_000))
    learner = Unrolling(start, [source.take(held_out) for source in sources], len(train), run)
    # An epoch is the rows between two checks, unless the table has more.
    rows = np.tile(train, max(round(steps / _CHECKS * _BATCH / len(train)), 1))
    run.train(
        learner, [source.subset(rows) for source in sources], Budget(evaluations=steps), _BATCH, {"stage": "unroll"}
    )
    return learner.best.to("cpu")
