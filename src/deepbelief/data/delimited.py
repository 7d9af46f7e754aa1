"""Splitting text into a grid of cells."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from deepbelief.columns.cells import TEXT
from deepbelief.data.header import LINES_INSPECTED, NUMERAL

MAX_CHARACTERS = 2**32
_PIECE = 2**24
_SPACES = " "
_QUOTED_CELL = re.compile(r""""(?<![^\n,;\t| ]")(?:[^"]++|"")*+("?)""")  # its group is empty if it is not closed


def _open(path: Path, encoding: str) -> IO[str]:
    return gzip.open(path, "rt", encoding=encoding) if path.suffix.lower() == ".gz" else path.open(encoding=encoding)


def _without_marks(text: str) -> str:
    return text.replace("\ufeff", "")  # each of several joined files may bring a byte-order mark


def read_text(path: Path, encoding: str) -> str:
    """Read in pieces, so that memory follows the file's content and not the limit."""
    pieces: list[str] = []
    with _open(path, encoding) as file:
        while piece := file.read(_PIECE):
            pieces.append(piece)
            if max(path.stat().st_size, len(pieces) * _PIECE) > MAX_CHARACTERS:
                raise ValueError("it is past the limit of 4 GiB of text; use Parquet or .npy")
    return _without_marks("".join(pieces))


def read_text_chunks(path: Path, encoding: str, size: int) -> Iterator[str]:
    """Whole rows of about `size` characters. A shorter rest joins the last, since few cells show little of a column."""
    with _open(path, encoding) as file:
        chunk = _whole_rows(file, size)
        while len(following := _whole_rows(file, size)) >= size:
            yield _without_marks(chunk)
            chunk = following
    yield _without_marks(chunk + following)


def _whole_rows(file: IO[str], size: int) -> str:
    parts = [file.read(size) + file.readline()]
    is_open = _ends_in_quotes(parts[0])
    while is_open and (line := file.readline()):
        parts.append(line)
        is_open = _ends_in_quotes(f'"{line}')
    return "".join(parts)


def _ends_in_quotes(text: str) -> bool:
    return _QUOTED_CELL.findall(text)[-1:] == [""]


class _Layout(NamedTuple):
    """The greatest wins. Decimal commas and spaces can split the lines just as evenly, so they lose a tie."""

    is_split: bool
    n_even_lines: int
    preference: int
    width: int
    separator: str
    n_title_lines: int
    n_filled_lines: int


def _cells(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Each row with the number of its last line. A comment has no cells."""
    if separator == _SPACES:
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [(row if any(map(str.strip, row)) else [], reader.line_num) for row in reader]


def _layout(lines: list[str], separator: str) -> _Layout:
    rows = _cells(["\n" if line.startswith("# ") else line for line in lines], separator)
    widths = Counter(len(row) for row, _ in rows if row)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    first = next((index for index, (row, _) in enumerate(rows) if len(row) == width), 0)
    preference = {_SPACES: 0, ",": 1}.get(separator, 2)
    return _Layout(
        width > 1, widths[width], preference, width, separator, rows[first - 1][1] if first else 0, widths.total()
    )


def _may_be_spaced(lines: list[str], spaced: _Layout, is_named_csv: bool) -> bool:
    """Not if the spaces lie beside another separator, or inside the cells of a single column."""
    words = " ".join(re.sub(r'"[^"]*"', "0", line) for line in lines[spaced.n_title_lines :] if line[:1] != "#").split()
    n_numerals = sum(bool(NUMERAL.fullmatch(word)) for word in words)
    n_joined = sum(bool(re.search("[,;|]", word)) and not NUMERAL.fullmatch(word) for word in words)
    is_even = spaced.n_even_lines >= (spaced.n_filled_lines - spaced.n_title_lines) / 2
    return is_even and n_joined < spaced.n_even_lines / 2 and (n_numerals > 0 or not is_named_csv)


def split(chunks: Iterator[str], is_named_csv: bool) -> Iterator[pd.DataFrame]:
    """Split each by the separator that gives the most lines the same number of cells, from the header on."""
    text = next(chunks)
    if text.isspace() or not text:
        raise ValueError("it is empty")
    lines = list(islice(io.StringIO(text[:_PIECE]), LINES_INSPECTED))
    layouts, spaced = [_layout(lines, separator) for separator in ",;\t|"], _layout(lines, _SPACES)
    layout = max([*layouts, spaced] if _may_be_spaced(lines, spaced, is_named_csv) else layouts)
    titles = lines[: layout.n_title_lines]
    body = text[sum(map(len, titles)) :]
    skipped = {title.strip() for title in titles}  # joined files repeat these too
    is_padded = f'{layout.separator} "' in body[: 2**16]

    def cells(rows: str) -> pd.DataFrame:
        if layout is spaced:
            return _split_spaces(rows, layout.width, skipped)
        return _split_at(rows, layout, skipped, is_padded)

    grid = cells(body)
    del text, body  # they may be a whole file
    header = _header_among(titles, layout, grid)
    yield grid if header is None else pd.concat([pd.DataFrame([header], dtype=TEXT), grid], ignore_index=True)
    for later in map(cells, chunks):
        if later.shape[1] != grid.shape[1]:
            raise ValueError(f"its first rows have {grid.shape[1]} cells, and later ones {later.shape[1]}")
        yield later


def _header_among(titles: list[str], layout: _Layout, grid: pd.DataFrame) -> list[str] | None:
    """NumPy writes the header as a comment, and R leaves out the cell above the row names."""
    last = next((title for title in reversed(titles) if title.strip()), "")
    is_comment = last.startswith("# ") and not last.rstrip().endswith(":")
    (names, _), *_ = _cells([last.removeprefix("# ") or "\n"], layout.separator)
    if not any(NUMERAL.fullmatch(cell.strip()) for cell in grid.iloc[0]) and not is_comment:
        return None
    if len(names) == layout.width:
        is_repeated = [name.strip() for name in names] == [cell.strip() for cell in grid.iloc[0]]
        return names if any(NUMERAL.fullmatch(cell.strip()) for cell in grid.iloc[0]) and not is_repeated else None
    has_row_names = len(names) == layout.width - 1 and not is_comment and not grid[0].str.contains("[.,]").any()
    return (
        ["", *names]
        if has_row_names and grid[0][:LINES_INSPECTED].nunique() > len(grid[0][:LINES_INSPECTED]) / 4
        else None
    )


def _split_at(body: str, layout: _Layout, skipped: set[str], is_padded: bool) -> pd.DataFrame:
    separator, uneven = layout.separator, []
    if is_padded:  # a space before the quote would make Arrow keep it
        body = re.sub(rf'("[^"]*")|(?<={re.escape(separator)}) +(?=")', r"\1", body)

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t"{separator}') and not row.text.startswith("#") and row.text.strip() not in skipped:
            uneven.append(row)
        return "skip"

    names = [str(position) for position in range(layout.width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body.encode()),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_PIECE),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if uneven:
        row = uneven[0]
        raise ValueError(f"the row {row.text[:60]!r} has {row.actual_columns} cells, and the others {layout.width}")
    return table.to_pandas(types_mapper=lambda _: TEXT).set_axis(range(layout.width), axis=1)


def _split_spaces(body: str, width: int, skipped: set[str]) -> pd.DataFrame:
    """Where cells hold spaces or are blank, only their alignment tells the columns."""
    lines = [line for line in body.splitlines() if line.strip() and line[:1] != "#" and line.strip() not in skipped]
    options = {"header": None, "dtype": TEXT, "na_filter": False}
    try:
        grid = pd.read_csv(io.StringIO("\n".join(lines)), sep=r"\s+", **options)
        short = (grid[width - 1].fillna("") == "").to_numpy(bool).nonzero()[0]
        uneven = next((lines[row] for row in short if not lines[row].rstrip().endswith('""')), None)
    except pd.errors.ParserError:
        uneven = next(line for line, (row, _) in zip(lines, _cells(lines, _SPACES), strict=False) if len(row) != width)
    if uneven is None:
        return grid
    grid = pd.read_fwf(io.StringIO("\n".join(lines)), infer_nrows=len(lines), **options)
    is_aligned = grid.shape[1] > 1 and not grid.apply(lambda cells: cells.str.contains(r"[\d.]\s+[-\d]+\.")).any(
        axis=None
    )
    if not is_aligned or grid.shape[1] < width - 1:
        raise ValueError(f"the row {uneven.strip()[:60]!r} does not have {width} cells, as the others do")
    return grid
