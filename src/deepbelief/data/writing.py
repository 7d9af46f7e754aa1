"""Writing tables."""

import gzip
import io
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from deepbelief.data.escaping import pictured, quoted, with_text_changed
from deepbelief.files import is_stream, write_atomically

TYPED_SUFFIXES = (".parquet", ".pq", ".xlsx", ".npy")
TABLE_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".gz", *TYPED_SUFFIXES)


def write_table(table: pd.DataFrame, output: Path | None) -> None:
    """Write by the file's suffix, which is one of `TABLE_SUFFIXES`. None is standard output."""
    suffixes = [suffix.lower() for suffix in output.suffixes] if output else []
    suffix, buffer = suffixes[-1] if suffixes else "", io.BytesIO()
    if suffix in (".parquet", ".pq"):
        mixed = [name for name, cells in table.items() if pd.api.types.infer_dtype(cells).startswith("mixed")]
        table.astype(dict.fromkeys(mixed, "string")).rename(columns=str).to_parquet(buffer, index=False)
    elif suffix == ".npy":
        values = table.to_numpy()
        np.save(buffer, values.astype(str) if values.dtype == object else values)
    elif suffix == ".xlsx":
        zoned = {name: "string" for name, cells in table.items() if isinstance(cells.dtype, pd.DatetimeTZDtype)}
        with pd.ExcelWriter(buffer, engine="openpyxl") as writer:  # the format has no time zones or control characters
            with_text_changed(table.astype(zoned), pictured).to_excel(writer, index=False)
            for cell in chain.from_iterable(writer.book.active.iter_rows()):
                cell.data_type = "s" if cell.data_type in "fe" else cell.data_type  # no formulas or error values
    else:
        may_be_shown = output is None or is_stream(output)
        table = with_text_changed(table, lambda text: quoted(pictured(text) if may_be_shown else text))
        table.to_csv(buffer, sep="\t" if ".tsv" in suffixes else ",", index=False, lineterminator="\n")
    if output is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(buffer.getvalue())  # as UTF-8, which is what reading expects, whatever the console's
    else:
        write_atomically(output, gzip.compress(buffer.getvalue()) if suffix == ".gz" else buffer.getvalue())
