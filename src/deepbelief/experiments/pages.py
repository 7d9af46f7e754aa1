"""HTML pages that need no other file. Everything that goes in is text, and is escaped."""

import base64
from collections.abc import Iterable
from html import escape

import pandas as pd

from deepbelief.files import PathLike, write_atomically

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; font-size: 1.15rem }
img { max-width: 100% }
div, pre { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .9rem }
th, td { padding: .3rem .8rem; border-bottom: 1px solid #d8dce3; text-align: right }
th:first-child, td:first-child { text-align: left; white-space: nowrap }
"""


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def table_section(caption: str, table: pd.DataFrame) -> str:
    return f"<h2>{escape(caption)}</h2><div>{table.to_html(border=0, index=False)}</div>"


def picture_section(caption: str, png: bytes) -> str:
    caption = escape(caption)
    return f'<h2>{caption}</h2><img alt="{caption}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def write_page(path: PathLike, title: str, parts: Iterable[str]) -> None:
    """`parts` are HTML."""
    title = escape(title)
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    body = f"<h1>{title}</h1>{''.join(parts)}"
    page = f'<!doctype html>\n<html lang="en"><head>{head}<style>{_STYLE}</style></head><body>{body}</body></html>'
    write_atomically(path, page.encode(errors="backslashreplace"))
