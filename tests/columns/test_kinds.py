"""What a column is taken for, and how it reads its cells afterwards."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from deepbelief import RBM, DBNClassifier
from deepbelief.columns.detection import Detector
from deepbelief.columns.table import learn_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
N = np.arange(120)
NOISE = np.random.default_rng(0).normal(size=120)
SAMPLED = np.random.default_rng(0).permutation(160)[:120] + 1


def learnt(cells):
    return learn_table(pd.DataFrame({"a": cells}), None, Detector()).columns


def kinds(X, **options):
    return [column.kind for column in RBM(2, n_iter=0, unroll_steps=0, **options).fit(X).columns_]


@pytest.mark.parametrize(
    ("cells", "description"),
    [
        (NOISE, "number"),
        (N % 7 - 3, "whole number"),
        (N % 7, "count"),
        (abs(NOISE), "amount"),
        ([Decimal("1.5"), Decimal(3), None], "amount"),
        (["5%", "12.5%"], "share"),
        (["1,5", "2.000,25"], "amount, decimal comma"),
        (N % 2, "flag"),
        ([True, None, False], "flag"),
        (["Yes", "no", "YES", "?"], "flag"),
        (["F", "M"], "category, 2 levels"),
        (["1.2.3", "1.10.2", "2.0.1"], "category, 3 levels"),
        (["1-5", "6-10", "May", "3 May"], "category, 4 levels"),
        (pd.Categorical(N % 3), "category, 3 levels"),
        (["1 days 02:00:00", "0 days 00:00:05"], "duration"),
        ([f"pump {n % 9} was {'loud' if n % 2 else 'fine'} on day {n}" for n in N], "free text, hashed to 32 inputs"),
        ([None, None], "empty"),
    ],
)
def test_what_cells_are_taken_for(cells, description):
    assert learnt(cells)[0].describe() == description


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("n", N + 1, "identifier"),
        ("whatever", N, "identifier"),
        ("whatever", SAMPLED, "identifier"),
        ("Case No.", N + 5001, "identifier"),
        ("PatientID", N * 7919 % 10007, "identifier"),
        ("Unnamed: 0", N % 40, "identifier"),
        ("name", [f"person {n}" for n in N], "identifier"),
        ("store_id", N % 6, "category"),
        ("year", N + 1900, "amount"),
        ("whatever", N + 1900, "amount"),
        ("dose_mg", N + 1, "amount"),
        ("whatever", N * 5, "amount"),
        ("whatever", N / 2, "amount"),
        ("n", N % 50, "amount"),
        ("paid", N * 7919 % 10007, "amount"),
    ],
)
def test_counters_and_ids_are_left_out_and_measurements_kept(name, cells, kind):
    table = pd.DataFrame({name: cells, "other": NOISE})
    assert kinds(table) == kinds(table.astype(str)) == [kind, "number"]


def test_a_lone_column_that_rises_is_kept_and_the_user_has_the_last_word():
    assert kinds(N[:, None]) == kinds(pd.DataFrame({"v": N})) == kinds(pd.DataFrame({"v": N.astype(str)})) == ["amount"]
    X = np.column_stack([NOISE, N, N % 3])
    assert kinds(X) == ["number", "identifier", "amount"]
    assert kinds(X, column_kinds={0: "identifier", 1: "number", 2: "category"}) == ["identifier", "amount", "category"]
    with pytest.raises(ValueError, match="no such column"):
        kinds(X, column_kinds={"z": "date"})


def test_a_counter_in_sorted_rows_does_not_give_the_class_away():
    table, y = pd.DataFrame({"n": N + 1, "x": NOISE}), N >= 60
    with pytest.warns(UserWarning, match="Left out as IDs or row counters: n"):
        model = DBNClassifier(preset="fast", random_state=0).fit(table, y)
    for other in table.assign(n=0), table[["x"]]:
        np.testing.assert_array_equal(model.predict_proba(other), model.predict_proba(table))


def test_the_words_of_free_text_count():
    rng = np.random.default_rng(0)
    y = rng.random(400) < 0.5
    remarks = [f"the pump {rng.integers(999)} was {'leaking' if bad else 'quiet'} today" for bad in y]
    with pytest.warns(UserWarning, match="free text"):
        model = DBNClassifier(preset="fast", random_state=0).fit(pd.DataFrame({"a": remarks}), y)
    assert model.predict(pd.DataFrame({"a": ["Leaking again", "it was quiet"]})).tolist() == [True, False]


@pytest.mark.parametrize(
    ("trained_on", "cells", "values"),
    [
        (["5.400,5", "999,25"], ["6.500"], [6500]),
        (["5.4", "7.25"], ["6.500"], [6.5]),
        (["5,400.5", "7.25"], ["6,500"], [6500]),
        ([5.4, 7.25], ["6,500", "-1,25"], [6.5, -1.25]),  # no training value came near a thousand
        (["5,4", "7,25"], ["6.500", 6.125], [6.5, 6.125]),
        ([5400, 7250], ["6,500"], [6500]),
        ([5400, 7250], ["6.500"], [6500]),
        ([5400.5, 7.25], ["6,500", "1,5"], [6.5, 1.5]),
        ([5.4, 7.25], ["oops"], [np.nan]),
        ([True, False], ["TRUE", "no", 1, "0"], [1, 0, 1, 0]),
        (pd.Categorical(["1.0", "2.0", "07"]), [1, "2", 7.0, "3", "n/a"], [1, 2, 0, -1, np.nan]),
    ],
)
def test_a_column_remembers_how_it_is_written(trained_on, cells, values):
    np.testing.assert_array_equal(learnt(trained_on).parse(pd.DataFrame({"a": cells}))[:, 0], values)


@pytest.mark.parametrize(
    ("trained_on", "cells", "cause"),
    [
        ([5400.5, 7.25], ["6,500"], "'6,500' may hold a decimal comma"),
        (["5.4", "7250.5"], ["6.500", "1.200,5"], "'6.500' may hold a decimal point"),
        ([dt.date(2021, 1, 5)], ["02/10/2021"], "day or the month"),
        (["25/12/2021"], ["02/10/2021", "12/25/2021"], "day or the month"),
    ],
)
def test_a_cell_that_could_mean_two_things_is_refused(trained_on, cells, cause):
    with pytest.raises(ValueError, match=cause):
        learnt(trained_on).parse(pd.DataFrame({"a": cells}))


@pytest.mark.usefixtures("brief_training")
def test_filled_cells_and_samples_are_possible_values_of_their_columns():
    table = pd.DataFrame(
        {
            "children": pd.array(N % 4, "Int64"),
            "debt": np.maximum(NOISE, 0),
            "owns": np.where(NOISE > 0, "Yes", "No"),
            "grade": pd.Categorical(N % 3 + 1, ordered=True),
            "wait": pd.to_timedelta(N % 5, "D"),
        }
    )
    gappy = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
    model = RBM(8, random_state=0).fit(gappy)
    pd.testing.assert_series_equal(model.impute(gappy).dtypes, gappy.dtypes)
    for rows in model.impute(gappy), model.sample(200):
        assert rows.notna().all(axis=None)
        assert (rows["children"] % 1 == 0).all()
        assert (rows[["children", "debt"]] >= 0).all(axis=None)
        assert (set(rows["owns"]), set(rows["grade"])) == ({"Yes", "No"}, {1, 2, 3})
