"""Tables as people and spreadsheets save them."""

import csv
import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from deepbelief.cells import decimal_marks, parse_numbers

MAX_BYTES = 2**32
_SEPARATORS = ",;\t|"
_LINES_INSPECTED = 200
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def read_table(path: Path, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """A Parquet file's columns as they are stored; any other's as text, without the spaces around it."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return pd.read_parquet(path).rename(columns=lambda name: str(name).strip())
        if suffix in (".xls", ".ods", ".numbers", ".json", ".zip"):
            raise ValueError("this format is not supported; save it as CSV, xlsx or Parquet")
        if suffix == ".xlsx":
            cells = pd.read_excel(path, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
        else:
            with (gzip.open if suffix == ".gz" else open)(path, "rt", encoding=encoding) as file:
                text = file.read(MAX_BYTES + 1) if path.stat().st_size <= MAX_BYTES else None
            if text is None or len(text) > MAX_BYTES:
                raise ValueError("it is past the limit of 4 GiB of text; use Parquet or .npy")
            cells = _split(text)
        return _under_header(cells)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Name its encoding with --encoding."
        ) from None
    except (ValueError, LookupError, EOFError, csv.Error, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None


def _split(text: str) -> pd.DataFrame:
    """Split by the separator that gives the most lines the same number of cells, from the first such line on."""
    lines = list(islice(io.StringIO(text[: 2**24]), _LINES_INSPECTED))
    if not text.strip():
        raise ValueError("it is empty")

    def layout(separator: str) -> tuple[tuple[bool, int, bool, int], str, int, int]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [(len(row), reader.line_num, any(map(str.strip, row))) for row in reader]
        widths = Counter(width for width, _, is_filled in rows if is_filled)
        width = max(widths, key=lambda width: (widths[width], width), default=1)
        first = next((index for index, row in enumerate(rows) if row[0] == width and row[2]), 0)
        # Decimal commas can split the lines just as evenly, so on a tie another separator wins.
        return (width > 1, widths[width], separator != ",", width), separator, width, rows[first - 1][1] if first else 0

    _, separator, width, n_title_lines = max(map(layout, _SEPARATORS), key=lambda found: found[0])
    body = text[sum(map(len, lines[:n_title_lines])) :]
    if f'{separator} "' in body[: 2**16]:  # a space before the quote would make Arrow keep it
        body = re.sub(rf'("[^"]*")|(?<={re.escape(separator)}) +(?=")', r"\1", body)
    uneven = []

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t"{separator}') and not row.text.startswith("#"):
            uneven.append(row)
        return "skip"

    names = [str(position) for position in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body.encode()),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if uneven:
        raise ValueError(
            f"the row {uneven[0].text[:60]!r} has {uneven[0].actual_columns} cells, and the others {width}"
        )
    return table.to_pandas()


def _under_header(cells: pd.DataFrame) -> pd.DataFrame:
    cells = cells.fillna("").astype("string[pyarrow]").apply(lambda column: column.str.strip())
    is_filled = (cells != "").astype(bool)
    cells = cells.loc[is_filled.any(axis=1), is_filled.any(axis=0)]
    if cells.empty:
        raise ValueError("it is empty")
    # A title fills few cells. A header fills most: it may leave an index column or a note without a name.
    n_filled = (cells.head(_LINES_INSPECTED) != "").sum(axis=1).to_numpy(int)
    start = int((n_filled > n_filled.max() / 2).argmax())
    if n_filled[start] == 1 or (cells.shape[1] == 2 and start and cells.iloc[start - 1, 0] == ""):
        start = max(start - 1, 0)
    header, body = cells.iloc[start], cells.iloc[start + 1 :]
    if _is_data(header, body):
        warnings.warn("The table has no header, so its columns are named 0, 1, 2 and so on.", stacklevel=2)
        return cells.iloc[start:].set_axis([str(n) for n in range(cells.shape[1])], axis=1).reset_index(drop=True)
    names = [name or f"Unnamed: {position}" for position, name in enumerate(header)]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"more than one column is named {repeated[0]!r}")
    body = body[(body != header).any(axis=1)]  # joined files repeat their header
    if len(body) and not "".join(body.iloc[0]).strip("-"):  # a rule under the header
        body = body.iloc[1:]
    if body.empty:
        raise ValueError("it has a header but no rows")
    first_cell = next(cell for cell in body.iloc[-1] if cell)
    if re.fullmatch(r"(grand )?totals?:?|sum", first_cell.lower()) and (body == first_cell).to_numpy(bool).sum() == 1:
        warnings.warn(f"The last row starts with {first_cell!r}, so it is left out.", stacklevel=2)
        body = body.iloc[:-1]
    return body.set_axis(names, axis=1).reset_index(drop=True)


def _is_data(row: pd.Series, below: pd.DataFrame) -> bool:
    """True if each cell is a number or recurs in its column, unless the numbers just count the columns."""
    if list(row) == [str(position) for position in range(len(row))] and len(row) > 2:
        return False
    others = below[(below != row).any(axis=1)]
    return all(not cell or _NUMBER.fullmatch(cell) or (others[key] == cell).any() for key, cell in row.items())


def with_numbers(table: pd.DataFrame, keep: Collection[str] = (), decimal: str | None = None) -> pd.DataFrame:
    """Convert the text columns that hold numbers or dates, except those in `keep`.

    A column that does not show its decimal mark takes the one that the other columns show.
    """
    texts = {
        name: column
        for name, column in table.items()
        if pd.api.types.is_string_dtype(column) and column.dtype != "category"
    }
    plain = {name: _plain_numbers(column) for name, column in texts.items()}
    if decimal is None and any(
        plain[name] is None and column.str.contains(",").any() for name, column in texts.items()
    ):
        marks = set().union(*map(decimal_marks, texts.values()))
        decimal = marks.pop() if len(marks) == 1 else None
    converted = {}
    for name, column in texts.items():
        if name not in keep:
            numbers = parse_numbers(column, decimal) if plain[name] is None or decimal == "," else plain[name]
            converted[name] = column.astype("category") if numbers is None else numbers
    return pd.DataFrame({name: converted.get(name, column) for name, column in table.items()}, index=table.index)


def _plain_numbers(column: pd.Series) -> object:
    try:
        return pa.array(column.mask(column == "")).cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
