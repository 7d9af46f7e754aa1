import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from deepbelief.data.dataset import Dataset
from deepbelief.data.duplicates import copy_groups


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix, lambda X: X.reshape(-1, 2, 3), pd.DataFrame])
def test_copies_share_a_group(form):
    X = np.random.default_rng(0).normal(size=(50, 6))
    X[0, 0] = np.nan
    assert copy_groups(form(X)) is None
    assert list(copy_groups(form(np.vstack([X, X[:3]])))) == [*range(50), 0, 1, 2]


def test_rows_that_are_equal_by_chance_are_no_copies():
    assert copy_groups(np.random.default_rng(0).integers(2, size=(200, 3))) is None


@pytest.mark.parametrize("seed", range(5))
def test_a_huge_group_stays_in_training(seed):
    groups = np.arange(100).clip(max=30)
    split = Dataset(np.zeros((100, 1)), groups=groups).split(0.2, seed)
    assert (len(split.test), 30 in split.groups) == (20, True)


def test_unlabelled_rows_from_the_test_period_are_not_trained_on():
    times = np.arange(20.0)
    split = Dataset(times[:, None], np.where(times % 2, np.nan, times), is_regression=True, times=times).split(0.2, 0)
    assert (list(split.times), list(split.test.times)) == ([*range(16)], [16, 18])
