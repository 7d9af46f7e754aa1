"""Table files of every format, as cells that are text or keep the type that the file gave them."""

import csv
import gzip
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from deepbelief.columns.cells import TEXT
from deepbelief.columns.numerals import without_infinity
from deepbelief.data.delimited import read_text, read_text_chunks, split
from deepbelief.data.escaping import may_hold_escapes, unescaped
from deepbelief.data.header import under_header

PARQUET_SUFFIXES = (".parquet", ".pq")
_ATTRIBUTE = re.compile(r"""(?im)^\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))\s*(\S+)""")
_READ_ERRORS = (
    ValueError,
    LookupError,
    EOFError,
    SyntaxError,
    csv.Error,
    zlib.error,
    gzip.BadGzipFile,
    zipfile.BadZipFile,
)


def read_table(path: Path, encoding: str = "utf-8-sig") -> pd.DataFrame:
    (table,) = read_chunks(path, encoding, None)
    return table


def read_chunks(path: Path, encoding: str, size: int | None) -> Iterator[pd.DataFrame]:
    """Text and Parquet come in chunks of about `size` bytes, if that is given. Other formats come whole."""
    suffixes = [suffix.lower() for suffix in path.suffixes] or [""]
    try:
        if path.is_dir() or suffixes[-1] in PARQUET_SUFFIXES:
            yield from map(_from_parquet, _parquet_chunks(path, size) if size else [pd.read_parquet(path)])
        elif suffixes[-1] in (".xls", ".ods", ".numbers", ".json", ".zip"):
            raise ValueError("this format is not supported; save it as CSV, xlsx or Parquet")
        elif suffixes[-1] in (".xlsx", ".xlsm"):
            yield from map(unescaped, under_header([_first_sheet(path)]))
        elif ".arff" in suffixes:
            yield _finite(_read_arff(read_text(path, encoding)))
        else:
            texts = read_text_chunks(path, encoding, size) if size else iter([read_text(path, encoding)])
            yield from _from_text(texts, is_named_csv=not {".csv", ".tsv"}.isdisjoint(suffixes))
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Name its encoding with --encoding."
        ) from None
    except _READ_ERRORS as error:
        raise ValueError(f"Cannot read {path}: {str(error).rstrip('.')}.") from None


def _from_text(texts: Iterator[str], is_named_csv: bool) -> Iterator[pd.DataFrame]:
    has_escapes = False  # in the text so far; looking for them in every cell is slow

    def searched(text: str) -> str:
        nonlocal has_escapes
        has_escapes = has_escapes or may_hold_escapes(text)
        return text

    for table in under_header(split(map(searched, texts), is_named_csv)):
        yield unescaped(table) if has_escapes else table


def _finite(table: pd.DataFrame) -> pd.DataFrame:
    for position, (name, cells) in enumerate(table.items()):
        if cells.dtype.kind == "f" and np.isinf(cells).any():
            table.isetitem(position, without_infinity(cells.to_numpy(float, na_value=np.nan), name))
    return table


def _first_sheet(path: Path) -> pd.DataFrame:
    """The first that a user sees, and that is not blank."""
    from openpyxl import load_workbook  # slow to import

    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs state them wrongly
                grid = pd.DataFrame(dict(enumerate(zip_longest(*sheet.iter_rows(values_only=True)))), dtype=object)
                if grid.notna().any(axis=None):
                    return grid
    raise ValueError("it has no visible sheet with any cells")


def _parquet_chunks(path: Path, size: int) -> Iterator[pd.DataFrame]:
    """Each file is read by itself, since Arrow's scanner reads ahead without a bound."""
    dataset, n_read = pyarrow.parquet.ParquetDataset(path), 0
    counters = [
        index for index in (dataset.schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(index, dict)
    ]
    for fragment in dataset.fragments:
        with pyarrow.parquet.ParquetFile(fragment.path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(_batch_rows(file.metadata, size)):
                table = batch.to_pandas().assign(**pyarrow.dataset.get_partition_keys(fragment.partition_expression))
                for index in counters:  # pandas stores only the start and step of these
                    numbers = index["start"] + index["step"] * np.arange(n_read, n_read + len(table))
                    table.index = pd.Index(numbers, name=index["name"])
                n_read += len(table)
                yield table
    if not n_read:
        raise ValueError("it is empty")


def _batch_rows(metadata: pyarrow.parquet.FileMetaData, size: int) -> int:
    """Parquet packs its values, so each counts as at least the 8 bytes of a number."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    columns = (group.column(number) for group in groups for number in range(group.num_columns))
    n_bytes = sum(max(column.total_uncompressed_size, 8 * column.num_values) for column in columns)
    return max(math.ceil(metadata.num_rows / max(n_bytes // size, 1)), 1)


def _from_parquet(table: pd.DataFrame) -> pd.DataFrame:
    """An index with a name is a column like any other, and a list gives a column for each entry."""
    table = table.reset_index(drop=not any(table.index.names) and table.index.dtype.kind != "M")
    if table.empty:
        raise ValueError("it is empty")
    return _finite(pd.concat([_spread(cells.rename(str(name).strip())) for name, cells in table.items()], axis=1))


def _spread(cells: pd.Series) -> pd.Series | pd.DataFrame:
    known = cells.dropna() if cells.dtype.kind == "O" else cells[:0]
    if known.empty or not isinstance(known.iloc[0], np.ndarray | list | dict):
        return cells
    if isinstance(known.iloc[0], dict):
        entries = pd.DataFrame(known.tolist(), known.index)
    elif pa.types.is_string(pa.array(known).type.value_type):
        return cells.map(lambda words: " ".join(filter(None, words)), na_action="ignore")
    elif (lengths := known.map(len)).nunique() > 1:
        raise ValueError(f"the lists in column {cells.name!r} have from {lengths.min()} to {lengths.max()} entries")
    else:
        entries = pd.DataFrame(np.stack(known.tolist()), known.index)
    entries = entries.reindex(cells.index).add_prefix(f"{cells.name}_")
    return pd.concat([_spread(entry) for _, entry in entries.items()], axis=1)


def _read_arff(text: str) -> pd.DataFrame:
    """The header gives names and types to a CSV. SciPy's reader refuses string attributes and text beyond ASCII."""
    header, *data = re.split(r"(?im)^\s*@data\s*$", text, maxsplit=1)
    attributes = {"".join(name): kind.lower() for *name, kind in _ATTRIBUTE.findall(header)}
    if not (data and attributes):
        raise ValueError("it lacks ARFF's @attribute or @data lines")
    rows = re.sub(r"(?m)^\s*%.*$", "", data[0])
    if rows.lstrip().startswith("{") or "relational" in attributes.values():
        raise ValueError("sparse and relational ARFF are not supported")
    quote = '"' if rows.count('"') > rows.count("'") else "'"
    options = {"quotechar": quote, "escapechar": "\\", "skipinitialspace": True, "na_filter": False}
    table = pd.read_csv(io.StringIO(rows), header=None, dtype=TEXT, **options).apply(lambda cells: cells.str.strip())
    if table.shape[1] != len(attributes) or (table.iloc[:, -1] == "").all():
        raise ValueError(f"its rows do not have a cell for each of its {len(attributes)} attributes")
    table = table.set_axis(list(attributes), axis=1).replace("?", None)
    types = {
        name: "category" if kind[0] == "{" else float
        for name, kind in attributes.items()
        if kind[:3] not in ("str", "dat")
    }
    return table.astype(types)
