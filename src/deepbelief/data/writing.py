"""Writing tables. Text that a spreadsheet would run as a formula stays text."""

import gzip
import io
import re
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from deepbelief.files import write_atomically

_FORMULA = re.compile(r"\s*([=@].|[-+].*[(|!])", re.DOTALL)


def _defused(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_table(table: pd.DataFrame, output: Path | None) -> None:
    """Write by the file's suffix: CSV or TSV (also gzipped), Parquet, xlsx or .npy. None is standard output."""
    suffixes = [suffix.lower() for suffix in output.suffixes] if output else []
    suffix, buffer = suffixes[-1] if suffixes else "", io.BytesIO()
    if suffix == ".parquet":
        table.to_parquet(buffer, index=False)
    elif suffix == ".npy":
        values = table.to_numpy()
        np.save(buffer, values.astype(str) if values.dtype == object else values)
    elif suffix == ".xlsx":
        with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
            table.to_excel(writer, index=False)
            for cell in chain.from_iterable(writer.book.active.iter_rows()):
                cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    else:
        texts = {name: column.map(_defused) for name, column in table.items() if column.dtype.kind not in "biufmM"}
        table = pd.DataFrame({_defused(name): texts.get(name, column) for name, column in table.items()})
        table.to_csv(buffer if output else sys.stdout, sep="\t" if ".tsv" in suffixes else ",", index=False)
    if output is not None:
        write_atomically(output, gzip.compress(buffer.getvalue()) if suffix == ".gz" else buffer.getvalue())
