import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from deepbelief.columns.margin import Margin

FORMS = {
    "skewed": lambda rng, n: rng.lognormal(0, 2, n),
    "often zero": lambda rng, n: rng.exponential(500, n).round(2) * (rng.random(n) < 0.3),
    "counts": lambda rng, n: rng.poisson(40, n).astype(float),
    "terms": lambda rng, n: rng.choice([12.0, 24, 36, 60], n),
    "two clusters": lambda rng, n: rng.normal(size=n) + 1e3 * rng.integers(2, size=n),
    "tiny, far from zero": lambda rng, n: 1e-20 * (1e6 + rng.random(n)),
    "constant": lambda rng, n: np.full(n, 0.3),
}


def fitted(sample):
    return Margin.of(sample, is_whole=bool((sample == sample.round()).all()))


def draws(margin, rng, size):
    levels = rng.choice(len(margin.means), size, p=margin.level_weights / margin.level_weights.sum())
    return levels, margin.draw(levels, rng)


@given(st.sampled_from(list(FORMS)), st.sampled_from([1, 2, 9, 60, 700]), st.integers(0, 20))
@example("skewed", 9, 0)
@example("skewed", 9, 1)
@example("two clusters", 60, 17)
def test_draws_stay_in_their_level_and_range_and_any_value_has_a_density(form, n_rows, seed):
    rng = np.random.default_rng(seed)
    margin = fitted(sample := FORMS[form](rng, n_rows))
    levels, values = draws(margin, rng, 500)
    np.testing.assert_array_equal(np.searchsorted(margin.edges, values), levels)
    assert sample.min() <= values.min() <= values.max() <= sample.max()
    assert margin.level_weights.sum() == pytest.approx(n_rows)
    assert np.isfinite(margin.log_density(np.array([*sample, -1e99, 1e99]))).all()


@pytest.mark.parametrize("form", FORMS)
def test_draws_have_the_columns_distribution_and_point_masses(form):
    rng = np.random.default_rng(0)
    values = draws(fitted(sample := FORMS[form](rng, 3000)), rng, 20_000)[1]
    assert ks_2samp(sample, values).statistic < 0.015
    assert np.isin(values, sample).all() or form not in ("terms", "constant")
    assert form != "often zero" or np.array_equal(values, values.round(2))


@given(st.sampled_from(["counts", "terms"]), st.sampled_from([3, 40, 900]), st.integers(0, 20))
def test_whole_numbers_probabilities_sum_to_one_in_each_level(form, n_rows, seed):
    margin, grid = fitted(FORMS[form](np.random.default_rng(seed), n_rows)), np.arange(-3e4, 3e4)
    sums = np.bincount(np.searchsorted(margin.edges, grid), np.exp(margin.log_density(grid)))
    np.testing.assert_allclose(sums, 1, atol=1e-3)
