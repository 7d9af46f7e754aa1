"""Products with a matrix that is mostly zeros, and that is used many times."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_BLOCK = 64  # columns of the dense factor at a time, so that they stay in a core's own cache
_MOST_FILLED = 0.25  # a cell that is not zero costs about twice what it does in a dense product
_FEWEST_CELLS, _FEWEST_COLUMNS = 2**16, 128  # below either, finding the cells takes as long as it saves


class SparseMatrix:
    """A row of a product is a weighted sum of rows, which `embedding_bag` finds far faster than `torch.sparse`."""

    def __init__(self, cells: scipy.sparse.csr_array) -> None:
        self.cells = cells
        self.places, self.starts, self.values = map(torch.from_numpy, (cells.indices, cells.indptr[:-1], cells.data))

    @classmethod
    def if_faster(cls, matrix: Tensor, n_columns: int) -> "SparseMatrix | None":
        """For products with this many columns."""
        if not matrix.is_cpu or matrix.numel() < _FEWEST_CELLS or n_columns < _FEWEST_COLUMNS:
            return None
        flat, width = matrix.numpy().ravel(), matrix.shape[1]
        places = np.flatnonzero(flat != 0)
        if len(places) > _MOST_FILLED * len(flat):
            return None
        starts = np.searchsorted(places, np.arange(0, len(flat) + 1, width))
        return cls(scipy.sparse.csr_array((flat[places], places % width, starts), shape=matrix.shape))

    def transposed(self) -> "SparseMatrix":
        return SparseMatrix(self.cells.T.tocsr())

    def __matmul__(self, dense: Tensor) -> Tensor:
        blocks = (block.contiguous() for block in dense.split(_BLOCK, 1))
        sums = [
            embedding_bag(self.places, one, self.starts, mode="sum", per_sample_weights=self.values) for one in blocks
        ]
        return torch.cat(sums, 1)
