"""What the classifiers and the regressors share: pre-train a stack once, and fine-tune a committee from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_consistent_length

from deepbelief.engine.loop import Run
from deepbelief.engine.rows import Matrix, Rows, dense_block, fixed_sample
from deepbelief.estimators import splitting
from deepbelief.estimators.base import Estimator, Monitor, layer_sizes
from deepbelief.estimators.dbn import DBN
from deepbelief.estimators.inputs import on_host
from deepbelief.finetuning.boosting import Boosting, Stage, boost
from deepbelief.finetuning.committee import Committee, Problem
from deepbelief.finetuning.examples import Examples, InputLayout, Split
from deepbelief.finetuning.members import features_of
from deepbelief.finetuning.pictures import convolutional_plan
from deepbelief.finetuning.recipe import (
    PRESETS,
    PRETRAIN_BATCH,
    Plan,
    Recipe,
    Situation,
    choose_plan,
    is_large,
    outnumber_labels,
)
from deepbelief.finetuning.review import check_sound, importances
from deepbelief.finetuning.signals import N_THRESHOLDS, learn_front, stepped
from deepbelief.models.conv import Conv, dilated_bank, wirings
from deepbelief.models.layer import Layer
from deepbelief.models.losses import SOFTMAX, Loss
from deepbelief.models.network import Network
from deepbelief.models.predictor import Predictor
from deepbelief.models.units import BERNOULLI, RELU
from deepbelief.trainers import ES, Trainer
from deepbelief.trainers.base import AUTO, COUNT, COUNT_OR_ZERO, FRACTION, NON_NEGATIVE, POSITIVE, is_auto
from deepbelief.trainers.pretrain import pretrain

HELD_OUT_RESULTS = ("oof_score_", "intervals_")
_ROWS_THAT_SHOW_PIXELS = 500


@dataclass(eq=False, repr=False)
class _Sizes:
    hidden_layer_sizes: Any = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class Supervised(_Sizes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC):
    """The parameters of the classifiers and the regressors. A setting that is given holds for every member.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int and Conv, or "auto"
        From the bottom up. Signals and pictures get convolutional layers beneath these, if none is given.
    preset : {"fast", "balanced", "best"}
        How much time to spend.
    cv : "auto", int, splitter or None
        The folds over which members are trained and judged. None is exactly one network. "auto" is a few folds, one
        split on large data, and None with `solver="cg"`, `head_epochs` or `early_stopping`.
    pretrain_epochs : int or "auto"
        Passes for each layer. 0 is the control without pre-training.
    head_epochs, finetune_epochs : int, and int or "auto"
        Passes that train the last layer alone, and then passes that train all layers.
    solver : {"adamw", "cg"}
        "cg" is the papers' conjugate gradient. It makes "auto" mean their choices: binary hidden units, batches
        of 1000 and no regulariser. Its `weight_decay` is an L2 penalty on the summed loss.
    batch_size, learning_rate, weight_decay : number or "auto"
        Of fine-tuning. Pre-training takes batches of 100, unless its trainer has a `batch_size`.
    dropout, input_dropout, input_noise : float or "auto"
        The shares of hidden units and of inputs that are dropped, and the spread of the noise on the scaled inputs.
    adversarial_radius : float or "auto"
        How far each scaled row is pushed, in training, the way that raises its loss fastest.
    finetune_unlabeled : bool
        False leaves `X_unlabeled` to pre-training alone.
    early_stopping, validation_fraction, n_iter_no_change : bool, float and int
        For one network: hold out `validation_fraction` of the rows, stop after `n_iter_no_change` epochs without a
        lower loss on them, and keep the best weights.

    Attributes
    ----------
    recipe_ : Recipe
        The sizes and lengths that were used, and the setting with the largest vote.
    oof_score_ : float
        `score` on held-out rows, each predicted by the members that did not train on it. The vote was chosen on the
        same rows, so on a small table it is a little high.
    feature_importances_ : ndarray
        Each column's share of the change in the predictions when its cells are swapped between rows. Signals with
        automatic filters have none.
    """

    preset: str = "balanced"
    cv: Any = "auto"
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
    finetune_unlabeled: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10

    _is_supervised = True
    _parameter_constraints = Estimator._parameter_constraints | {
        "hidden_layer_sizes": ["array-like", Integral, Conv, AUTO],
        "preset": [StrOptions(set(PRESETS))],
        "cv": [
            AUTO,
            Interval(Integral, 2, splitting.MOST_FOLDS, closed="both"),
            HasMethods("split"),
            list,
            tuple,
            None,
        ],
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
        "finetune_unlabeled": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [COUNT],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    @abstractmethod
    def _loss(self) -> Loss: ...

    @abstractmethod
    def _read_targets(self, y: Any, reset: bool) -> np.ndarray:
        """Check y, and return class numbers or a matrix."""

    @abstractmethod
    def _target_rows(self, targets: np.ndarray, device: torch.device) -> Rows:
        """What the outputs should predict."""

    @abstractmethod
    def _prepare(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray, streams: bool) -> np.ndarray:
        """Set `predictor_` to all that it holds but its networks, and return the weights to train with."""

    @abstractmethod
    def _use_held_out(self, committee: Committee, vote: torch.Tensor, targets: np.ndarray, weights: np.ndarray) -> None:
        """Score and calibrate, from the out-of-fold vote on the committee's held-out rows."""

    def as_predictor(self) -> Predictor:
        return self.predictor_

    def _as_trainer(self, trainer: Any) -> Trainer:
        """By name alone, ES gets the objective whose features predict best."""
        return (
            ES(fitness="sparse")
            if isinstance(trainer, str) and trainer.lower() == "es"
            else super()._as_trainer(trainer)
        )

    def _visible_noise(self) -> float:
        return 0.4 if self.encoding_.visible_units.have_density else 1.0

    def _weigh(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights

    def _labels(self, y: Any, sample_weight: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        targets = self._read_targets(on_host(y), reset)
        if not len(targets):
            raise ValueError("y has no rows.")
        return targets, _check_sample_weight(
            on_host(sample_weight), targets, dtype=np.float64, ensure_non_negative=True
        )

    def _weighted(self, matrix: Matrix, targets: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
        """The rows that have any weight, with their targets and weights, and a mask of them."""
        check_consistent_length(matrix, targets)
        weights = self._weigh(targets, weights)
        is_kept = weights > 0
        if not is_kept.any():
            raise ValueError("Sample weights must contain at least one non-zero number.")
        return *((part if is_kept.all() else part[is_kept]) for part in (matrix, targets, weights)), is_kept

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_unlabeled: Any = None,
        monitor: Monitor | None = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Pre-train and fine-tune.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
        y : array
        sample_weight : array or None
        X_unlabeled : like X, or None
            More rows, for pre-training and, if they outnumber the labelled ones, for fine-tuning too.
        monitor : callable or None
            `monitor(stage, model)` runs after each epoch, and the dict it returns joins `history_`. In the stage
            "pretrain" the model is a `DBN` of the layers so far; in "finetune" it is this estimator.
        groups : array or None
            Rows of one group, such as a patient's, are held out together.
        X_val, y_val : like X and y, or None
            Rows to judge the members on, in place of folds. No member trains on them.
        """
        with self._fitting():
            for name in (*HELD_OUT_RESULTS, "feature_importances_"):
                self.__dict__.pop(name, None)
            matrix = self._read(X, reset=True)
            all_targets, weights = self._labels(y, sample_weight, reset=True)
            matrix, targets, weights, is_kept = self._weighted(matrix, all_targets, weights)
            extra = None if X_unlabeled is None else self._read(X_unlabeled)
            self._learn_encoding_beside(matrix, extra)
            groups, held_out = _group_numbers(groups, all_targets), self._validation_rows(X_val, y_val)
            run = self._start_run(matrix, targets, weights, extra, groups, *(held_out or ()))
            training_weights = self._prepare(matrix, targets, weights, streams=False)
            inputs, n_rows = self.encoding_.rows(matrix, run.device), len(targets)
            is_big = is_large(
                n_rows + (0 if extra is None else extra.shape[0]), self.input_shape_ or (self.n_features_in_,)
            )
            if held_out:
                splits = [Split(np.arange(n_rows), n_rows + np.arange(len(held_out[1])))]
                inputs += self.encoding_.rows(held_out[0], run.device)
                factors = self._weigh_like(targets, weights, held_out[1])
                targets = np.concatenate([targets, held_out[1]])
                weights, training_weights = np.append(weights, factors), np.append(training_weights, factors)
            elif self._has_own_folds():
                splits = splitting.by_splitter(self.cv, np.zeros((len(is_kept), 1)), all_targets, groups, is_kept)
            else:
                splits = self._splits(
                    targets, None if groups is None else pd.factorize(groups[is_kept])[0], is_big, run.seed()
                )
            examples = self._examples(inputs, targets, training_weights / training_weights.mean(), run)
            examples = replace(
                examples, unlabelled=None if extra is None else self.encoding_.rows(extra, run.device).cached()
            )
            if self._takes_front():
                examples = self._behind_front(examples, n_rows, run)
            plan = self._plan(examples, is_big, is_single=self._is_one_network() or not len(splits[0].held_out))
            committee = self._train(
                Problem(examples, splits, self._layout(run), self._loss, self.predictor_), plan, run, monitor
            )
            if committee.judge is not None:
                rows = committee.held_rows
                self._use_held_out(committee, committee.out_of_fold(self.predictor_), targets[rows], weights[rows])
        return self

    def _learn_encoding_beside(self, matrix: Matrix, extra: Matrix | None) -> None:
        """A few rows may not show that the columns are pixels. All else is scaled by the labelled rows alone."""
        if extra is not None and matrix.shape[0] < _ROWS_THAT_SHOW_PIXELS:
            more = dense_block(extra, fixed_sample(extra.shape[0], _ROWS_THAT_SHOW_PIXELS))
            self._learn_encoding(np.concatenate([dense_block(matrix, slice(None)), more]))
            if self.encoding_.visible_units.is_binary:
                return
        self._learn_encoding(matrix)

    def _takes_front(self) -> bool:
        """Signals get fixed filters, unless the user asks for some to fine-tune."""
        sizes = [] if is_auto(self.hidden_layer_sizes) else layer_sizes(self.hidden_layer_sizes)
        return len(self.input_shape_ or ()) == 2 and not any(isinstance(size, Conv) for size in sizes)

    def _behind_front(self, examples: Examples, n_training: int, run: Run) -> Examples:
        """Make a bank of filters the predictor's front, and return what it makes of the examples."""
        assert self.input_shape_ is not None
        rows, preset = examples.all_inputs, PRESETS[self.preset]
        affordable = int(preset.multiplies / 200 / (len(rows) * self.input_shape_[1] * N_THRESHOLDS))
        bank = dilated_bank(self.input_shape_, min(max(affordable, 32), preset.bank_filters))
        if isinstance(self.trainer, list | tuple):
            raise ValueError("The automatic filters for signals take one trainer for all layers, not a list.")
        # Pre-trained filters did no better than random ones on held-out signals, so they are for those who ask.
        plans = self._layer_plans([bank], self.pretrain_epochs, int(not is_auto(self.trainer)), PRETRAIN_BATCH, RELU)
        (layer,) = pretrain(plans, rows, run, first_number=0)
        front = learn_front(stepped(layer, rows, run.noise()), examples, n_training)
        self.predictor_: Predictor = replace(self.predictor_, front=front.to("cpu"))
        return examples.through(front, front.width)

    def _validation_rows(self, X_val: Any, y_val: Any) -> tuple[Matrix, np.ndarray] | None:
        if (X_val is None) != (y_val is None):
            raise ValueError("Give both X_val and y_val, or neither.")
        if X_val is None:
            return None
        if self.cv is not None and not isinstance(self.cv, str):
            raise ValueError("X_val takes the place of folds, so leave cv as 'auto', or None for one network.")
        matrix, targets = self._read(X_val), self._read_targets(on_host(y_val), reset=False)
        check_consistent_length(matrix, targets)
        return matrix, targets

    def _weigh_like(self, targets: np.ndarray, weights: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Weights for validation rows, on the scale of the training rows'."""
        factors = self._weigh(others, np.ones(len(others)))
        return factors * weights.mean() / factors.mean()

    def _has_own_folds(self) -> bool:
        return self.cv is not None and not isinstance(self.cv, str | Integral)

    def _one_network_settings(self) -> dict[str, bool]:
        """The settings that are defined for one network alone, and whether each is in use."""
        return {
            "solver='cg'": self.solver == "cg",
            "head_epochs": self.head_epochs > 0,
            "early_stopping": self.early_stopping,
        }

    def _is_one_network(self) -> bool:
        in_use = [name for name, is_used in self._one_network_settings().items() if is_used]
        if in_use and self.cv is not None and not isinstance(self.cv, str):
            raise ValueError(f"{in_use[0]} trains without folds, so leave cv as 'auto' or None.")
        return self.cv is None or bool(in_use)

    def _splits(self, targets: np.ndarray, groups: np.ndarray | None, is_big: bool, seed: int) -> list[Split]:
        n_rows, are_classes = len(targets), self._loss is SOFTMAX
        strata = targets if are_classes else targets[:, 0]
        if self._is_one_network():
            if not self.early_stopping:
                return splitting.unsplit(n_rows)
            if groups is None:
                return splitting.held_out_share(self.validation_fraction, strata, are_classes, seed)
            n_folds = max(round(1 / self.validation_fraction), 2)
            return [next(splitting.dealt(n_folds, strata, are_classes, groups, seed))]
        if not isinstance(self.cv, str):
            return list(splitting.dealt(self.cv, strata, are_classes, groups, seed))
        if not is_big and n_rows <= PRESETS[self.preset].most_folded_rows:
            folds = splitting.dealt(PRESETS[self.preset].n_folds, strata, are_classes, groups, seed)
            return [Split(train, held[fixed_sample(len(held), splitting.MOST_JUDGED)]) for train, held in folds]
        return [next(splitting.dealt(round(1 / splitting.large_data_share(n_rows)), strata, are_classes, groups, seed))]

    def _examples(self, inputs: Rows, targets: np.ndarray, weights: np.ndarray, run: Run) -> Examples:
        column = torch.tensor(weights, dtype=torch.float32, device=run.device).unsqueeze(1)
        return Examples(inputs.cached(), self._target_rows(targets, run.device).cached(), Rows.of(column))

    def _layout(self, run: Run) -> InputLayout:
        encoding, front = self.encoding_, self.predictor_.front
        if front is not None:
            return InputLayout(torch.arange(front.width, device=run.device), front.width)
        return InputLayout(torch.from_numpy(encoding.owners).to(run.device), encoding.n_plain)

    def _plan(self, examples: Examples, is_big: bool, is_single: bool, streams: bool = False) -> Plan:
        values = {field.name: getattr(self, field.name, "auto") for field in fields(Recipe)}
        given = {name: value for name, value in values.items() if not isinstance(value, str)}
        if "hidden_layer_sizes" in given:
            given["hidden_layer_sizes"] = tuple(layer_sizes(self.hidden_layer_sizes))
        if "pretrain_epochs" in given or not is_auto(self.trainer):
            given["is_pretrained"] = self.pretrain_epochs != 0 or is_single  # one network starts as its trainer would
        has_front = self.predictor_.front is not None
        is_intensity = self.encoding_.visible_units.is_binary and not has_front
        is_taught = self.finetune_unlabeled and self.solver != "cg" and outnumber_labels(examples)
        situation = Situation(
            self.preset, self.solver, is_big, is_single, is_intensity, self._loss is SOFTMAX, streams, is_taught
        )
        wirings(given.get("hidden_layer_sizes", ()), self.input_shape_)  # refuses filters that do not fit the rows
        if self.input_shape_ and not has_front:
            plan = convolutional_plan(given, situation, self.input_shape_, examples)
        else:
            plan = choose_plan(given, situation, examples)
        patience = self.n_iter_no_change if self.early_stopping else np.inf
        return replace(plan, head_epochs=self.head_epochs, patience=patience)

    def _pretrained(self, rows: Rows, plan: Plan, run: Run, monitor: Monitor | None = None) -> Network:
        hidden_units = BERNOULLI if self.solver == "cg" else RELU
        front = self.predictor_.front
        plans = self._layer_plans(
            plan.hidden_layer_sizes,
            self.pretrain_epochs,
            plan.pretrain_epochs,
            PRETRAIN_BATCH,
            hidden_units,
            rows if front else None,
        )

        def observer(layers: list[Layer]) -> dict[str, float]:
            return monitor("pretrain", DBN.around(self, layers)) if monitor and not front else {}

        return features_of(pretrain(plans, rows, run, observer=observer), plans[0].probe(rows))

    def _boosting(self) -> Boosting:
        return Boosting()

    def _note_stages(self, stages: list[Stage], committee: Committee, run: Run, monitor: Monitor | None) -> None:
        """After each stage of a boosted model."""

    def _watcher(self, monitor: Monitor | None) -> Any:
        def observe(predictor: Predictor) -> dict[str, float]:
            self.predictor_ = predictor.simplest()
            return monitor("finetune", self) if monitor else {}

        return monitor and observe

    def _train(self, problem: Problem, plan: Plan, run: Run, monitor: Monitor | None) -> Committee:
        committee, stages = Committee(problem, plan, run, self._watcher(monitor)), []
        self.recipe_ = plan.recipe(plan.settings[0])
        for stage in boost(
            committee, lambda: self._pretrained(problem.examples.all_inputs, plan, run, monitor), self._boosting()
        ):
            stages.append(stage)
            self._note_stages(stages, committee, run, monitor)
        self.recipe_ = plan.recipe(next(iter(committee.vote)).setting)
        self.predictor_ = committee.predictor() if stages else committee.predictor().simplest()
        # A run too short to move the weights has not collapsed, and a line search never goes uphill.
        could_learn = plan.epochs * len(problem.examples.inputs) / plan.batch_size * self.recipe_.learning_rate > 2
        check_sound(self.predictor_, problem, could_learn and plan.solver != "cg")
        if self.predictor_.front is None:
            self.feature_importances_ = importances(self.predictor_, problem, self.n_features_in_, run.seed())
        return committee

    @property
    def _n_features_out(self) -> int:
        return self.predictor_.networks[0].widths[-2]

    def _behind(self, rows: Rows) -> Rows:
        """What the networks see."""
        front = self.predictor_.front
        return rows if front is None else rows.map(front.to(self._device()), front.width)

    def transform(self, X: Any) -> np.ndarray:
        """The top hidden layer of the member with the largest vote, as float32."""
        rows, trend = self._behind(self._rows(X)), self.predictor_.trend
        rows = rows if trend is None else rows.map(trend.to(self._device()).confine, rows.width)
        return rows.collect(self.predictor_.networks[0][:-1].to(self._device()), "cpu").numpy()


def _group_numbers(groups: Any, targets: np.ndarray) -> np.ndarray | None:
    if groups is None:
        return None
    check_consistent_length(groups, targets)
    numbers = pd.factorize(np.asarray(groups).ravel(), sort=np.asarray(groups).dtype.kind != "O")[0]
    if (numbers < 0).any():
        raise ValueError("groups has a missing entry.")
    return numbers
