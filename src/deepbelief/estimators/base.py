"""What all estimators share: reading input, seeding, devices, checkpoints and the stack's settings."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Integral
from os import PathLike
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from deepbelief.columns.channels import learn_channel_encoding
from deepbelief.columns.encoding import Encoding
from deepbelief.columns.scaling import learn_encoding
from deepbelief.columns.table import Columns
from deepbelief.engine.checkpoint import Checkpoints, reserved_for_fit
from deepbelief.engine.fingerprint import describe, digest
from deepbelief.engine.loop import Record, Run
from deepbelief.engine.ranks import Ranks
from deepbelief.engine.rows import Matrix, Rows, dense_block
from deepbelief.estimators.inputs import learn_columns, parse
from deepbelief.models.conv import Conv, Shape, pooling_stack, wirings
from deepbelief.models.layer import rows_within
from deepbelief.models.predictor import Predictor
from deepbelief.models.units import GAUSSIAN, HIDDEN_UNITS, VISIBLE_UNITS, Units
from deepbelief.trainers import Trainer, as_trainer
from deepbelief.trainers.base import is_auto
from deepbelief.trainers.pretrain import LayerPlan

Monitor = Callable[[str, Any], dict[str, float]]
MAX_WEIGHTS = 500_000_000
_LOGISTICS = ("verbose", "checkpoint", "device", "distributed")


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator, ABC):
    """The parameters that every estimator takes.

    Parameters
    ----------
    trainer : str, Trainer or list of them
        "cd", "pcd", "cmaes", "ga", "es" or "gradient". A list gives one for each layer. "auto" is "pcd" over mixed
        units and in a DBM, and else "cd".
    visible_units : {"auto", "bernoulli", "gaussian", "mixed"}
        "auto" is Bernoulli for intensities, such as pixels and flags. For other data it is mixed, with a softmax unit
        for each column, but Gaussian in a supervised model or above 300 numbers.
    hidden_units : {"auto", "bernoulli", "relu", "linear"}
        "auto" is ReLU in a supervised model with AdamW, and else Bernoulli.
    column_kinds : dict or None
        "number", "category", "date", "text" or "identifier" for some columns, by name or position. The others'
        kinds are told from the training rows.
    random_state : int, RandomState or None
        The same seed, machine and thread count give the same model. None follows `numpy.random.seed`.
    device : str
        "cpu", "cuda", "mps", or "auto" for the best one present.
    verbose : bool
        Show progress bars on standard error.
    checkpoint : path or None
        A folder in which `fit` saves its state, and from which the same `fit` resumes.
    distributed : bool
        Share the fit among the ranks of the current `torch.distributed` process group.

    Attributes
    ----------
    columns_ : Columns
        What each column was taken for; `columns_[i].kind` names it.
    history_ : list of dict
        One record for each epoch of each stage, ready for `pandas.DataFrame`.
    input_shape_ : tuple or None
        The shape of a row, if X held signals or pictures.
    visible_units_ : str
        The visible units that were used.
    """

    trainer: str | Trainer | Sequence[str | Trainer] = "auto"
    visible_units: str = "auto"
    hidden_units: str = "auto"
    column_kinds: dict[Any, str] | None = None
    random_state: int | np.random.RandomState | None = None
    device: str | torch.device = "cpu"
    verbose: bool | int = 0
    checkpoint: str | PathLike[str] | None = None
    distributed: bool = False

    input_shape_ = cast(Shape | None, None)

    _is_supervised: ClassVar[bool] = False
    _keeps_numbers: ClassVar[bool] = False
    _automatic_trainer: ClassVar[str] = "cd"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "trainer": [str, Trainer, list, tuple],
        "visible_units": [StrOptions({"auto", *VISIBLE_UNITS})],
        "hidden_units": [StrOptions({"auto", *HIDDEN_UNITS})],
        "column_kinds": [dict, None],
        "random_state": ["random_state"],
        "device": [str, torch.device],
        "verbose": ["verbose"],
        "checkpoint": [str, PathLike, None],
        "distributed": ["boolean"],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn, and `trainer__k` also reaches a trainer given by name. A shared trainer is copied."""
        if any(name.startswith("trainer__") for name in params):
            params["trainer"] = copy.copy(self._as_trainer(params.get("trainer", self.trainer)))
        return super().set_params(**params)

    @property
    def visible_units_(self) -> str:
        return self.encoding_.visible_units.name

    @abstractmethod
    def as_predictor(self) -> Predictor:
        """The fitted model from scaled inputs to probabilities, predictions or codes."""

    def _predict(
        self, X: Any, finish: Callable[[Predictor, torch.Tensor], torch.Tensor] = Predictor.result
    ) -> np.ndarray:
        rows, predictor = self._rows(X), self.as_predictor().to(self._device())
        return rows.collect(
            lambda inputs: finish(predictor, predictor.features(inputs)), at_most=predictor.rows_at_once
        ).numpy()

    def parsed_inputs(self, X: Any) -> np.ndarray:
        """X as float64 values, with NaN for a missing cell: the input of the exported ONNX graph."""
        return dense_block(self._read(X), slice(None)).astype(np.float64)

    def scaled_inputs(self, X: Any) -> torch.Tensor:
        """X as the network sees it, on the CPU: the input of the module that `to_torch` returns."""
        return self._rows(X).collect(torch.clone, "cpu")

    def to_torch(self) -> torch.nn.Module:
        """A copy of the network as a module, from `scaled_inputs(X)` to logits, scaled targets or codes."""
        check_is_fitted(self, "encoding_")
        return self.as_predictor().module()

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that fails or is interrupted leaves the estimator as it was."""
        self._validate_params()
        before = dict(vars(self))
        try:
            with reserved_for_fit(self.checkpoint, self.distributed):
                yield
        except BaseException:
            self.__dict__ = before
            raise
        self.note_settings()

    def note_settings(self) -> None:
        """Take the present settings as those of the fitted state, so that `partial_fit` can tell what changes."""
        self._fitted_settings = self._settings()

    def _settings(self) -> dict[str, Any]:
        return {field.name: describe(getattr(self, field.name)) for field in fields(self)}

    def _changed_settings(self) -> set[str]:
        return {name for name, value in self._settings().items() if value != self._fitted_settings[name]}

    def _device(self) -> torch.device:
        if self.device == "cpu":
            return torch.device("cpu")
        present = torch.accelerator.current_accelerator(check_available=True)
        if self.device == "auto":
            return present or torch.device("cpu")
        if str(self.device).split(":")[0] not in ("cpu", present and present.type):
            raise ValueError(f"device={self.device!r} is not available here. Use 'cpu' or 'auto'.")
        return torch.device(self.device)

    def _read(self, X: Any, reset: bool = False) -> Matrix:
        """Check X, and return its values. `reset` fits the columns to it."""
        if reset:
            return self._learn_columns(X)
        if not hasattr(self, "columns_"):
            check_is_fitted(self, "columns_")
        return parse(self, X)

    def _learn_columns(self, X: Any, streams: bool = False) -> Matrix:
        return learn_columns(self, X, streams)

    def _learn_encoding(self, matrix: Matrix, streams: bool = False) -> None:
        self.columns_: Columns
        if self.input_shape_:
            self.encoding_: Encoding = learn_channel_encoding(
                matrix, self.columns_, self.input_shape_, self.visible_units
            )
            return
        self.encoding_ = learn_encoding(
            matrix, self.columns_, self.visible_units, self._is_supervised, streams, self._keeps_numbers
        )

    def _rows(self, X: Any) -> Rows:
        matrix = self._read(X)
        return self.encoding_.rows(matrix, self._device())

    def _seed(self, random_state: Any = None) -> int:
        state = self.random_state if random_state is None else random_state
        return int(state) if isinstance(state, Integral) else int(check_random_state(state).randint(2**31 - 1))

    def _start_run(self, *data: Matrix | None) -> Run:
        """`data` is everything that the result depends on besides the settings."""
        ranks = Ranks.joined(self.distributed)
        seed, checkpoints = ranks.gather(self._seed())[0], None
        identity = self._identity(data) if self.checkpoint or ranks.size > 1 else ""
        if len(set(ranks.gather(identity))) > 1:
            raise ValueError("Every rank of a distributed fit must have the same data and settings.")
        if self.checkpoint:
            checkpoints = Checkpoints(self.checkpoint, identity, seed, ranks)
            seed = checkpoints.seed
        run = Run(seed, self._device(), bool(self.verbose), checkpoints, ranks)
        self.history_: list[Record] = run.history
        self._stream: Any = None
        return run

    def _identity(self, data: Sequence[Matrix | None]) -> str:
        settings = {name: value for name, value in self._settings().items() if name not in _LOGISTICS}
        return digest([type(self).__name__, settings, self.columns_, self.input_shape_], data)

    def _layer_plans(
        self,
        sizes: Sequence[int | Conv],
        epochs: int | str | None,
        automatic_epochs: int,
        batch_size: int,
        hidden_units: Units,
        below: Rows | None = None,
    ) -> list[LayerPlan]:
        """`hidden_units` is what "auto" stands for. Every layer is checked before any is trained.

        `below` are real features for the layers to take in place of the encoding's inputs.
        """
        named = self.trainer if isinstance(self.trainer, list | tuple) else [self.trainer] * len(sizes)
        if len(named) != len(sizes):
            raise ValueError(f"There are {len(named)} trainers for {len(sizes)} layers; give one, or one a layer.")
        automatic = "pcd" if self.encoding_.visible_units.are_grouped else self._automatic_trainer
        named = [automatic if is_auto(name) else name for name in named]
        hidden_units = HIDDEN_UNITS.get(self.hidden_units, hidden_units)
        plans, n_visible, visible_units = [], self.encoding_.width, self.encoding_.visible_units
        n_visible, visible_units = (n_visible, visible_units) if below is None else (below.width, GAUSSIAN)
        for name, (n_hidden, wiring) in zip(named, wirings(sizes, self.input_shape_), strict=True):
            trainer, n_visible = self._as_trainer(name), wiring.weight_rows(n_visible)
            if n_visible * n_hidden > MAX_WEIGHTS:
                raise ValueError(
                    f"A layer of {n_visible:,} x {n_hidden:,} passes the limit of {MAX_WEIGHTS:,} weights."
                )
            trainer.check(n_visible, n_hidden)
            has_budget = trainer.max_evaluations is not None or trainer.max_seconds is not None
            if epochs is None and not has_budget:
                raise ValueError("With no limit on the epochs, the trainer needs max_evaluations or max_seconds.")
            passes = (None if has_budget else automatic_epochs) if isinstance(epochs, str) else epochs
            is_capped = not wiring.is_dense and (self._is_supervised or is_auto(getattr(self, "batch_size", None)))
            rows = min(batch_size, rows_within(n_hidden * wiring.n_positions, 2**19)) if is_capped else batch_size
            rows, units = int(trainer.batch_size or rows), (visible_units, hidden_units)
            plans.append(LayerPlan(trainer, n_hidden, *units, passes, rows, self._visible_noise(), wiring))
            n_visible, visible_units = plans[-1].n_features, hidden_units.as_visible
        return plans

    def _with_filters(self, sizes: Sequence[int | Conv]) -> list[int | Conv]:
        """Signals and pictures get convolutional layers under the dense ones, unless the user has given some."""
        is_wanted = self.input_shape_ and not any(isinstance(size, Conv) for size in sizes)
        return [*pooling_stack(self.input_shape_), *sizes] if is_wanted and self.input_shape_ else list(sizes)

    def _as_trainer(self, trainer: Any) -> Trainer:
        return as_trainer(trainer)

    def _visible_noise(self) -> float:
        return 0.5


def layer_sizes(sizes: Any, takes_filters: bool = True) -> list[Any]:
    listed = list(sizes) if np.iterable(sizes) else [sizes]
    counts = [size for size in listed if not (takes_filters and isinstance(size, Conv))]
    if not listed or not all(isinstance(size, Integral) and int(size) > 0 for size in counts):
        kinds = "positive integers or Conv layers" if takes_filters else "positive integers"
        raise ValueError(f"hidden_layer_sizes must be one or more {kinds}, not {sizes!r}.")
    return [size if isinstance(size, Conv) else int(size) for size in listed]
