"""Fine-tuning a stack of networks by backpropagation: AdamW with modern regularisers, or conjugate gradient."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepbelief.engine.loop import Budget, Clock, Learner, Record, Run
from deepbelief.finetuning.batch_loss import BatchLoss
from deepbelief.finetuning.examples import Examples
from deepbelief.finetuning.members import Members
from deepbelief.finetuning.recipe import Setting
from deepbelief.finetuning.regularisers import Regularisers
from deepbelief.finetuning.unlabelled import Pool, UnlabelledLoss
from deepbelief.kernels.products import working_dtype
from deepbelief.kernels.state import Fixed
from deepbelief.models.losses import Loss
from deepbelief.models.network import Network, Trace
from deepbelief.optimizers.conjugate import conjugate_gradient
from deepbelief.optimizers.descent import AdamW, one_cycle
from deepbelief.optimizers.whitened import WhitenedAdamW

_LINE_SEARCHES = 3
_SLOW_STEP = 3  # gates and averages each cost a pass over the weights, and need not move at every step
_AVERAGED_SHARE = 0.08  # of the steps so far


@dataclass(frozen=True)
class Tuning(Fixed):
    loss: Loss
    epochs: int
    batch_size: int
    settings: tuple[Setting, ...]
    solver: str = "adamw"
    head_epochs: int = 0
    patience: float = math.inf
    steps: int | None = None  # the length, in place of `epochs`
    marks: tuple[float, ...] = ()  # the shares of the length at which to keep the averaged weights
    may_round: bool = False  # take the products in bfloat16, where that is faster
    unlabelled: Pool | None = None
    push_every: int = 1  # the labelled rows get their adversarial push once in this many steps


class Tuner(Learner):
    """Keeps each member's running loss and, given validation rows, one network's best weights so far."""

    unsaved = ("loss",)
    uses_autograd = False

    def __init__(self, members: Members, examples: Examples, tuning: Tuning, run: Run) -> None:
        self.members, self.tuning, self.loss, self.ranks = members, tuning, tuning.loss, run.ranks
        self.validation = examples.validation
        self.regularisers = Regularisers(
            members, tuning.settings, tuning.loss, run.noise(per_rank=tuning.solver != "cg")
        )
        self.loss_sums, self.rows_seen = members.offset.new_zeros(len(members)), 0
        self.best = members.plain() if self.validation else None
        self.best_loss, self.stale_epochs = math.inf, 0
        self.n_weights = max(members.network.multiplies)
        self.evaluations_per_step = len(members)

    def results(self) -> list[Network]:
        """Plain stacks: one for each mark, or else the best or the last."""
        return [self.best or self.members.plain()]

    def for_members(self, by_fold: Tensor, width: int) -> Tensor:
        """From rows x (folds * width) to members x rows x width, or 1 x rows x width if all folds are alike."""
        folds = by_fold.view(len(by_fold), -1, width).transpose(0, 1)
        return folds if len(folds) == 1 else folds.repeat(len(self.tuning.settings), 1, 1)

    def end_epoch(self) -> dict[str, float]:
        """A member that has diverged just gets no vote. The fit ends only if all have."""
        losses = self.ranks.average_([self.loss_sums / self.rows_seen])[0]
        is_sound = losses.isfinite() & (self.members.network.weights[-1].abs().amax((1, 2)) < 1e4)
        figures = {"loss": float(losses[is_sound].mean())}
        self.loss_sums.zero_()
        self.rows_seen = 0
        if self.validation is None or self.best is None:
            return figures
        network, (inputs, targets, weights) = self.members.plain(), self.validation.sources
        losses = self.loss.per_row(inputs.collect(network.unstacked()[0]), targets.collect())
        validation_loss = float(losses @ weights.collect()[:, 0]) / len(losses)
        self.stale_epochs += 1
        if validation_loss < self.best_loss:
            self.best_loss, self.stale_epochs, self.best = validation_loss, 0, network
        self.is_done = self.stale_epochs >= self.tuning.patience
        return figures | {"validation_loss": validation_loss}


class DescentTuner(Tuner):
    """One update for each batch, at a rate that rises and then falls."""

    def __init__(self, members: Members, examples: Examples, tuning: Tuning, run: Run) -> None:
        super().__init__(members, examples, tuning, run)
        multiplies = self.n_weights * min(tuning.batch_size, len(examples.inputs))
        self.dtype = working_dtype(run.device, multiplies) if tuning.may_round else torch.float32
        self.steps = 0

    @abstractmethod
    def update(self, network: Network, trace: Trace, deltas: list[Tensor], clock: Clock) -> None: ...

    def pace(self, clock: Clock) -> float:
        """The share of the peak rate."""
        return 0.3 if clock.progress is None else one_cycle(clock.progress)

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        rows, targets, weights = map(self.ranks.part, batch)
        network, regularisers = self.members.network.in_dtype(self.dtype), self.regularisers
        targets, weights = self.for_members(targets, len(self.members.offset)), self.for_members(weights, 1)
        inputs = regularisers.inputs(rows, self.dtype)
        if self.steps % self.tuning.push_every == 0:
            inputs = regularisers.adversarial(network, inputs, targets)
        self.steps += 1
        trace = network.forward(inputs, regularisers.masks(network, len(rows)))
        losses, gradient = self.loss.with_gradient(trace.outputs.float() + self.members.offset, targets)
        self.loss_sums += (losses * weights[..., 0]).sum(1)
        self.rows_seen += len(rows)
        self.update(network, trace, network.deltas(trace, gradient.mul_(weights / len(rows)).to(self.dtype)), clock)


class AdamTuner(DescentTuner):
    def __init__(self, members: Members, examples: Examples, tuning: Tuning, run: Run) -> None:
        super().__init__(members, examples, tuning, run)
        settings, n_folds = tuning.settings, self.regularisers.n_folds
        by_setting = zip(*(parameter.split(n_folds) for parameter in members.network.parameters), strict=True)
        self.optimizers = [
            AdamW(list(own), setting.weight_decay) for own, setting in zip(by_setting, settings, strict=True)
        ]
        if members.gates:
            self.gate_optimizer = AdamW([torch.zeros_like(members.gates.values)])  # its parameter receives each move
            pairs = members.offset.new_tensor([[setting.gate_rate, setting.gate_penalty] for setting in settings])
            self.gate_rates, self.gate_penalties = self.regularisers.for_members(pairs).split(1, 1)
        self.average = members.copy() if tuning.marks else None
        self.snapshots, self.n_snapshots = [members.plain() for _ in tuning.marks[:-1]], 0
        span = self.regularisers.span([one.uses_unlabelled for one in settings])
        pool = tuning.unlabelled
        self.unlabelled = UnlabelledLoss(pool, settings, self.regularisers, span, run.ranks) if pool and span else None

    def results(self) -> list[Network]:
        return (
            super().results() if self.average is None else [*self.snapshots[: self.n_snapshots], self.average.plain()]
        )

    def update(self, network: Network, trace: Trace, deltas: list[Tensor], clock: Clock) -> None:
        gradients = [gradient.float() for gradient in network.gradients(trace, deltas)]
        pace, progress = self.pace(clock), clock.progress or 0.0
        if self.unlabelled:
            for gradient, more in zip(gradients, self.unlabelled.gradients(network, progress, pace), strict=True):
                gradient[self.unlabelled.span] += more
        gradients = self.ranks.average_(gradients)
        if self.steps % _SLOW_STEP == 0:
            self._move_gates(gradients[0], pace)
        by_setting = zip(*(gradient.split(self.regularisers.n_folds) for gradient in gradients), strict=True)
        for optimizer, setting, own in zip(self.optimizers, self.tuning.settings, by_setting, strict=True):
            optimizer.step(list(own), setting.learning_rate * pace, share=clock.share)
        if self.average is not None and (self.steps % _SLOW_STEP == 0 or self.steps * _AVERAGED_SHARE < _SLOW_STEP):
            self._keep_average(self.average, progress)

    def _move_gates(self, first_gradient: Tensor, pace: float) -> None:
        """A gate and its input's weights act only through their product, so its gradient follows from theirs."""
        if gates := self.members.gates:
            gradient = torch.linalg.vecdot(first_gradient, self.members.network.weights[0]).div_(gates.values)
            move = self.gate_optimizer.parameters[0].zero_()
            self.gate_optimizer.step([gradient.add_(self.gate_penalties)], pace, momentum=0.7)
            gates.values.addcmul_(move, self.gate_rates).clamp_(min=1e-3)  # at zero the gradient would be lost

    def _keep_average(self, average: Members, progress: float) -> None:
        """Averaged weights are as good in mid-run as if the rate had been lowered for them."""
        for mean, parameter in zip(average.parameters, self.members.parameters, strict=True):
            mean.lerp_(parameter, min(_SLOW_STEP / (self.steps * _AVERAGED_SHARE), 1.0))
        if self.n_snapshots < len(self.snapshots) and progress >= self.tuning.marks[self.n_snapshots]:
            self.snapshots[self.n_snapshots] = average.plain()
            self.n_snapshots += 1


