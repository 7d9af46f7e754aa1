"""What the classifiers and the regressor share: pre-train a stack, add a head, fine-tune."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_consistent_length

from deepbelief.core.layer import Layer
from deepbelief.core.losses import SOFTMAX, Loss
from deepbelief.core.network import Network
from deepbelief.core.rows import Rows
from deepbelief.estimators.base import Estimator, Monitor, layer_sizes
from deepbelief.estimators.dbn import DBN
from deepbelief.estimators.encoder import Matrix
from deepbelief.estimators.recipe import PRETRAIN_BATCH, Recipe, choose_recipe
from deepbelief.estimators.streaming import FirstRows
from deepbelief.trainers.base import AUTO, COUNT, COUNT_OR_ZERO, FRACTION, NON_NEGATIVE, POSITIVE
from deepbelief.training.finetune import Examples, Tuner, Tuning, finetune, make_tuner, with_head
from deepbelief.training.loop import Run, stream
from deepbelief.training.pilot import choose_weight_decay
from deepbelief.training.pretrain import pretrain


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

    def _learn_targets(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray) -> None:
        """Learn how to scale the targets."""

    def _visible_noise(self) -> float:
        return 0.4 if self.visible_units_ == "gaussian" else 1.0

    def _weigh(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights

    def _read_labelled(
        self, X: Any, y: Any, sample_weight: Any, reset: bool, keep_targets: bool = False
    ) -> tuple[Matrix, np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        matrix, targets = self._read(X, reset), self._read_targets(y, reset and not keep_targets)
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
            matrix, targets, weights = self._read_labelled(X, y, sample_weight, reset=True)
            self._learn_encoder(matrix)
            extra = None if X_unlabeled is None else self._read(X_unlabeled)
            run = self._start_run(matrix, targets, weights, extra)
            self._learn_targets(matrix, targets, weights)
            examples = self._examples(matrix, targets, weights / weights.mean(), run)
            if self.early_stopping:
                examples = self._hold_out(examples, targets, run)
            if extra is not None:
                examples = replace(examples, unlabelled=self.encoder_.rows(extra, run.device).cached())
            self._choose_recipe(examples)
            self._train(examples, run, monitor)
            self._stream: _Stream | None = None
            self._first_rows: FirstRows | None = None
        return self

    @abstractmethod
    def _train(self, examples: Examples, run: Run, monitor: Monitor | None) -> None: ...

    def _examples(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray, run: Run) -> Examples:
        inputs = self.encoder_.rows(matrix, run.device).cached()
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

    def _choose_recipe(self, examples: Examples) -> None:
        given = {f.name: getattr(self, f.name) for f in fields(Recipe) if not isinstance(getattr(self, f.name), str)}
        if "hidden_layer_sizes" in given:
            given["hidden_layer_sizes"] = tuple(layer_sizes(self.hidden_layer_sizes))
        is_intensity, is_classifier = self.visible_units_ == "bernoulli", self._loss is SOFTMAX
        self.recipe_ = choose_recipe(given, self.preset, self.solver, examples, is_intensity, is_classifier)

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
        hidden_units = "bernoulli" if self.solver == "cg" else "relu"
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


@dataclass
class _Stream:
    """What `partial_fit` carries from call to call."""

    tuner: Tuner
    run: Run


@dataclass(eq=False, repr=False, kw_only=True)
class SingleNetwork(Supervised):
    """A supervised model that is one network."""

    def _train(self, examples: Examples, run: Run, monitor: Monitor | None) -> None:
        self.network_ = self._pretrained_network(examples, run, monitor)
        finetune(
            self.network_,
            examples,
            self._tuning(),
            run,
            observer=(lambda: monitor("finetune", self)) if monitor else dict,
        )
        self.network_ = self.network_.to("cpu")

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        """The first rows also set the scaling and pre-train the stack."""
        is_new = not hasattr(self, "network_")
        matrix, targets, weights = self._read_labelled(X, y, sample_weight, is_new, keep_targets=self._loss is SOFTMAX)
        self._first_rows = FirstRows() if is_new else getattr(self, "_first_rows", None)
        restart = self._first_rows and self._first_rows.add(matrix, targets, weights)
        state = getattr(self, "_stream", None)
        if restart:
            matrix, targets, weights = restart
            self._learn_encoder(matrix, streams=True)
            self._learn_targets(matrix, targets, weights)
            self.history_, state = [], None
        run = state.run if state else Run(self._seed(), self._device())
        examples = self._examples(matrix, targets, weights, run)
        if restart:
            self._choose_recipe(examples)
            self.network_ = self._pretrained_network(examples, run)
        if state is None:
            tuner = make_tuner(self.network_.to(run.device, copy=True), examples, self._tuning(), run)
            state = self._stream = _Stream(tuner, run)
        figures = stream(state.tuner, examples.sources, self.recipe_.batch_size, run.seed())
        self.history_.append({"stage": "partial_fit", "rows": len(targets)} | figures)
        self.network_ = state.tuner.network.to("cpu", copy=True)
        return self
