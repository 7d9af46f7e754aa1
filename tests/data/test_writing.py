import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepbelief.data.escaping import quoted, unescaped
from deepbelief.data.tables import read_table
from deepbelief.data.writing import write_chunks, write_table

RISKY = ["=1+1", "+1+1", "-A1", "@SUM(1)", "#REF!", "-1-1"]
PLAIN = ["-1", "-1,5", "-2.5e-3", "-5%", "+", "-", "#1"]
TABLE = pd.DataFrame({"=a": [*RISKY, *PLAIN, "\x1b[2J"], "n": -1.5})


def test_a_csv_quotes_formulas_but_not_negative_numbers(tmp_path):
    write_table(TABLE, tmp_path / "t.csv")
    written = pd.read_csv(tmp_path / "t.csv")
    assert list(written["'=a"][:-1]) == [f"'{text}" for text in RISKY] + PLAIN
    assert (written["n"] == -1.5).all()


def test_a_workbook_holds_text_as_text(tmp_path):
    write_table(TABLE, tmp_path / "t.xlsx")
    texts, numbers = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert ({cell.data_type for cell in texts}, {cell.data_type for cell in numbers[1:]}) == ({"s"}, {"n"})


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.xlsx", "t.parquet"])
def test_reading_gives_the_text_back(tmp_path, name):
    write_table(TABLE, tmp_path / name)
    assert list(read_table(tmp_path / name)["=a"]) == list(TABLE["=a"])


@given(st.text("'=+-@#1A! ", max_size=6))
def test_quoting_can_be_undone(text):
    assert unescaped(pd.DataFrame([[quoted(text)]])).iloc[0, 0] == text


def test_standard_output_on_windows(monkeypatch):
    monkeypatch.setattr("os.linesep", "\r\n")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    write_table(pd.DataFrame({"a": ["宽", "\x1b"]}), None)
    assert sys.stdout.buffer.getvalue().decode() == "a\n宽\n␛\n"


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.tsv.gz", "\t")])
@pytest.mark.parametrize("width", [1, 3])
def test_numbers_written_in_parts_come_back_exactly(tmp_path, name, separator, width):
    values = np.random.default_rng(0).normal(size=(3, 40)) * np.logspace(-20, 20, 40)
    values[0, 5] = np.nan
    table = pd.DataFrame({"a, b": values[0], "single": values[1].astype(np.float32), "count": np.arange(40) + 2**60})
    table = table.iloc[:, :width]
    write_chunks([table[:25], table[25:]], tmp_path / name)
    read = pd.read_csv(tmp_path / name, sep=separator, dtype=object)
    pd.testing.assert_frame_equal(read.astype(table.dtypes), table, check_exact=True)
