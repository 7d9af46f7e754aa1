"""What lets `partial_fit` take chunks of any size."""

import numpy as np
import scipy.sparse

from deepbelief.estimators.encoder import Matrix

SETTLED_ROWS = 500


class FirstRows:
    """A few rows say little about a table's scale. So the first ones are kept, and the model starts again from all
    of them whenever their number has doubled, until it has started from `SETTLED_ROWS` or more.
    """

    def __init__(self) -> None:
        self.chunks: list[tuple[Matrix, ...]] = []
        self.n_rows = self.n_rows_at_start = 0

    def add(self, *arrays: Matrix) -> list[Matrix] | None:
        """Return all rows so far if the model should start again from them."""
        if self.n_rows_at_start >= SETTLED_ROWS:
            return None
        self.n_rows += arrays[0].shape[0]
        if self.n_rows < min(2 * self.n_rows_at_start, SETTLED_ROWS):
            self.chunks.append(tuple(array.copy() for array in arrays))
            return None
        joined = [_stack(parts) for parts in zip(*self.chunks, arrays, strict=True)]
        self.n_rows_at_start = self.n_rows
        self.chunks = [tuple(array.copy() for array in joined)] if self.n_rows < SETTLED_ROWS else []
        return joined


def _stack(parts: tuple[Matrix, ...]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if any(scipy.sparse.issparse(part) for part in parts):
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)
