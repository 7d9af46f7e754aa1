"""Numbers as people write them."""

from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deepbelief.columns.cells import TEXT, Distinct, TwoReadings, note

MARKS = (".", ",")
_ORNAMENTS = "[\\s$€£¥'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_FIRST_CELLS = 1000  # Arrow goes on to a column's end after a cell has failed, and a failure is slow
_USUAL_BLANKS = pa.array(["", "NA", "?"])
_TRUTHS = {"true": "1", "yes": "1", "t": "1", "y": "1", "false": "0", "no": "0", "f": "0", "n": "0"}


def truth_of(word: object) -> str | None:
    return _TRUTHS.get(str(word).lower().removesuffix("."))


def plain_numbers(cells: pd.Series) -> np.ndarray | None:
    """The fast way, for text in which every cell is blank or is a number as programs write it."""
    if not isinstance(cells.dtype, pd.StringDtype):
        return None
    if len(cells) > _FIRST_CELLS and plain_numbers(cells.iloc[:_FIRST_CELLS]) is None:
        return None
    text = pa.array(cells)
    try:
        return pc.if_else(pc.is_in(text, _USUAL_BLANKS), None, text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def has_mark(cells: pd.Series, mark: str) -> bool:
    """Whether any text among the cells holds this mark."""
    if cells.dtype.kind != "O":
        return False
    if isinstance(cells.dtype, pd.StringDtype):
        return bool(cells.str.contains(mark, regex=False).any())
    return any(isinstance(cell, str) and mark in cell for cell in cells.to_numpy(object))


def read_numerals(distinct: Distinct, with_truths: bool = False) -> TwoReadings:
    """Each cell with a decimal point, and with a decimal comma. Accountants' (1.5) and 1.5- are -1.5."""
    text = distinct.text
    if with_truths:
        text = text.map(lambda cell: truth_of(cell) or cell).astype(TEXT)
    bare = text.str.replace(_ORNAMENTS, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    if bare.str.contains("[)-]$").any():
        bare = bare.str.replace(r"^(?:\(([\d.,]+%?)\)|([\d.,]+)-)$", r"-\1\2", regex=True)
    readings = TwoReadings(*(_read(bare, mark) for mark in MARKS))
    for place, cell in distinct.typed.items():
        if isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
            readings.first[place] = readings.second[place] = float(cell)
    return readings


def _read(bare: pd.Series, decimal: str) -> np.ndarray:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    digits = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({point}\d*)?|{point}\d+"
    is_number = bare.str.fullmatch(rf"(?i)[-+]?(({digits})(e[-+]?\d+)?%?|inf|infinity|∞)")
    plain = bare.where(is_number, "nan").str.replace("." if decimal == "," else ",", "").str.replace(",", ".")
    plain = plain.str.rstrip("%").str.replace("∞", "inf")
    values = pa.array(plain).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(bare.str.endswith("%").to_numpy(bool), values / 100, values)


def proved_mark(cells: pd.Series) -> str | None:
    """The decimal mark that a column of numerals shows. `1,234` and `1.234` show none."""
    distinct = Distinct(cells[:10_000])  # enough to find a proof in any column that has them
    readings = read_numerals(distinct)
    is_numerals = distinct.stray_share(readings.is_read) < 0.5
    return MARKS[readings.proved] if is_numerals and readings.proved is not None else None


def without_infinity(values: np.ndarray, name: object) -> np.ndarray:
    is_infinite = np.isinf(values)
    if not is_infinite.any():
        return values
    note(f"Column {name!r} holds infinity in {is_infinite.sum()} of its cells; they count as missing.")
    return np.where(is_infinite, np.nan, values)


def write_numerals(values: np.ndarray, decimal: str) -> pd.Series:
    """Text that reads one way only: 1.234 gains a zero, so that it cannot be a thousand."""
    text = pd.Series([None if np.isnan(value) else f"{value:.10g}" for value in values], dtype=TEXT)
    return text.str.replace(r"^(-?\d{1,3}\.\d{3})$", r"\g<1>0", regex=True).str.replace(".", decimal)
