"""The one implementation of `partial_fit`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy.sparse

from deepbelief.engine.loop import Record, Run
from deepbelief.engine.rows import Matrix, dense_block
from deepbelief.estimators.base import Estimator
from deepbelief.estimators.inputs import kept_copy
from deepbelief.kernels.state import Stateful, remember

SETTLED_ROWS = 500  # enough for a column's kind and scale, and few enough to train on again

Chunk = tuple[Any, ...]  # X or its values, and then any targets and weights


@dataclass(eq=False)
class Stream(Stateful):
    """What `partial_fit` carries from call to call.

    A few rows say little about a table's columns. So the first ones are kept, and the model starts again from all
    of them whenever their number has doubled, until it has started from `SETTLED_ROWS` or more.
    """

    run: Run
    learner: Stateful
    first_chunks: tuple[Chunk, ...] = ()
    n_rows: int = SETTLED_ROWS
    n_rows_at_start: int = SETTLED_ROWS

    unsaved = ("first_chunks",)


class Streaming(Estimator, ABC):
    """An estimator that learns from chunks of any size. A chunk that is refused changes nothing."""

    _set_by_first_rows: ClassVar[set[str]] = {"column_kinds", "visible_units", "hidden_units", "hidden_layer_sizes"}

    def _read_chunk(self, matrix: Matrix, *labels: Any) -> Chunk:
        return (matrix,)

    @abstractmethod
    def _start_learner(self, chunk: Chunk, run: Run, is_start: bool, changed: set[str]) -> Stateful:
        """A learner from nothing, or else from the fitted weights under settings of which some have `changed`."""

    @abstractmethod
    def _learn_chunk(self, learner: Any, chunk: Chunk, run: Run, is_start: bool) -> list[Record]:
        """Make one pass, and bring the fitted attributes up to date."""

    def _partial_fit(self, X: Any, *labels: Any) -> Self:
        """Call it inside `_fitting`. `labels` are arrays with an entry for each row."""
        is_new, stream = not hasattr(self, "encoding_"), getattr(self, "_stream", None)
        changed = set() if is_new else self._changed_settings()
        if refused := sorted(changed & self._set_by_first_rows):
            raise ValueError(f"partial_fit cannot go on with another {refused[0]}. Set it back, or call fit.")
        kept: tuple[Chunk, ...] = ()
        n_rows = n_rows_at_start = 0 if is_new else SETTLED_ROWS
        if stream:
            kept, n_rows, n_rows_at_start = stream.first_chunks, stream.n_rows, stream.n_rows_at_start
        is_start = False
        if n_rows_at_start < SETTLED_ROWS:
            kept += ((kept_copy(self, X), *(array.copy() for array in labels)),)
            n_rows += kept[-1][0].shape[0]
            is_start = n_rows >= min(2 * n_rows_at_start, SETTLED_ROWS)
        if is_start:
            X, *labels = map(_joined, zip(*kept, strict=True))  # type: ignore[assignment]
            kept, n_rows_at_start = ((X, *labels),) if n_rows < SETTLED_ROWS else (), n_rows
            chunk = self._read_chunk(self._learn_columns(X, streams=True), *labels)
            self._learn_encoding(chunk[0], streams=True)
            self.history_ = []
        else:
            chunk = self._read_chunk(self._read(X), *labels)
        if is_start or changed or stream is None:
            run = Run(self._seed(), self._device())
            stream = Stream(run, self._start_learner(chunk, run, is_start, changed))
        undo = remember(stream)
        try:
            records = self._learn_chunk(stream.learner, chunk, stream.run, is_start)
        except BaseException:
            undo()
            raise
        self._stream = replace(stream, first_chunks=kept, n_rows=n_rows, n_rows_at_start=n_rows_at_start)
        self.history_ += [{"stage": "partial_fit", "rows": chunk[0].shape[0]} | record for record in records]
        return self


def _joined(parts: tuple[Any, ...]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if tables := [part for part in parts if isinstance(part, pd.DataFrame)]:
        cells = (
            part if isinstance(part, pd.DataFrame) else pd.DataFrame(dense_block(part, slice(None))) for part in parts
        )
        table = pd.concat([part.set_axis(tables[0].columns, axis=1) for part in cells], ignore_index=True)
        return table.astype(dict.fromkeys(tables[0].select_dtypes("category"), "category"))
    if any(scipy.sparse.issparse(part) for part in parts):
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)
