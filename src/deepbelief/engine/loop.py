"""The one epoch loop. It owns batching, budgets, progress, history, divergence checks and checkpoints."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from deepbelief.engine.checkpoint import Checkpoints
from deepbelief.engine.progress import ProgressBar
from deepbelief.engine.ranks import Ranks
from deepbelief.engine.rows import Rows
from deepbelief.kernels.noise import Noise
from deepbelief.kernels.private import without_autograd
from deepbelief.kernels.state import Stateful, restore, snapshot
from deepbelief.kernels.threads import threads_for

Record = dict[str, Any]
_CHECKPOINT_TIME_SHARE = 0.05


class DivergenceError(FloatingPointError):
    """Training produced NaN or infinite values, ended far worse than it began, or collapsed to a constant."""


@dataclass
class Clock:
    """Where a stage stands. An open-ended stream of chunks has no `progress` and is past every start-up epoch."""

    epoch: float = math.inf
    progress: float | None = None  # the share of the budget spent
    share: float = 1.0  # this batch's rows over a full batch's


class Learner(ABC, Stateful):
    """One running algorithm."""

    evaluations_per_step = 1  # an evaluation is one network run on one batch
    n_weights: float = math.inf  # that a step multiplies each row by, if that is its main work
    is_resumable = True  # False if part of the state is out of a snapshot's reach
    uses_autograd = True  # a small step is a sixth faster if it says that it does not
    is_done = False  # set to stop before the budget is spent

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        learner = super().__new__(cls)  # these two change in training, so a snapshot must find them from the start
        learner.evaluations_per_step, learner.is_done = cls.evaluations_per_step, cls.is_done
        return learner

    @abstractmethod
    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        """Learn from one batch, which holds a tensor for each source of rows and must not be overwritten."""

    def check_result(self, where: str) -> None:
        """Raise `DivergenceError` if the stage has done harm."""

    @abstractmethod
    def end_epoch(self) -> dict[str, float]:
        """Bring the result up to date, and return the figures to record, the main one first."""


@dataclass(frozen=True)
class Budget:
    """A stage ends at the first limit that it reaches."""

    epochs: int | None = None
    evaluations: int | None = None
    seconds: float | None = None

    def spent(self, epochs: float, evaluations: int, seconds: float) -> float:
        if self.epochs == 0:
            return 1.0
        never = math.inf
        return max(
            epochs / (self.epochs or never),
            evaluations / (self.evaluations or never),
            seconds / (self.seconds or never),
        )


@dataclass
class _Position:
    epoch: int = 0
    evaluations: int = 0
    seconds: float = 0.0
    is_finished: bool = False
    records: list[Record] = field(default_factory=list)


class Run(Stateful):
    """One fit: a series of stages that share a seed, a device and a history.

    Everything random derives from the seed and the number of draws before it. So a resumed fit runs the same code
    from the top, and each stage that has a checkpoint jumps to it.
    """

    unsaved = ("checkpoints", "history")

    def __init__(
        self,
        seed: int,
        device: torch.device | str = "cpu",
        verbose: bool = False,
        checkpoints: Checkpoints | None = None,
        ranks: Ranks | None = None,
    ) -> None:
        self.device, self.verbose, self.checkpoints = torch.device(device), verbose, checkpoints
        self.ranks = ranks or Ranks()
        self.history: list[Record] = []
        self._seeds = np.random.default_rng(seed)
        self._n_stages = 0

    def seed(self) -> int:
        return int(self._seeds.integers(1, 2**31 - 2**16))

    def noise(self, per_rank: bool = False) -> Noise:
        """A new stream: the same on every rank, unless `per_rank`."""
        return Noise(self.seed() + per_rank * self.ranks.rank, self.device)

    def train(
        self,
        learner: Learner,
        sources: Sequence[Rows],
        budget: Budget,
        batch_size: int,
        label: Record,
        observe: Callable[[dict[str, float]], dict[str, float]] | None = None,
    ) -> None:
        """Run one stage. `label` names it in the history, and `observe` adds to each epoch's figures, untimed."""
        if budget.seconds is not None and self.ranks.size > 1:
            raise ValueError("A budget in seconds would end at another step on each rank; use epochs or evaluations.")
        self._n_stages += 1
        seed, n_rows, position = self.seed(), len(sources[0]), self._resume(learner)
        batch_size = min(batch_size, n_rows)
        title = " ".join(str(value) if key == "stage" else f"{key} {value}" for key, value in label.items())
        next_checkpoint = 0.0
        with ProgressBar(title, self.verbose and self.ranks.rank == 0 and budget.epochs != 0) as bar:
            while not position.is_finished and budget.spent(position.epoch, position.evaluations, position.seconds) < 1:
                order = np.random.default_rng([seed, position.epoch]).permutation(n_rows)
                with (
                    threads_for(batch_size * learner.n_weights),
                    (nullcontext if learner.uses_autograd else without_autograd)(),
                ):
                    _run_epoch(learner, sources, order, batch_size, budget, position, bar)
                figures = learner.end_epoch()
                check_finite(figures, f"{title}, epoch {position.epoch}")
                figures |= observe(figures) if observe else {}
                counts = {"epoch": position.epoch, "seconds": position.seconds, "evaluations": position.evaluations}
                position.records.append(label | counts | figures)
                bar.note(position.epoch, figures)
                position.is_finished |= learner.is_done
                next_checkpoint = self._checkpoint(learner, position, next_checkpoint)
            bar.advance_to(1.0)
        learner.check_result(title)
        self.history += position.records

    def _resume(self, learner: Learner) -> _Position:
        saved = self.checkpoints.read(self._n_stages) if self.checkpoints else None
        if saved is None:
            return _Position()
        restore(learner, saved[0])
        return _Position(**saved[1])

    def _checkpoint(self, learner: Learner, position: _Position, due: float) -> float:
        """Write a checkpoint if the leader's clock says so, and return when the next is worth its cost."""
        start = time.perf_counter()
        if self.checkpoints is None:
            return due
        if not (position.is_finished or (learner.is_resumable and self.ranks.on_leader(lambda: start >= due))):
            return due
        self.checkpoints.write(self._n_stages, snapshot(learner), asdict(position))
        return start + (time.perf_counter() - start) / _CHECKPOINT_TIME_SHARE


