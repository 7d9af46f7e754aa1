"""Greedy layer-wise pre-training."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from deepbelief.engine.loop import Budget, Run, stream
from deepbelief.engine.rows import Index, Rows
from deepbelief.kernels.state import Fixed, Stateful
from deepbelief.models.layer import Layer, complete, rows_within
from deepbelief.models.units import Units, VisibleUnits
from deepbelief.models.wiring import DENSE, Wiring
from deepbelief.trainers.base import Task, Trainer

Observer = Callable[[list[Layer]], dict[str, float]]


@dataclass(frozen=True)
class LayerPlan(Fixed):
    trainer: Trainer
    n_hidden: int  # or filters
    visible_units: VisibleUnits
    hidden_units: Units
    epochs: int | None
    batch_size: int
    visible_noise: float  # of Gaussian visible units, as a share of their inputs' spread
    wiring: Wiring = DENSE

    @property
    def n_features(self) -> int:
        return self.wiring.n_features(self.n_hidden)

    def probe(self, rows: Rows) -> Tensor:
        n_cells = self.n_hidden * self.wiring.n_positions
        return rows.probe() if self.wiring.is_dense else rows.probe(min(rows_within(n_cells, 2**21), 1000))


class LayerFit(Stateful):
    """One layer in training. Trainers see Gaussian visible units centred and scaled to a noise of variance 1."""

    unsaved = ("run",)

    def __init__(
        self, plan: LayerPlan, rows: Rows, run: Run, start: Layer | None = None, streams: bool = False
    ) -> None:
        self.plan, self.run = plan, run
        probe = plan.probe(rows)
        self.is_scaled = plan.visible_units.have_density
        self.shift = probe.mean(0) * plan.wiring.is_dense
        spread = float(probe.var(0, correction=0).mean().sqrt()) or 1.0
        self.scale = start.visible_std if start else float(f"{max(plan.visible_noise * spread, 1e-4):.6g}")
        probe = self._standardise(probe)
        if start is None and not plan.wiring.is_dense:
            units = plan.visible_units, plan.hidden_units
            layer = plan.trainer.new_filters(probe, plan.n_hidden, plan.wiring, units, run.noise())
        elif start is None:
            layer = plan.trainer.new_layer(probe, plan.n_hidden, plan.visible_units, plan.hidden_units, run.noise())
        else:
            layer = start.to(run.device, copy=True)
            layer = layer.rescaled(-self.shift / self.scale, 1 / self.scale) if self.is_scaled else layer
        batch_size = plan.batch_size if streams else min(plan.batch_size, len(rows))
        self.learner = plan.trainer.start(Task(layer, probe, batch_size, run, is_warm=start is not None))

    def _standardise(self, visible: Tensor) -> Tensor:
        return (visible - self.shift).div_(self.scale) if self.is_scaled else visible

    @property
    def layer(self) -> Layer:
        return self.learner.layer.rescaled(self.shift, self.scale) if self.is_scaled else self.learner.layer

    def _figures(self, figures: dict[str, float]) -> dict[str, float]:
        return {"reconstruction_error": figures["reconstruction_error"] * (self.scale**2 if self.is_scaled else 1)}

    def completed(self, rows: Rows, gaps: Rows) -> Rows:
        """The rows with their missing cells inferred by the layer as it is when they are taken: a form of EM."""

        n_steps = 2 if self.plan.visible_units.are_grouped else 10  # a step costs mixed units far more
        rows, gaps = rows.cached(), gaps.cached()

        def take(index: Index) -> Tensor:
            return complete(self.layer.round_trip, rows.take(index), gaps.take(index), n_steps)

        return Rows(len(rows), rows.width, take)

    def train(self, rows: Rows, number: int, observe: Callable[[], dict[str, float]], may_cache: bool) -> None:
        plan = self.plan
        budget = Budget(plan.epochs, plan.trainer.max_evaluations, plan.trainer.max_seconds)
        source = rows.map(self._standardise, rows.width) if self.is_scaled else rows
        source = source.cached() if may_cache and plan.epochs != 0 else source
        label = {"stage": "pretrain", "layer": number}
        self.run.train(
            self.learner, [source], budget, plan.batch_size, label, lambda raw: self._figures(raw) | observe()
        )

    def stream(self, rows: Rows) -> dict[str, float]:
        source = rows.map(self._standardise, rows.width)
        return self._figures(stream(self.learner, [source], self.plan.batch_size, self.run.seed()))


def pretrain(
    plans: list[LayerPlan],
    rows: Rows,
    run: Run,
    starts: list[Layer] | None = None,
    observer: Observer = lambda layers: {},
    gaps: Rows | None = None,
    first_number: int = 1,
) -> list[Layer]:
    """Train each layer on the mean-field features of the one below, from scratch or from `starts`.

    `gaps` marks the missing inputs, and `observer` sees the layers so far after each epoch.
    """
    fits: list[LayerFit] = []
    for index, plan in enumerate(plans):
        fits.append(fit := LayerFit(plan, rows, run, starts[index] if starts else None))
        rows = rows if gaps is None else fit.completed(rows, gaps)
        fit.train(rows, first_number + index, lambda: observer([fit.layer for fit in fits]), may_cache=gaps is None)
        rows, gaps = rows.map(fit.layer.features, plan.n_features), None
    return [fit.layer for fit in fits]


class StreamingStack(Stateful):
    """Pre-training on chunks that come one by one. Each chunk passes once through every layer."""

    unsaved = ("run", "starts")

    def __init__(self, plans: list[LayerPlan], run: Run, starts: list[Layer] | None = None) -> None:
        self.plans, self.run, self.starts = plans, run, starts
        self.fits: list[LayerFit] = []

    def learn(self, rows: Rows) -> list[dict[str, float]]:
        figures = []
        for index, plan in enumerate(self.plans):
            if index == len(self.fits):
                start = self.starts[index] if self.starts else None
                self.fits.append(LayerFit(plan, rows, self.run, start, streams=True))
            figures.append(self.fits[index].stream(rows))
            rows = rows.map(self.fits[index].layer.features, plan.n_features)
        return figures
