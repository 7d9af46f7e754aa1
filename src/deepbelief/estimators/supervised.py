"""What the classifiers and the regressor share: pre-train a stack, add a head, fine-tune."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_consistent_length

from deepbelief.engine.loop import Record, Run, stream
from deepbelief.engine.rows import Matrix, Rows
from deepbelief.estimators.base import Estimator, Monitor, layer_sizes
from deepbelief.estimators.dbn import DBN
from deepbelief.estimators.streaming import Chunk, Streaming
from deepbelief.finetuning.finetune import Examples, Tuner, Tuning, finetune, make_tuner, with_head
from deepbelief.finetuning.pilot import choose_weight_decay
from deepbelief.finetuning.recipe import PRETRAIN_BATCH, Recipe, choose_recipe
from deepbelief.models.layer import Layer
from deepbelief.models.losses import SOFTMAX, Loss
from deepbelief.models.network import Network
from deepbelief.models.predictor import Predictor
from deepbelief.models.units import BERNOULLI, RELU
from deepbelief.trainers.base import AUTO, COUNT, COUNT_OR_ZERO, FRACTION, NON_NEGATIVE, POSITIVE
from deepbelief.trainers.pretrain import pretrain


@dataclass(eq=False, repr=False)
class _Sizes:
    hidden_layer_sizes: Any = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class Supervised(_Sizes, Estimator, ABC):
    """The parameters of the classifiers and the regressor. Each "auto" is chosen from the data and `preset`.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int or "auto"
    preset : {"fast", "balanced", "best"}
        How much time to spend.
    pretrain_epochs : int or "auto"
        Passes for each layer. 0 is the control without pre-training.
    head_epochs, finetune_epochs : int, and int or "auto"
        Passes that train the last layer alone, and then passes that train all layers.
    solver : {"adamw", "cg"}
        "cg" is the papers' conjugate gradient. It makes "auto" mean their choices: binary hidden units, batches
        of 1000 and no regulariser.
    batch_size, learning_rate, weight_decay : number or "auto"
        Of fine-tuning. Pre-training takes batches of 100, unless its trainer has a `batch_size`.
    dropout, input_dropout, input_noise : float or "auto"
        The shares of hidden units and of inputs that are dropped, and the spread of the noise on the scaled inputs.
    adversarial_radius : float or "auto"
        How far each scaled row is pushed, in training, the way that raises its loss fastest.
    early_stopping : bool
        Hold out `validation_fraction` of the rows, stop after `n_iter_no_change` epochs without a lower loss on
        them, and keep the best weights.

    Also takes the parameters of `Estimator`.

    Attributes
    ----------
    recipe_ : Recipe
        The settings that were used, with each "auto" filled in.
    """

    preset: str = "balanced"
    pretrain_epochs: int | str = "auto"
    head_epochs: int = 0
    finetune_epochs: int | str = "auto"
    solver: str = "adamw"
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    weight_decay: float | str = "auto"
    dropout: float | str = "auto"
    input_noise: float | str = "auto"
    input_dropout: float | str = "auto"
    adversarial_radius: float | str = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10

    _is_supervised = True
    _loss: ClassVar[Loss]
    _parameter_constraints = Estimator._parameter_constraints | {
        "hidden_layer_sizes": ["array-like", Integral, AUTO],
        "preset": [StrOptions({"fast", "balanced", "best"})],
        "pretrain_epochs": [COUNT_OR_ZERO, AUTO],
        "head_epochs": [COUNT_OR_ZERO],
        "finetune_epochs": [COUNT_OR_ZERO, AUTO],
        "solver": [StrOptions({"adamw", "cg"})],
        "batch_size": [COUNT, AUTO],
        "learning_rate": [POSITIVE, AUTO],
        "weight_decay": [NON_NEGATIVE, AUTO],
        "dropout": [FRACTION, AUTO],
        "input_noise": [NON_NEGATIVE, AUTO],
        "input_dropout": [FRACTION, AUTO],
        "adversarial_radius": [NON_NEGATIVE, AUTO],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [COUNT],
    }

    @abstractmethod
    def _read_targets(self, y: Any, reset: bool) -> np.ndarray:
        """Check y, and return class numbers or a matrix of values."""

    @abstractmethod
    def _target_rows(self, targets: np.ndarray, inputs: Rows, device: torch.device) -> Rows:
        """What the network's outputs should predict."""

    @abstractmethod
    def _blank_predictor(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray) -> Predictor:
        """All that the fitted model holds but its networks."""

    def as_predictor(self) -> Predictor:
        return self.predictor_

    def _visible_noise(self) -> float:
        return 0.4 if self.encoding_.visible_units.have_density else 1.0

    def _weigh(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights

    def _require(self, y: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return y

    def _weighted(self, matrix: Matrix, targets: np.ndarray, sample_weight: Any) -> Chunk:
        """The rows that have any weight, with their targets and weights."""
        check_consistent_length(matrix, targets)
        weights = _check_sample_weight(sample_weight, targets, dtype=np.float64, ensure_non_negative=True)
        weights = self._weigh(targets, weights)
        if not weights.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        return (
            (matrix, targets, weights)
            if weights.all()
            else (matrix[weights > 0], targets[weights > 0], weights[weights > 0])
        )

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, X_unlabeled: Any = None, monitor: Monitor | None = None
    ) -> Self:
        """Pre-train and fine-tune.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
        y : array
        sample_weight : array or None
        X_unlabeled : like X, or None
            More rows, for pre-training and, in a classifier, for a consistency loss.
        monitor : callable or None
            `monitor(stage, model)` runs after each epoch, and the dict it returns joins `history_`. In the stage
            "pretrain" the model is a `DBN` of the layers so far; in "finetune" it is this estimator.
        """
        with self._fitting():
            self._require(y)
            matrix = self._read(X, reset=True)
            matrix, targets, weights = self._weighted(matrix, self._read_targets(y, reset=True), sample_weight)
            self._learn_encoding(matrix)
            extra = None if X_unlabeled is None else self._read(X_unlabeled)
            run = self._start_run(matrix, targets, weights, extra)
            self.predictor_ = self._blank_predictor(matrix, targets, weights)
            examples = self._examples((matrix, targets, weights / weights.mean()), run)
            if self.early_stopping:
                examples = self._hold_out(examples, targets, run)
            if extra is not None:
                examples = replace(examples, unlabelled=self.encoding_.rows(extra, run.device).cached())
            self.recipe_ = self._recipe(examples)
            self._train(examples, run, monitor)
        return self

    @abstractmethod
    def _train(self, examples: Examples, run: Run, monitor: Monitor | None) -> None: ...

    def _examples(self, chunk: Chunk, run: Run) -> Examples:
        matrix, targets, weights = chunk
        inputs = self.encoding_.rows(matrix, run.device).cached()
        return Examples(
            inputs,
            self._target_rows(targets, inputs, run.device).cached(),
            Rows.of(torch.tensor(weights, dtype=torch.float32, device=run.device).unsqueeze(1)),
        )

    def _hold_out(self, examples: Examples, targets: np.ndarray, run: Run) -> Examples:
        """Take the same share of each class, rounded down, so that a rare class stays in training."""
        groups = targets if self._loss is SOFTMAX else np.zeros(len(targets))
        order = np.random.default_rng(run.seed()).permutation(len(groups))
        held = np.zeros(len(groups), bool)
        for group in np.unique(groups):
            members = order[groups[order] == group]
            held[members[: int(self.validation_fraction * len(members))]] = True
        if not held.any():
            raise ValueError(f"{len(groups)} rows are too few to hold any out; use early_stopping=False.")
        return replace(examples.subset(np.flatnonzero(~held)), validation=examples.subset(np.flatnonzero(held)))

    def _recipe(self, examples: Examples) -> Recipe:
        given = {f.name: getattr(self, f.name) for f in fields(Recipe) if not isinstance(getattr(self, f.name), str)}
        if "hidden_layer_sizes" in given:
            given["hidden_layer_sizes"] = tuple(layer_sizes(self.hidden_layer_sizes))
        is_intensity, is_classifier = self.encoding_.visible_units.is_binary, self._loss is SOFTMAX
        return choose_recipe(given, self.preset, self.solver, examples, is_intensity, is_classifier)

    def _tuning(self) -> Tuning:
        recipe = self.recipe_
        return Tuning(
            self._loss,
            recipe.finetune_epochs,
            recipe.batch_size,
            self.solver,
            self.head_epochs,
            recipe.learning_rate,
            recipe.weight_decay or 0.0,
            recipe.dropout,
            recipe.input_dropout,
            recipe.input_noise,
            recipe.adversarial_radius,
            self.n_iter_no_change,
        )

    def _pretrained_network(self, examples: Examples, run: Run, monitor: Monitor | None = None) -> Network:
        rows, recipe = examples.all_inputs, self.recipe_
        hidden_units = BERNOULLI if self.solver == "cg" else RELU
        plans = self._layer_plans(
            recipe.hidden_layer_sizes, self.pretrain_epochs, recipe.pretrain_epochs, PRETRAIN_BATCH, hidden_units
        )

        def observer(layers: list[Layer]) -> dict[str, float]:
            return monitor("pretrain", DBN.around(self, layers)) if monitor else {}

        layers = pretrain(plans, rows, run, observer=observer)
        network = with_head(layers, rows.probe(), examples.targets.width, run)
        if recipe.weight_decay is None:
            self.recipe_ = replace(recipe, weight_decay=choose_weight_decay(network, examples, self._tuning(), run))
        return network


@dataclass(eq=False, repr=False, kw_only=True)
class SingleNetwork(Supervised, Streaming):
    """A supervised model that is one network."""

    _set_by_first_rows = Streaming._set_by_first_rows | {"trainer", "pretrain_epochs", "preset"}

    def _keep(self, network: Network) -> None:
        self.predictor_ = replace(self.predictor_, shared=network)

    def _train(self, examples: Examples, run: Run, monitor: Monitor | None) -> None:
        self._keep(network := self._pretrained_network(examples, run, monitor))
        finetune(
            network, examples, self._tuning(), run, observer=(lambda: monitor("finetune", self)) if monitor else dict
        )
        self._keep(network.to("cpu"))

    def _stream_labels(self, y: Any, sample_weight: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        targets = self._read_targets(self._require(y), reset)
        if not len(targets):
            raise ValueError("The chunk has no rows.")
        return targets, _check_sample_weight(sample_weight, targets, dtype=np.float64, ensure_non_negative=True)

    def _read_chunk(self, matrix: Matrix, *labels: Any) -> Chunk:
        return self._weighted(matrix, *labels)

    def _start_learner(self, chunk: Chunk, run: Run, is_start: bool, changed: set[str]) -> Tuner:
        """The first rows also pre-train the stack."""
        if is_start:
            self.predictor_ = self._blank_predictor(*chunk)
        examples = self._examples(chunk, run)
        if is_start:
            self.recipe_ = self._recipe(examples)
            self._keep(self._pretrained_network(examples, run))
        elif changed:
            fresh = vars(self._recipe(examples))
            renewed = fresh.keys() - self._set_by_first_rows if "solver" in changed else fresh.keys() & changed
            self.recipe_ = replace(self.recipe_, **{name: fresh[name] for name in renewed})
        return make_tuner(self.predictor_.shared.to(run.device, copy=True), examples, self._tuning(), run)

    def _learn_chunk(self, learner: Tuner, chunk: Chunk, run: Run, is_start: bool) -> list[Record]:
        figures = stream(learner, self._examples(chunk, run).sources, self.recipe_.batch_size, run.seed())
        self._keep(learner.network.to("cpu", copy=True))
        return [figures]