def _run_epoch(
    learner: Learner,
    sources: Sequence[Rows],
    order: np.ndarray,
    batch_size: int,
    budget: Budget,
    position: _Position,
    bar: ProgressBar,
) -> None:
    start, rows_done, clock = time.perf_counter() - position.seconds, 0, Clock(position.epoch)
    spent = budget.spent(position.epoch, position.evaluations, position.seconds)
    for batch in batches(sources, order, batch_size):
        size = batch[0].shape[0]
        clock.progress, clock.share = spent, size / batch_size
        learner.step(batch, clock)
        rows_done += size
        position.evaluations += int(learner.evaluations_per_step)
        position.seconds = time.perf_counter() - start
        spent = budget.spent(position.epoch + rows_done / len(order), position.evaluations, position.seconds)
        bar.advance_to(spent)
        if spent >= 1:
            position.is_finished = True
            break
    position.epoch += 1


def batches(sources: Sequence[Rows], order: np.ndarray, batch_size: int) -> Iterator[tuple[Tensor, ...]]:
    """Rows are made, and moved to the device, many batches at a time."""
    batch_size = int(batch_size)  # PyTorch's split takes no NumPy integer
    chunk_rows = max(sources[0].chunk_rows // batch_size, 1) * batch_size
    for start in range(0, len(order), chunk_rows):
        chunk = order[start : start + chunk_rows]
        yield from zip(*(source.take(chunk).split(batch_size) for source in sources), strict=True)


def stream(learner: Learner, sources: Sequence[Rows], batch_size: int, seed: int) -> dict[str, float]:
    """One pass over a chunk of an open-ended stream. A short batch counts for its share of a full one."""
    for batch in batches(sources, np.random.default_rng(seed).permutation(len(sources[0])), batch_size):
        learner.step(batch, Clock(share=len(batch[0]) / batch_size))
    figures = learner.end_epoch()
    check_finite(figures, "partial_fit")
    return figures


def check_finite(figures: dict[str, float], where: str) -> None:
    for name, value in figures.items():
        if not math.isfinite(value):
            raise DivergenceError(
                f"Training diverged in {where}: the {name.replace('_', ' ')} is out of bounds. "
                "Lower the learning rate or step size."
            )


def check_not_worse(before: float, after: float, where: str) -> None:
    """`before` is the error at the start, or a constant's if that is larger. No sound run doubles it."""
    if not after <= 2 * before:
        raise DivergenceError(
            f"Training diverged in {where}: the error ended at {after / before:.3g} times that at the start. "
            "Lower the learning rate or step size."
        )


def epochs_for(steps: float, n_rows: int, batch_size: int) -> int:
    """The passes that make about this many steps."""
    return max(1, round(steps / math.ceil(n_rows / batch_size)))
