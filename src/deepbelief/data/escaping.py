"""Keeping users' text as text in spreadsheets and terminals, in a way that reading undoes."""

import re
from collections.abc import Callable

import pandas as pd

# What a spreadsheet would compute, or show as an error. A signed number is neither.
_FORMULA = r"\s*(?:[=@].|#[A-Z][A-Z/0]+[!?]|[-+](?![$€£¥ ]?[\d.,' ]*\d[.,]?(?:[eE][-+]?\d+)? ?[%€]?$|[-+]*$))"
_NEEDS_QUOTE, _QUOTED = re.compile(f"'*{_FORMULA}", re.DOTALL), re.compile(f"'+{_FORMULA}", re.DOTALL)
_CONTROLS = [code for code in range(32) if chr(code) not in "\t\n"]
_TO_PICTURES = {code: 0x2400 + code for code in _CONTROLS} | dict.fromkeys(range(0x7F, 0xA0), 0xFFFD)
_FROM_PICTURES = {0x2400 + code: code for code in _CONTROLS}
_ESCAPE = re.compile("'[-+=@#' ]|[\u2400-\u241f]")


def quoted(text: str) -> str:
    return f"'{text}" if _NEEDS_QUOTE.match(text) else text


def pictured(text: str) -> str:
    """Control characters become Unicode's pictures of them, such as ␛."""
    return text.translate(_TO_PICTURES)


def with_text_changed(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """A copy in which every name and every cell that is text has been through `change`."""
    table = table.rename(columns=lambda name: change(name) if isinstance(name, str) else name)
    for position, (_, cells) in enumerate(table.items()):
        if cells.dtype.kind == "O":
            changes = {cell: new for cell in cells.unique() if isinstance(cell, str) and (new := change(cell)) != cell}
            if changes:
                table.isetitem(position, cells.astype(object).map(lambda cell, new=changes: new.get(cell, cell)))
    return table


def may_hold_escapes(text: str) -> bool:
    return ("'" in text or not text.isascii()) and bool(_ESCAPE.search(text))


def unescaped(table: pd.DataFrame) -> pd.DataFrame:
    return with_text_changed(table, lambda text: (text[1:] if _QUOTED.match(text) else text).translate(_FROM_PICTURES))
