"""A row gives the same result alone as in company, and from every format."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepbelief import DBNClassifier
from deepbelief.columns.cells import FEW_CELLS
from deepbelief.columns.detection import Detector
from deepbelief.columns.table import learn_table
from deepbelief.data.loading import load_dataset
from deepbelief.data.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def random_table(seed, magnitude, decimals):
    rng, n = np.random.default_rng(seed), 30
    table = pd.DataFrame(
        {
            "size": np.append((rng.normal(size=n - 1) * 10.0**magnitude).round(decimals), 0.25),
            "count": rng.integers(10 ** (magnitude + 1), size=n).astype(float),
            "line": rng.choice([1.0, 2.0, 30.0], n),
            "town": rng.choice(["Oslo", "São Paulo", "-A1", 'a "b", c'], n),
            "flag": pd.array(rng.random(n) < 0.5, "boolean"),
            "day": pd.Timestamp("2019-12-25") + pd.to_timedelta(np.append(rng.integers(900, size=n - 1), 0), "D"),
            "moment": pd.Timestamp("2021-01-25") + pd.to_timedelta(np.append(rng.integers(10**7, size=n - 1), 0), "s"),
            "remark": [f"lot {k} came {rng.choice(['late', 'early'])} again" for k in range(n)],
        }
    )
    return table.mask((rng.random(table.shape) < 0.1) & (np.arange(n) < n - 1)[:, None]).assign(label=np.arange(n) % 2)


def grouped(table, marks):
    return table.assign(size=table["size"].map(lambda x: f"{x:,}".translate(str.maketrans(",.", marks)), "ignore"))


WRITERS = {
    "plain.csv": lambda table, path: table.to_csv(path, index=False),
    "indexed.tsv": lambda table, path: table.to_csv(path, sep="\t", na_rep="NA"),
    "german.csv": lambda table, path: grouped(table, ".,").to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S", index=False
    ),
    "american.csv": lambda table, path: grouped(table, ",.").to_csv(
        path, date_format="%m/%d/%Y %I:%M:%S %p", index=False
    ),
    "typed.xlsx": lambda table, path: table.to_excel(path, index=False),
    "typed.parquet": lambda table, path: table.to_parquet(path),
}
tables = st.builds(random_table, st.integers(0, 99), st.integers(0, 4), st.integers(0, 4))
formats = st.sampled_from(list(WRITERS))


def trained(table, name, folder):
    WRITERS[name](table, folder / name)
    data = load_dataset(folder / name, ReadOptions("label", kinds={"line": "category"}))
    return DBNClassifier((4,), pretrain_epochs=0, finetune_epochs=1, random_state=0).fit(data.X, data.y)


def probabilities(model, table, name, folder):
    WRITERS[name](table, folder / name)
    return model.predict_proba(load_dataset(folder / name, ReadOptions(model=model)).X)


@given(tables, formats, formats)
def test_every_format_trains_one_model_and_gives_one_result(tmp_path_factory, table, first, second):
    folder, features = tmp_path_factory.mktemp("formats"), table.drop(columns="label")
    python = DBNClassifier(
        (4,), pretrain_epochs=0, finetune_epochs=1, random_state=0, column_kinds={"line": "category"}
    )
    expected, model = python.fit(features, table["label"]).predict_proba(features), trained(table, first, folder)
    np.testing.assert_array_equal(model.predict_proba(features), expected)
    try:
        result = probabilities(model, table, second, folder)
    except ValueError as error:  # only a change of decimal mark may be refused, and only by name
        result = expected if "german.csv" in {first} ^ {second} and "--decimal" in str(error) else error
    np.testing.assert_array_equal(result, expected)


@given(tables, formats, st.lists(st.integers(0, 29), min_size=1, max_size=3))
def test_a_row_gives_the_same_result_alone_as_in_company(tmp_path_factory, table, name, rows):
    folder = tmp_path_factory.mktemp("company")
    model = trained(table, name, folder)
    together = probabilities(model, table, name, folder)
    np.testing.assert_allclose(probabilities(model, table.iloc[rows], name, folder), together[rows], atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(table.iloc[rows, :-1]), together[rows], atol=1e-6)


@given(tables)
def test_a_few_rows_are_parsed_as_many_are(table):
    columns = learn_table(table, {"line": "category"}, Detector()).columns
    for rows in table, table.astype(object), table.astype(str):
        many = pd.concat([rows] * (FEW_CELLS // len(rows) + 1))
        np.testing.assert_array_equal(columns.parse(rows[:2]), columns.parse(many)[:2])