class WhitenedTuner(DescentTuner):
    """For one network."""

    def __init__(self, members: Members, examples: Examples, tuning: Tuning, run: Run) -> None:
        super().__init__(members, examples, tuning, run)
        self.optimizers = [
            WhitenedAdamW(weights[0], bias[0], tuning.settings[0].weight_decay, run.ranks.average_)
            for weights, bias in zip(members.network.weights, members.network.biases, strict=True)
        ]

    def update(self, network: Network, trace: Trace, deltas: list[Tensor], clock: Clock) -> None:
        for optimizer, inputs, delta in zip(self.optimizers, trace.inputs, deltas, strict=True):
            optimizer.step(inputs[0], delta[0], self.tuning.settings[0].learning_rate * self.pace(clock), clock.share)


class ConjugateTuner(Tuner):
    """Hinton and Salakhutdinov (2006): three line searches on each batch's summed loss, restarted at every batch.

    Weight decay is an L2 penalty on the loss summed over all rows, of which each batch bears its share.
    """

    def __init__(self, members: Members, examples: Examples, tuning: Tuning, run: Run) -> None:
        super().__init__(members, examples, tuning, run)
        self.decay_per_row = tuning.settings[0].weight_decay / len(examples.inputs)

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        (rows, targets, weights), stack, regularisers = batch, self.members.network, self.regularisers
        inputs = regularisers.adversarial(stack, regularisers.inputs(rows, rows.dtype), targets[None])
        masks, self.evaluations_per_step = regularisers.masks(stack, len(rows)), 0
        for place, network in enumerate(stack.unstacked()):
            own_masks, penalty = (
                [mask if mask is None else mask[place] for mask in masks],
                self.decay_per_row * len(rows),
            )
            batch_loss = BatchLoss(network, self.loss, inputs[place], targets, weights, own_masks, penalty)
            start = batch_loss.start()
            found = start if start.value < batch_loss.resolution else conjugate_gradient(start, _LINE_SEARCHES)
            network.assign(found.network.parameters)
            self.evaluations_per_step += batch_loss.n_evaluations
            self.loss_sums[place] += found.value
        self.rows_seen += len(rows)


