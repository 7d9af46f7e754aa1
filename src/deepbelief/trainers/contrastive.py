"""Contrastive divergence, and its persistent form."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from sklearn.utils._param_validation import StrOptions
from torch import Tensor

from deepbelief.docstrings import documented
from deepbelief.engine.loop import Clock
from deepbelief.kernels.products import working_dtype
from deepbelief.models.layer import Layer
from deepbelief.models.tempering import TemperedChains
from deepbelief.optimizers.descent import AdamW, Momentum, one_cycle
from deepbelief.trainers.base import (
    AUTO,
    COUNT,
    COUNT_OR_ZERO,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    LayerLearner,
    Task,
    Trainer,
)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class CD(Trainer):
    """CD-k (Hinton 2002). `CD(init_std=0.1)` on batches of 100 has Hinton and Salakhutdinov's (2006) settings.

    Parameters
    ----------
    k : int
        Gibbs steps. The last reconstruction and the last hidden state are probabilities, not samples.
    learning_rate : float or "auto"
        "auto" is 0.1 for "momentum" on binary units and batches of 100 or more, and less otherwise.
    solver : {"auto", "momentum", "adam"}
        "momentum" keeps its rate. "adam" warms up and then decays. "auto" is "momentum" in a dense binary layer.
    momentum, initial_momentum, initial_epochs
        The momentum is `initial_momentum` for the first `initial_epochs` passes.
    weight_decay : float
        An L2 penalty on the weights, not on the biases.
    centered : bool or "auto"
        Use the centred gradient (Montavon and Mueller 2012), which does not depend on how 0 and 1 are named.
        "auto" does so for filters, and for binary hidden units over Gaussian visible ones.
    sparsity_target, sparsity_cost : float or None, and float
        The mean activity that hidden units are pulled to, with the strength `sparsity_cost`.

    Examples
    --------
    >>> CD(k=5, momentum=0.8)
    CD(k=5, momentum=0.8)
    """

    k: int = 1
    learning_rate: float | str = "auto"
    solver: str = "auto"
    momentum: float | str = 0.9
    initial_momentum: float = 0.5
    initial_epochs: int = 5
    weight_decay: float | str = 0.0002
    centered: bool | str = "auto"
    sparsity_target: float | None = None
    sparsity_cost: float = 0.5

    _parameter_constraints = Trainer._parameter_constraints | {
        "k": [COUNT],
        "learning_rate": [POSITIVE, AUTO],
        "solver": [StrOptions({"auto", "momentum", "adam"})],
        "momentum": [FRACTION, AUTO],
        "initial_momentum": [FRACTION],
        "initial_epochs": [COUNT_OR_ZERO],
        "weight_decay": [NON_NEGATIVE, AUTO],
        "centered": ["boolean", AUTO],
        "sparsity_target": [FRACTION, None],
        "sparsity_cost": [NON_NEGATIVE],
    }

    def start(self, task: Task) -> LayerLearner:
        return ContrastiveLearner(self, task)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class PCD(CD):
    """Persistent CD (Tieleman 2008): the chains run on from step to step. The trainer for likelihood and samples.

    It defaults to the centred gradient and Adam. "auto" is a momentum of 0.9 and a weight decay of 1e-5; with mixed
    units, whose chains more easily fall behind the weights, it is 0.3 and 5e-4.

    Parameters
    ----------
    n_chains : int or None
        None is one chain for each row of a batch.
    n_temperatures : int
        Above 1, parallel tempering (Desjardins et al. 2010) with that many copies of each chain.
    """

    solver: str = "adam"
    initial_epochs: int = 0
    momentum: float | str = "auto"
    weight_decay: float | str = "auto"
    centered: bool | str = True
    n_chains: int | None = None
    n_temperatures: int = 1

    _parameter_constraints = CD._parameter_constraints | {"n_chains": [COUNT, None], "n_temperatures": [COUNT]}

    def start(self, task: Task) -> LayerLearner:
        return PersistentLearner(self, task)


def _automatic_rate(layer: Layer, uses_adam: bool, batch_size: int, is_persistent: bool) -> float:
    small_batch = min(batch_size / 100, 1.0) ** 0.5
    if uses_adam:
        scale = 2.0 if layer.binarises_reals else layer.visible_units.caution * layer.hidden_units.caution
        scale *= 2 if is_persistent and layer.visible_units.are_grouped else 1
        # Persistent chains have to keep up with the weights, and mix more slowly in a large layer.
        return small_batch * scale * min(2 / layer.fan if is_persistent else 0.2 / layer.fan**0.5, 0.03)
    return small_batch * (0.1 if layer.is_binary else 0.001)


class ContrastiveLearner(LayerLearner):
    uses_autograd = False

    def __init__(self, settings: CD, task: Task) -> None:
        super().__init__(task)
        layer = self.layer
        self.settings, self.noise = settings, task.run.noise(per_rank=True)
        self.uses_adam = settings.solver == "adam" or (
            settings.solver == "auto" and not (layer.is_binary and layer.wiring.is_dense)
        )
        automatic = _automatic_rate(layer, self.uses_adam, task.batch_size, isinstance(settings, PCD))
        self.rate = automatic if isinstance(settings.learning_rate, str) else settings.learning_rate
        momentum, decay = (0.3, 5e-4) if layer.visible_units.are_grouped else (0.9, 1e-5)
        self.momentum = momentum if isinstance(settings.momentum, str) else settings.momentum
        self.decay = decay if isinstance(settings.weight_decay, str) else settings.weight_decay
        self.optimizers = (
            [AdamW(layer.parameters)]
            if self.uses_adam
            else [Momentum([layer.weights], self.decay), Momentum(layer.parameters[1:])]
        )
        self.evaluations_per_step = settings.k
        needs_centring = layer.binarises_reals or not layer.wiring.is_dense
        self.is_centred = needs_centring if settings.centered == "auto" else bool(settings.centered)
        self.visible_centre, self.hidden_centre = layer.centres(task.probe)
        # Rounding is far below the noise of one sampled step. Longer chains serve likelihoods, and stay exact.
        may_round = settings.k == 1 and not (isinstance(settings, PCD) or layer.visible_units.are_grouped)
        multiplies = self.n_weights * task.batch_size
        self.dtype = working_dtype(task.run.device, multiplies) if may_round else layer.weights.dtype
        self.row_weights = self._row_weights(0, 0)

    def _row_weights(self, n_data: int, n_model: int) -> Tensor:
        """Each phase is averaged over its own rows and positions, so a short batch is not biased."""
        weights = torch.cat([self.probe.new_ones(n_data) / -n_data, self.probe.new_ones(n_model) / n_model])
        return weights.div_(self.layer.wiring.n_positions).to(self.dtype)

    def model_phase(self, layer: Layer, hidden_sample: Tensor) -> Tensor:
        """Visible states drawn from the model, or near it."""
        for _ in range(self.settings.k - 1):
            hidden_sample = layer.sample_hidden(layer.sample_visible(hidden_sample, self.noise), self.noise)
        return layer.down(hidden_sample)

    def data(self, batch: Sequence[Tensor]) -> Tensor:
        """This rank's visible states."""
        return self.ranks.part(batch[0])

    def gradients(self, data: Tensor) -> list[Tensor]:
        """The model's statistics less the data's, for each of the layer's parameters."""
        layer, wiring, settings = self.layer.in_dtype(self.dtype), self.layer.wiring, self.settings
        data = data.to(self.dtype)
        data_hidden, hidden_sample = layer.hidden_units.mean_and_sample_(layer.hidden_input(data), self.noise)
        model = self.model_phase(layer, hidden_sample.to(self.dtype))
        visible, hidden = torch.cat([data, model]), torch.cat([data_hidden, layer.up(model)])
        if self.row_weights.shape[0] != visible.shape[0]:
            self.row_weights = self._row_weights(len(data), len(model))
        if self.is_centred or settings.sparsity_target is not None:
            self.hidden_centre.lerp_(self.ranks.average_([wiring.by_column(data_hidden).mean(0).float()])[0], 0.05)
        if settings.sparsity_target is not None:
            wiring.by_column(hidden[: len(data)]).sub_(
                self.hidden_centre - settings.sparsity_target, alpha=settings.sparsity_cost
            )
        if self.is_centred:
            visible.sub_(wiring.for_inputs(self.visible_centre))
            wiring.by_column(hidden).sub_(self.hidden_centre)
        hidden.mul_(self.row_weights.unsqueeze(1))
        gradients = [
            wiring.gradient(visible, hidden),
            wiring.channel_sums(self.row_weights @ visible),
            wiring.by_column(hidden).sum(0),
        ]
        return [gradient.to(self.layer.weights.dtype) for gradient in gradients]

    def step(self, batch: Sequence[Tensor], clock: Clock) -> None:
        settings = self.settings
        gradients = self.ranks.average_(self.gradients(self.data(batch)))
        if self.is_centred:
            self.layer.shift_biases_(self.visible_centre, self.hidden_centre, 1)
        if self.uses_adam:
            gradients[0].add_(self.layer.weights, alpha=self.decay)
            rate = self.rate * (0.5 if clock.progress is None else one_cycle(clock.progress, 0.02))
            self.optimizers[0].step(gradients, rate, self.momentum, clock.share)
        else:
            momentum = settings.initial_momentum if clock.epoch < settings.initial_epochs else self.momentum
            self.optimizers[0].step(gradients[:1], self.rate, momentum, clock.share)
            self.optimizers[1].step(gradients[1:], self.rate, momentum, clock.share)
        if self.is_centred:
            self.layer.shift_biases_(self.visible_centre, self.hidden_centre, -1)


class PersistentLearner(ContrastiveLearner):
    def __init__(self, settings: PCD, task: Task) -> None:
        super().__init__(settings, task)
        n_chains = max((settings.n_chains or task.batch_size) // self.ranks.size, 1)
        start = task.probe[self.noise.integers(len(task.probe), (n_chains,))]
        self.chains = TemperedChains(self.layer, start, task.probe, settings.n_temperatures)
        self.evaluations_per_step = settings.k * settings.n_temperatures

    def model_phase(self, layer: Layer, hidden_sample: Tensor) -> Tensor:
        return self.chains.advance(layer, self.noise, self.settings.k)
