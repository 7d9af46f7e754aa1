"""Data as a source of float32 rows, made on demand, so that no stage needs the whole of it in memory."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from deepbelief.kernels.state import Fixed

Index = np.ndarray | slice
Matrix = Any  # a 2-D NumPy array, memory-mapped or not, or a CSR matrix
_CHUNK_CELLS = 2**21
_CACHE_CELLS = 2**23
_CHUNK_ROWS = 2048  # bounds what wide layers make of a chunk of narrow rows


class Rows(Fixed):
    """`take` returns a tensor that the caller must not overwrite."""

    def __init__(self, n_rows: int, width: int, take: Callable[[Index], Tensor], cheap: bool = False) -> None:
        self.n_rows, self.width, self.take, self._cheap = n_rows, width, take, cheap

    @classmethod
    def of(cls, matrix: Tensor) -> "Rows":
        def take(index: Index) -> Tensor:
            if isinstance(index, slice):
                return matrix[index]
            return matrix.index_select(0, torch.as_tensor(index).to(matrix.device, non_blocking=True))

        return cls(len(matrix), matrix.shape[1], take, cheap=True)

    def __len__(self) -> int:
        return self.n_rows

    @property
    def chunk_rows(self) -> int:
        """How many rows to make at a time."""
        return max(1, min(_CHUNK_CELLS // self.width, _CHUNK_ROWS))

    def chunks(self, at_most: int | None = None) -> Iterator[slice]:
        size = min(self.chunk_rows, at_most or self.chunk_rows)
        return (slice(start, start + size) for start in range(0, self.n_rows, size))

    def map(self, function: Callable[[Tensor], Tensor], width: int) -> "Rows":
        return Rows(self.n_rows, width, lambda index: function(self.take(index)))

    def subset(self, members: np.ndarray) -> "Rows":
        return Rows(len(members), self.width, lambda index: self.take(members[index]), self._cheap)

    def __add__(self, other: "Rows") -> "Rows":
        def take(index: Index) -> Tensor:
            if isinstance(index, slice):
                index = np.arange(*index.indices(len(self) + len(other)))
            is_second = index >= len(self)
            both = torch.cat([self.take(index[~is_second]), other.take(index[is_second] - len(self))])
            return both[np.argsort(np.argsort(is_second, kind="stable"))]

        return Rows(len(self) + len(other), self.width, take)

    def collect(
        self,
        function: Callable[[Tensor], Tensor] = lambda rows: rows,
        device: str | None = None,
        at_most: int | None = None,
    ) -> Tensor:
        """Apply a row-wise function a chunk at a time, and join the results."""
        first = function(self.take(next(self.chunks(at_most))))
        if len(first) == self.n_rows:
            return first.to(device)
        result = first.new_empty((self.n_rows, *first.shape[1:]), device=device)
        for chunk in self.chunks(at_most):
            result[chunk] = first if chunk.start == 0 else function(self.take(chunk))
        return result

    def stored(self) -> "Rows":
        """Compute every row once and keep it."""
        return self if self._cheap else Rows.of(self.collect())

    def cached(self) -> "Rows":
        """Stored if that takes at most 32 MB, or on a GPU a quarter of its free memory."""
        n_cells = self.n_rows * self.width
        if self._cheap or n_cells <= _CACHE_CELLS:
            return self.stored()
        device = self.take(slice(1)).device
        return self.stored() if device.type == "cuda" and 16 * n_cells <= torch.cuda.mem_get_info(device)[0] else self

    def probe_index(self, n_rows: int = 1000) -> np.ndarray:
        """A fixed sample of the rows, for statistics and progress reports: all of them if there are few."""
        return fixed_sample(self.n_rows, min(n_rows, max(2 * _CHUNK_CELLS // self.width, 100)))

    def probe(self, n_rows: int = 1000) -> Tensor:
        return self.take(self.probe_index(n_rows))


def fixed_sample(n_rows: int, at_most: int) -> np.ndarray:
    """Row numbers in order, the same at every call. They are random, since a stride can match a period in the data."""
    if n_rows <= at_most:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, at_most, replace=False))


def dense_block(matrix: Matrix, index: Index) -> np.ndarray:
    block = matrix[index]
    return block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)


class Cells(NamedTuple):
    """The known cells, row by row."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix) -> "Cells":
        parts, step = [], max(2**22 // matrix.shape[1], 1)
        for start in range(0, matrix.shape[0], step):
            block = dense_block(matrix, slice(start, start + step))
            rows, columns = np.nonzero(block == block)
            parts.append((rows + start, columns, block[rows, columns].astype(np.float64)))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))
