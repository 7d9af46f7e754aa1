import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from deepbelief.engine.loop import batches
from deepbelief.engine.rows import Rows


@given(st.integers(2, 5000), st.integers(1, 3000))
def test_an_epoch_visits_each_row_once(n_rows, batch_size):
    numbers = torch.arange(float(n_rows)).unsqueeze(1)
    joined = Rows.of(numbers[: n_rows // 2]) + Rows.of(numbers[n_rows // 2 :])
    order = np.random.default_rng(0).permutation(n_rows)
    seen = [batch for (batch,) in batches([joined], order, batch_size)]
    assert all(len(batch) == batch_size for batch in seen[:-1])
    np.testing.assert_array_equal(torch.cat(seen)[:, 0], order)