TUNERS: dict[str, Callable[..., Tuner]] = {"adamw": AdamTuner, "whitened": WhitenedTuner, "cg": ConjugateTuner}


def finetune(
    members: Members,
    examples: Examples,
    tuning: Tuning,
    run: Run,
    label: Record | None = None,
    observer: Callable[[], dict[str, float]] = dict,
) -> list[Network]:
    """Train in place, and return the tuner's results. For `head_epochs`, one network's last layer learns alone."""

    def train(stage: str, part: Members, data: Examples, plan: Tuning) -> list[Network]:
        tuner = TUNERS[plan.solver](part, data, plan, run)
        budget = Budget(plan.epochs) if plan.steps is None else Budget(evaluations=plan.steps * len(part))
        run.train(tuner, data.sources, budget, plan.batch_size, {"stage": stage} | (label or {}), lambda _: observer())
        return tuner.results()

    if tuning.head_epochs and len(members.network) > 1:
        head, features = Members(members.network[-1:], members.offset), members.plain()[:-1].unstacked()[0]
        (best,) = train(
            "head", head, examples.through(features, features.widths[-1]), for_features(tuning, tuning.head_epochs)
        )
        head.network.assign([best.weights[0], best.biases[0] - members.offset])
    return train("finetune", members, examples, tuning)


def for_features(tuning: Tuning, epochs: int) -> Tuning:
    """For layers that sit on fixed features, to which sizes measured on the input do not apply."""
    settings = (
        replace(one, input_noise=0.0, adversarial_radius=0.0, shift=0.0, input_dropout=one.dropout)
        for one in tuning.settings
    )
    return replace(tuning, epochs=epochs, steps=None, unlabelled=None, settings=tuple(settings))
