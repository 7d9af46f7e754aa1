"""Fine-tuning by backpropagation: AdamW with modern regularisers, or the papers' conjugate gradient."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepbelief.engine.loop import Budget, Clock, Learner, Record, Run
from deepbelief.engine.rows import Rows
from deepbelief.finetuning.batch_loss import BatchLoss
from deepbelief.kernels.state import Fixed
from deepbelief.models.layer import Layer
from deepbelief.models.losses import Loss
from deepbelief.models.network import Network, Trace
from deepbelief.models.units import LINEAR
from deepbelief.optimizers.conjugate import conjugate_gradient
from deepbelief.optimizers.descent import AdamW, one_cycle
from deepbelief.optimizers.whitened import WhitenedAdamW

_LINE_SEARCHES = 3


@dataclass(frozen=True)
class Tuning(Fixed):
    loss: Loss
    epochs: int
    batch_size: int
    solver: str = "adamw"
    head_epochs: int = 0
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    dropout: float = 0.0
    input_dropout: float = 0.0
    input_noise: float = 0.0
    adversarial_radius: float = 0.0
    patience: int = 10


@dataclass(frozen=True)
class Examples(Fixed):
    """Rows with their targets and weights (a column with mean 1), and what else fine-tuning may draw on."""

    inputs: Rows
    targets: Rows
    weights: Rows
    validation: "Examples | None" = None
    unlabelled: Rows | None = None

    @property
    def sources(self) -> list[Rows]:
        return [self.inputs, self.targets, self.weights]

    @property
    def all_inputs(self) -> Rows:
        return self.inputs if self.unlabelled is None else self.inputs + self.unlabelled

    def subset(self, members: np.ndarray) -> "Examples":
        inputs, targets, weights = (source.subset(members) for source in self.sources)
        return replace(self, inputs=inputs, targets=targets, weights=weights)

    def through(self, lower: Network) -> "Examples":
        """The same examples as the features of fixed lower layers, computed once."""
        inputs = self.inputs.map(lower, len(lower.biases[-1])).stored()
        return Examples(inputs, self.targets, self.weights, self.validation and self.validation.through(lower))

    def mean_loss(self, network: Network, loss: Loss) -> float:
        losses = loss.per_row(self.inputs.collect(network), self.targets.collect())
        return float(losses @ self.weights.collect()[:, 0]) / len(losses)


def with_head(layers: list[Layer], probe: Tensor, n_outputs: int, run: Run) -> Network:
    """A stack's upward pass under a new linear layer.

    Each ReLU layer is rescaled so that its inputs have a spread of 1, and the next one undoes that. The features
    stay what pre-training made them, and one learning rate suits every layer.
    """
    network, scale_below = Network.upward(layers).to(run.device, copy=True), 1.0
    for layer, weights, bias in zip(layers, network.weights, network.biases, strict=True):
        inputs = layer.hidden_input(probe)
        spread = float(inputs.var(0, correction=0).mean().sqrt())
        scale = 1 / spread if layer.hidden_units.is_rectified and spread > 1e-6 else 1.0
        weights.mul_(scale / scale_below)
        bias.mul_(scale)
        probe, scale_below = layer.up(probe), scale
    head = run.noise().normal((probe.shape[1], n_outputs)).mul_(0.1 / math.sqrt(probe.shape[1]))
    return network + Network([head], [head.new_zeros(n_outputs)], [LINEAR])


class Tuner(Learner):
    """Keeps the running loss and, given validation rows, the best weights so far."""

    def __init__(self, network: Network, examples: Examples, tuning: Tuning, run: Run) -> None:
        self.network, self.tuning, self.ranks = network, tuning, run.ranks
        self.validation, self.unlabelled = examples.validation, examples.unlabelled
        self.noise = run.noise(per_rank=tuning.solver != "cg")
        self.loss_sum, self.rows_seen = network.biases[0].new_zeros(()), 0
        self.best = network.to(run.device, copy=True) if self.validation else network
        self.best_loss, self.stale_epochs = math.inf, 0
        self.n_weights = max(weights.numel() for weights in network.weights)

    def perturb(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> list[Tensor]:
        """The batch under the regularisers that act on the inputs."""
        inputs = self._corrupt(inputs)
        return (
            self._adversarial(inputs, targets, weights)
            if self.tuning.adversarial_radius
            else [inputs, targets, weights]
        )

    def _corrupt(self, inputs: Tensor) -> Tensor:
        if self.tuning.input_dropout:
            inputs = self.noise.keep_mask(inputs.shape, self.tuning.input_dropout).mul_(inputs)
        if self.tuning.input_noise:
            inputs = torch.add(inputs, self.noise.jitter(inputs.shape), alpha=self.tuning.input_noise)
        return inputs

    def _adversarial(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> list[Tensor]:
        """Push each row the way that raises its loss fastest (Goodfellow et al. 2015).

        Unlabelled rows join in with the network's own prediction for a target (Miyato et al. 2018).
        """
        network, loss, radius = self.network, self.tuning.loss, self.tuning.adversarial_radius
        starts, origins = inputs, inputs
        if self.unlabelled is not None:
            n_extra = 2 * len(inputs)
            extra = self.unlabelled.take(self.noise.integers(len(self.unlabelled), (n_extra,)).cpu().numpy())
            guesses = loss.mean(network(extra))
            nudge = normalize(self.noise.jitter(extra.shape)).mul_(0.1 * radius)
            starts, origins = torch.cat([inputs, extra + nudge]), torch.cat([inputs, self._corrupt(extra)])
            targets = torch.cat([targets, guesses])
            weights = torch.cat([weights, weights.new_full((n_extra, 1), len(inputs) / n_extra)])
        trace = network.forward(starts)
        direction = network.input_gradient(network.deltas(trace, loss.gradient(trace.outputs, targets)))
        direction = normalize(direction, eps=1e-20)
        return [torch.add(origins, direction, alpha=radius), targets, weights]

    def end_epoch(self) -> dict[str, float]:
        mean_loss = float(self.ranks.average_([self.loss_sum / self.rows_seen])[0])
        self.loss_sum.zero_()
        self.rows_seen = 0
        if not all(weights.abs().max() < 1e4 for weights in self.network.weights):
            return {"loss": math.inf}
        if self.validation is None:
            return {"loss": mean_loss}
        validation_loss = self.validation.mean_loss(self.network, self.tuning.loss)
        self.stale_epochs += 1
        if validation_loss < self.best_loss:
            self.best_loss, self.stale_epochs = validation_loss, 0
            self.best.assign(self.network.parameters)
        self.is_done = self.stale_epochs >= self.tuning.patience
        return {"loss": mean_loss, "validation_loss": validation_loss}


class DescentTuner(Tuner):
    """One update for each batch, at a rate that rises and then falls."""

    @abstractmethod
    def update(self, trace: Trace, deltas: list[Tensor], rate: float, share: float) -> None: ...

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        network, tuning = self.network, self.tuning
        inputs, targets, weights = map(self.ranks.part, batch)
        n_rows = inputs.shape[0]
        inputs, targets, weights = self.perturb(inputs, targets, weights)
        weights = weights / n_rows
        trace = network.forward(inputs, network.dropout_masks(len(inputs), tuning.dropout, self.noise))
        self.loss_sum.add_(tuning.loss.per_row(trace.outputs, targets) @ weights[:, 0], alpha=n_rows)
        self.rows_seen += n_rows
        rate = tuning.learning_rate * (0.3 if clock.progress is None else one_cycle(clock.progress))
        deltas = network.deltas(trace, tuning.loss.gradient(trace.outputs, targets).mul_(weights))
        self.update(trace, deltas, rate, clock.share)


class AdamTuner(DescentTuner):
    def __init__(self, network: Network, examples: Examples, tuning: Tuning, run: Run) -> None:
        super().__init__(network, examples, tuning, run)
        self.optimizer = AdamW(network.parameters, tuning.weight_decay)

    def update(self, trace: Trace, deltas: list[Tensor], rate: float, share: float) -> None:
        self.optimizer.step(self.ranks.average_(self.network.gradients(trace, deltas)), rate, share=share)


class WhitenedTuner(DescentTuner):
    def __init__(self, network: Network, examples: Examples, tuning: Tuning, run: Run) -> None:
        super().__init__(network, examples, tuning, run)
        self.optimizers = [
            WhitenedAdamW(weights, bias, tuning.weight_decay, run.ranks.average_)
            for weights, bias in zip(network.weights, network.biases, strict=True)
        ]

    def update(self, trace: Trace, deltas: list[Tensor], rate: float, share: float) -> None:
        for optimizer, inputs, delta in zip(self.optimizers, trace.inputs, deltas, strict=True):
            optimizer.step(inputs, delta, rate, share)


class ConjugateTuner(Tuner):
    """Hinton and Salakhutdinov (2006): three line searches on each batch's summed loss, restarted at every batch.

    Weight decay is an L2 penalty on the loss summed over all rows, of which each batch bears its share.
    """

    def __init__(self, network: Network, examples: Examples, tuning: Tuning, run: Run) -> None:
        super().__init__(network, examples, tuning, run)
        self.decay_per_row = tuning.weight_decay / len(examples.inputs)

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        inputs, targets, weights = self.perturb(*batch)
        masks = self.network.dropout_masks(len(inputs), self.tuning.dropout, self.noise)
        batch_loss = BatchLoss(
            self.network, self.tuning.loss, inputs, targets, weights, masks, self.decay_per_row * len(batch[0])
        )
        start = batch_loss.start()
        found = start if start.value < batch_loss.resolution else conjugate_gradient(start, _LINE_SEARCHES)
        self.network.assign(found.network.parameters)
        self.evaluations_per_step = batch_loss.n_evaluations
        self.loss_sum.add_(found.value)
        self.rows_seen += len(batch[0])


def make_tuner(network: Network, examples: Examples, tuning: Tuning, run: Run) -> Tuner:
    tuners: dict[str, Callable[..., Tuner]] = {"adamw": AdamTuner, "whitened": WhitenedTuner, "cg": ConjugateTuner}
    return tuners[tuning.solver](network, examples, tuning, run)


def finetune(
    network: Network,
    examples: Examples,
    tuning: Tuning,
    run: Run,
    label: Record | None = None,
    observer: Callable[[], dict[str, float]] = dict,
) -> None:
    """Train the network in place: its last layer alone for `head_epochs`, then all of it for `epochs`."""

    def train(stage: str, part: Network, data: Examples, settings: Tuning) -> None:
        tuner, name = make_tuner(part, data, settings, run), {"stage": stage} | (label or {})
        run.train(tuner, data.sources, Budget(settings.epochs), settings.batch_size, name, lambda _: observer())
        part.assign(tuner.best.parameters)

    if tuning.head_epochs and len(network) > 1:
        train("head", network[-1:], examples.through(network[:-1]), for_features(tuning, epochs=tuning.head_epochs))
    train("finetune", network, examples, tuning)


def for_features(tuning: Tuning, epochs: int) -> Tuning:
    """The settings for layers that sit on fixed features, to which sizes measured on the input do not apply."""
    return replace(tuning, epochs=epochs, input_noise=0.0, adversarial_radius=0.0, input_dropout=tuning.dropout)
