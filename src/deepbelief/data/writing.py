"""Writing tables."""

import gzip
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from deepbelief.data.escaping import pictured, quoted, with_text_changed
from deepbelief.files import is_stream, write_atomically

TYPED_SUFFIXES = (".parquet", ".pq", ".xlsx", ".npy")
TABLE_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".gz", *TYPED_SUFFIXES)


def write_table(table: pd.DataFrame, output: Path | None) -> None:
    """Write by the file's suffix, which is one of `TABLE_SUFFIXES`. None is standard output."""
    write_chunks([table], output)


def write_chunks(chunks: Iterable[pd.DataFrame], output: Path | None) -> None:
    """The same for a table in parts. They wait in a temporary file, so a late error leaves no partial output."""
    suffixes = [suffix.lower() for suffix in output.suffixes] if output else []
    suffix, may_be_shown = suffixes[-1] if suffixes else "", output is None or is_stream(output)
    with tempfile.TemporaryFile(dir=None if output is None or may_be_shown else output.resolve().parent) as file:
        if suffix in (".parquet", ".pq"):
            _write_parquet(iter(chunks), file)
        elif suffix == ".npy":
            values = pd.concat(chunks).to_numpy()
            np.save(file, values.astype(str) if values.dtype == object else values)
        elif suffix == ".xlsx":
            _write_workbook(pd.concat(chunks), file)
        else:
            with gzip.GzipFile("", "wb", fileobj=file) if suffix == ".gz" else nullcontext(file) as target:
                for number, chunk in enumerate(chunks):
                    safe = with_text_changed(chunk, lambda text: quoted(pictured(text) if may_be_shown else text))
                    _write_text(safe, target, "\t" if ".tsv" in suffixes else ",", has_header=not number)
        file.seek(0)
        if output is None:
            sys.stdout.flush()
            shutil.copyfileobj(file, sys.stdout.buffer)  # as UTF-8, which reading expects, whatever the console's
        else:
            write_atomically(output, file)


def _write_text(table: pd.DataFrame, file: Any, separator: str, has_header: bool) -> None:
    """Arrow writes numbers far faster than pandas, but quotes every word and leaves a lone gap's line blank."""
    by_arrow = table.shape[1] > 1 and all(dtype.kind in "iuf" for dtype in table.dtypes)
    rows = table[:0] if by_arrow else table
    file.write(rows.to_csv(sep=separator, index=False, header=has_header, lineterminator="\n").encode())
    if by_arrow:
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
        pyarrow.csv.write_csv(_for_arrow(table.set_axis(range(table.shape[1]), axis=1)), file, options)


def _write_parquet(chunks: Iterator[pd.DataFrame], file: IO[bytes]) -> None:
    first = _for_arrow(next(chunks))
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], map(_for_arrow, chunks)):
            writer.write_table(table.cast(first.schema))


def _for_arrow(table: pd.DataFrame) -> pa.Table:
    mixed = [name for name, cells in table.items() if pd.api.types.infer_dtype(cells).startswith("mixed")]
    return pa.Table.from_pandas(table.astype(dict.fromkeys(mixed, "string")).rename(columns=str), preserve_index=False)


def _write_workbook(table: pd.DataFrame, file: IO[bytes]) -> None:
    zoned = {name: "string" for name, cells in table.items() if isinstance(cells.dtype, pd.DatetimeTZDtype)}
    with pd.ExcelWriter(file, engine="openpyxl") as writer:  # the format has no time zones or control characters
        with_text_changed(table.astype(zoned), pictured).to_excel(writer, index=False)
        for cell in chain.from_iterable(writer.book.active.iter_rows()):
            cell.data_type = "s" if cell.data_type in "fe" else cell.data_type  # no formulas or error values
