"""What all estimators share: reading input, seeding, devices, checkpoints and the stack's settings."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from deepbelief.core.rows import Rows
from deepbelief.estimators.encoder import Encoder, Matrix
from deepbelief.estimators.identity import describe, digest
from deepbelief.estimators.networks import as_sequential, network_of
from deepbelief.estimators.scaling import learn_encoder
from deepbelief.estimators.schema import Schema
from deepbelief.trainers import Trainer, as_trainer
from deepbelief.training.checkpoint import Checkpoints
from deepbelief.training.loop import Record, Run
from deepbelief.training.pretrain import LayerPlan
from deepbelief.training.team import Team

Monitor = Callable[[str, Any], dict[str, float]]
MAX_WEIGHTS = 500_000_000
_LOGISTICS = ("verbose", "checkpoint", "device", "distributed")


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator):
    """The parameters that every estimator takes.

    Parameters
    ----------
    trainer : str, Trainer or list of them
        "cd", "pcd", "cmaes", "ga", "es" or "gradient". A list gives one for each layer.
    visible_units : {"auto", "bernoulli", "gaussian"}
        "auto" is Bernoulli for intensities, such as pixels and flags, and Gaussian for measurements.
    hidden_units : {"auto", "bernoulli", "relu", "linear"}
    random_state : int, RandomState or None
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
    history_ : list of dict
        One record for each epoch of each stage, ready for `pandas.DataFrame`.
    visible_units_ : str
        The visible units that were used.
    """

    trainer: str | Trainer | Sequence[str | Trainer] = "cd"
    visible_units: str = "auto"
    hidden_units: str = "auto"
    random_state: int | np.random.RandomState | None = None
    device: str | torch.device = "cpu"
    verbose: bool | int = 0
    checkpoint: str | PathLike[str] | None = None
    distributed: bool = False

    _is_supervised: ClassVar[bool] = False
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "trainer": [str, Trainer, list, tuple],
        "visible_units": [StrOptions({"auto", "bernoulli", "gaussian"})],
        "hidden_units": [StrOptions({"auto", "bernoulli", "relu", "linear"})],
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
            params["trainer"] = copy.copy(as_trainer(params.get("trainer", self.trainer)))
        return super().set_params(**params)

    @property
    def visible_units_(self) -> str:
        return self.encoder_.visible_units

    def scaled_inputs(self, X: Any) -> torch.Tensor:
        """X as the network sees it, on the CPU: the input of the module that `to_torch` returns."""
        return self._rows(X).collect(torch.clone, "cpu")

    def to_torch(self) -> torch.nn.Module:
        """A copy of the network as an `nn.Sequential`, from `scaled_inputs(X)` to logits, scaled targets or codes."""
        return as_sequential(network_of(self))

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """A fit that fails or is interrupted leaves the estimator as it was."""
        self._validate_params()
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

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
        """Check X, and return its numbers and category codes. A numeric array is not copied."""
        if not reset and not hasattr(self, "encoder_"):
            check_is_fitted(self, "encoder_")
        table = _as_table(X, has_categories=not reset and bool(self.schema_.categories))
        if table is None:
            if reset:
                self.schema_: Schema = Schema({})
            return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        validate_data(self, table, reset=reset, skip_check_array=True)
        if table.empty:
            raise ValueError(f"X is empty: it has {table.shape[0]} rows and {table.shape[1]} columns.")
        if reset:
            self.schema_ = Schema.learn(table)
        return self.schema_.to_matrix(table)

    def _learn_encoder(self, matrix: Matrix, streams: bool = False) -> None:
        sizes = {position: len(names) for position, names in self.schema_.categories.items()}
        self.encoder_: Encoder = learn_encoder(matrix, sizes, self.visible_units, self._is_supervised, streams)

    def _rows(self, X: Any) -> Rows:
        matrix = self._read(X)
        return self.encoder_.rows(matrix, self._device())

    def _seed(self, random_state: Any = None) -> int:
        state = self.random_state if random_state is None else random_state
        if state is None:  # NumPy's global generator is not ours to advance
            return int(np.random.default_rng().integers(2**31))
        return int(state) if isinstance(state, Integral) else int(check_random_state(state).randint(2**31 - 1))

    def _start_run(self, *data: Matrix | None) -> Run:
        """`data` is everything that the result depends on besides the settings."""
        team = Team.joined() if self.distributed else Team()
        seed, checkpoints = team.gather(self._seed())[0], None
        identity = self._identity(data) if self.checkpoint or team.size > 1 else ""
        if len(set(team.gather(identity))) > 1:
            raise ValueError("Every rank of a distributed fit must have the same data and settings.")
        if self.checkpoint:
            checkpoints = Checkpoints(self.checkpoint, identity, seed, team)
            seed = checkpoints.seed
        run = Run(seed, self._device(), bool(self.verbose), checkpoints, team)
        self.history_: list[Record] = run.history
        return run

    def _identity(self, data: Sequence[Matrix | None]) -> str:
        settings = {name: value for name, value in self.get_params(deep=False).items() if name not in _LOGISTICS}
        return digest([type(self).__name__, describe(settings), repr(self.schema_)], data)

    def _layer_plans(
        self, sizes: Sequence[int], epochs: int | str | None, automatic_epochs: int, batch_size: int, hidden_units: str
    ) -> list[LayerPlan]:
        """`hidden_units` is what "auto" stands for. Every layer is checked before any is trained."""
        named = self.trainer if isinstance(self.trainer, list | tuple) else [self.trainer] * len(sizes)
        if len(named) != len(sizes):
            raise ValueError(f"There are {len(named)} trainers for {len(sizes)} layers; give one, or one a layer.")
        hidden_units = hidden_units if self.hidden_units == "auto" else self.hidden_units
        plans, n_visible, visible_units = [], self.encoder_.width, self.encoder_.visible_units
        for trainer, n_hidden in zip(map(as_trainer, named), sizes, strict=True):  # type: ignore[arg-type]
            if n_visible * n_hidden > MAX_WEIGHTS:
                raise ValueError(
                    f"A layer of {n_visible:,} x {n_hidden:,} passes the limit of {MAX_WEIGHTS:,} weights."
                )
            trainer.check(n_visible, n_hidden)
            has_budget = trainer.max_evaluations is not None or trainer.max_seconds is not None
            if epochs is None and not has_budget:
                raise ValueError("With no limit on the epochs, the trainer needs max_evaluations or max_seconds.")
            passes = (None if has_budget else automatic_epochs) if isinstance(epochs, str) else epochs
            rows = trainer.batch_size or batch_size
            plans.append(LayerPlan(trainer, n_hidden, visible_units, hidden_units, passes, rows, self._visible_noise()))
            n_visible, visible_units = n_hidden, "bernoulli" if hidden_units == "bernoulli" else "gaussian"
        return plans

    def _visible_noise(self) -> float:
        return 0.5


def layer_sizes(sizes: Any) -> list[int]:
    listed = list(sizes) if np.iterable(sizes) else [sizes]
    if not listed or not all(isinstance(size, Integral) and int(size) > 0 for size in listed):
        raise ValueError(f"hidden_layer_sizes must be one or more positive integers, not {sizes!r}.")
    return [int(size) for size in listed]


def epochs_for(steps: float, n_rows: int, batch_size: int) -> int:
    """The passes that make about this many steps."""
    return max(1, round(steps / math.ceil(n_rows / batch_size)))


def _as_table(X: Any, has_categories: bool) -> pd.DataFrame | None:
    """X as a DataFrame if it needs the schema, and None if it is plain numbers."""
    if isinstance(X, pd.DataFrame):
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes)
        return None if is_plain and not has_categories and not X.empty else X
    if hasattr(X, "to_pandas"):
        return _as_table(X.to_pandas(), has_categories)
    if isinstance(X, list | tuple | np.ndarray):
        cells = np.asarray(X)
        has_text = cells.dtype.kind in "OU" and any(cell is None or isinstance(cell, str) for cell in cells.flat)
        if cells.ndim == 2 and (has_text or has_categories):
            return pd.DataFrame(X)
    return None
