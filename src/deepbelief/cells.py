"""What the text in a table's cells means: a number, a date, a category or nothing."""

import unicodedata
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

BLANKS = ("", "?", "n/a", "na", "nan", "null", "#n/a", "<na>")
_NO_NUMBER = (*BLANKS, "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "missing", "unknown", "n.a.", "#div/0!")
_ORNAMENTS = "[\\s$€£¥'\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_DATE = r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d{1,2}, \d{4})([ T].*)?"
_MOST_STRAYS = 0.1


def _spelling(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    return rf"[-+]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({point}\d*)?|{point}\d+)([eE][-+]?\d+)?%?"


def _bare(text: pd.Series) -> pd.Series:
    """Without spaces and currency signs, and with accountants' (1.5) and 1.5- as -1.5."""
    bare = text.str.replace(_ORNAMENTS, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    return bare.str.replace(r"^(?:\(([\d.,]+%?)\)|([\d.,]+)-)$", r"-\1\2", regex=True)


def decimal_marks(text: pd.Series) -> set[str]:
    """The decimal marks that these cells prove. `1,234` and `1.234` prove none."""
    bare = _bare(pd.Series(text.dropna().unique(), dtype="string"))
    as_point, as_comma = bare.str.fullmatch(_spelling(".")), bare.str.fullmatch(_spelling(","))
    return {mark for mark, proof in ((".", as_point & ~as_comma), (",", as_comma & ~as_point)) if proof.any()}


def parse_numbers(column: pd.Series, decimal: str | None = None, required: bool = False) -> np.ndarray | None:
    """A text column as float64 with NaN for missing cells, or None if it does not hold numbers or dates.

    `required` says that it must, since it did in training.
    """
    codes, distinct = pd.factorize(column.astype("string"))
    text = pd.Series(distinct, dtype="string").str.strip()
    text = text.mask(text.str.lower().isin(_NO_NUMBER), "")
    is_filled = (text != "").to_numpy(bool)
    if is_filled.any() and text[is_filled].str.fullmatch(_DATE).all():
        values = _dates(text, column.name)
    else:
        values = _numbers(text, decimal, column.name)
    is_stray = is_filled & np.isnan(values)
    counts = np.bincount(codes[codes >= 0], minlength=len(text))
    n_strays, n_filled = counts[is_stray].sum(), counts[is_filled].sum()
    if n_strays:
        example = text[is_stray].iloc[0]
        found = f"Column {column.name!r} holds numbers, but {n_strays} of its cells do not, such as {example!r}"
        if n_strays <= _MOST_STRAYS * n_filled:
            warnings.warn(f"{found}; they count as missing.", stacklevel=2)
        elif required:
            raise ValueError(f"{found}.")
        else:
            if n_strays <= n_filled / 2:
                warnings.warn(f"{found}; the whole column counts as categories.", stacklevel=2)
            return None
    return np.append(values, np.nan)[codes]


def _numbers(text: pd.Series, decimal: str | None, name: object) -> np.ndarray:
    bare = _bare(text)
    marks = decimal_marks(text)
    if len(marks) > 1 and bare.str.fullmatch(r"[-+]?\d*[.,]?\d*").all() and not bare.str.contains(r",\d{3}$").any():
        bare, marks = bare.str.replace(",", "."), {"."}  # a few commas typed among points, none of them ambiguous
    decimal = marks.pop() if len(marks) == 1 else decimal
    unclear = bare[bare.str.fullmatch(_spelling(".")) & bare.str.fullmatch(_spelling(",")) & bare.str.contains(",")]
    if decimal is None and len(unclear):
        raise ValueError(
            f"In column {name!r}, {unclear.iloc[0]!r} may hold a decimal comma or a thousands separator. "
            "Say which with --decimal, or convert the column to numbers."
        )
    plain = bare.str.replace("." if decimal == "," else ",", "").str.replace(",", ".").str.rstrip("%")
    is_number = bare.str.fullmatch(_spelling(decimal or ".")) | bare.str.fullmatch(r"(?i)[-+]?inf(inity)?")
    values = plain.where(is_number, "nan").to_numpy(object).astype(np.float64)
    return np.where(bare.str.endswith("%").to_numpy(bool), values / 100, values)


def _dates(text: pd.Series, name: object) -> np.ndarray:
    example = text[text != ""].iloc[0]
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on a format that goes against `dayfirst`
        guesses = {guess_datetime_format(example, dayfirst=first) for first in (False, True)}
    formats = ["ISO8601"] if example[:4].isdigit() else sorted(guess for guess in guesses if guess)
    readings = [days(pd.to_datetime(text, format=form, errors="coerce", utc=True)) for form in formats]
    readings.sort(key=lambda reading: np.isnan(reading).sum())
    if len(readings) == 2 and (np.isnan(readings[0]) == np.isnan(readings[1])).all():
        differs = np.abs(readings[0] - readings[1]) > 0
        if differs.any():
            unclear = text[differs].iloc[0]
            raise ValueError(f"In column {name!r}, {unclear!r} may start with the day or the month. Write YYYY-MM-DD.")
    return readings[0] if readings else np.full(len(text), np.nan)


def days(column: pd.Series) -> np.ndarray:
    """Dates as days since 1970, and durations as days."""
    if column.dtype.kind != "m":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return (column / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)


def category_names(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's index into a list of names, in which "" stands for a missing cell."""
    codes, distinct = pd.factorize(column)
    names = [str(int(v)) if isinstance(v, float) and v.is_integer() else str(v).strip() for v in distinct]
    return codes, ["" if name.lower() in BLANKS else name for name in names] + [""]


def loosely(name: str) -> str:
    """What stays the same when a word is typed in another case or width, or with a full stop."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def respellings(counts: Counter[str], column: object) -> dict[str, str]:
    """Each word's rarer spellings, with its commonest. In codes, such as the genotypes Aa and aa, case matters."""
    commonest: dict[str, str] = {}
    found = {name: commonest.setdefault(loosely(name), name) for name, _ in counts.most_common()}
    found = {name: usual for name, usual in found.items() if name != usual}
    if not found:
        return {}
    are_words = all(
        (len(loosely(name)) > 2 or loosely(name) == "no")
        and name in (name.lower(), name.upper(), name.title(), name.capitalize())
        for name in (*found, *found.values())
    )
    rare, usual = next(iter(found.items()))
    verdict = "the same" if are_words else "different"
    warnings.warn(f"In column {column!r}, spellings such as {rare!r} and {usual!r} count as {verdict}.", stacklevel=2)
    return found if are_words else {}
