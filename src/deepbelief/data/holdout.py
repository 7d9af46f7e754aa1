"""Choosing the rows to hold out, as masks. Only labelled rows count towards the share."""

import numpy as np
import pandas as pd

from deepbelief.estimators.splitting import group_strata, nearest_cut

TEST_SHARE = 0.2  # the usual trade between a steady score and a model that has seen most rows


def latest_rows(times: np.ndarray, is_labelled: np.ndarray, share: float) -> np.ndarray:
    return times >= nearest_cut(times[is_labelled], share)


def random_groups(
    groups: np.ndarray | None, classes: np.ndarray, is_labelled: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Whole groups that hold the share of each class, or else the smallest. A class's last group stays in training.

    Without `groups`, each row is one.
    """
    numbers = np.arange(len(classes)) if groups is None else pd.factorize(groups)[0]
    order = np.random.default_rng(seed).permutation(numbers.max() + 1)
    sizes = pd.Series(np.bincount(numbers, is_labelled)[order], order)
    sizes = sizes[sizes > 0]
    strata = group_strata(classes[is_labelled], numbers[is_labelled], are_classes=True)[sizes.index].to_numpy()
    totals = sizes.groupby(strata).transform("sum")
    wanted = np.round(share * totals)
    fits = sizes < 2 * wanted  # a larger group misses the share by more than none does
    ends = (sizes * fits).groupby(strata).cumsum()
    chosen = sizes.index[fits & (ends - sizes / 2 < wanted) & (ends < totals)]
    return np.isin(numbers, [sizes.idxmin()] if chosen.empty and groups is not None else chosen)
