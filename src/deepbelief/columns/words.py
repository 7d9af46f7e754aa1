"""When two cells say the same word, and when one says nothing."""

import datetime as dt
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from typing import Any

import numpy as np

from deepbelief.columns.cells import BLANKS, note

# ISO 3166-1, and the usual short names of continents and sales regions.
_PLACES = frozenset(
    re.findall(
        "..",
        "ADAEAFAGAIALAMAOAQARASATAUAWAXAZBABBBDBEBFBGBHBIBJBLBMBNBOBQBRBSBTBVBWBYBZCACCCDCFCGCHCICKCLCMCNCOCRCUCVCWCX"
        "CYCZDEDJDKDMDODZECEEEGEHERESETFIFJFKFMFOFRGAGBGDGEGFGGGHGIGLGMGNGPGQGRGSGTGUGWGYHKHMHNHRHTHUIDIEILIMINIOIQIR"
        "ISITJEJMJOJPKEKGKHKIKMKNKPKRKWKYKZLALBLCLILKLRLSLTLULVLYMAMCMDMEMFMGMHMKMLMMMNMOMPMQMRMSMTMUMVMWMXMYMZNCNENF"
        "NGNINLNONPNRNUNZOMPAPEPFPGPHPKPLPMPNPRPSPTPWPYQARERORSRURWSASBSCSDSESGSHSISJSKSLSMSNSOSRSSSTSVSXSYSZTCTDTFTG"
        "THTJTKTLTMTNTOTRTTTVTWTZUAUGUMUSUYUZVAVCVEVGVIVNVUWFWSYEYTZAZMZW" + "UKEUOCANAPXK",
    )
) | {"APAC", "EMEA", "LATAM", "ROW"}
_NUMERAL = re.compile(r"[-+]?\d{1,15}([.,]\d+(e[-+]\d\d)?)?")
_WHOLE = re.compile(r"-?\d{1,15}[.,]0|-?\d\.\d{18}e\+0\d")  # as pandas and NumPy write a whole float


def plain(cell: Any) -> Any:
    """A cell as text, a truth value or a number, which is the same whatever the file's format."""
    cell = cell.item() if isinstance(cell, np.number | np.bool_) and not isinstance(cell, np.timedelta64) else cell
    if isinstance(cell, float | Decimal):
        return int(cell) if float(cell).is_integer() else float(cell)
    if isinstance(cell, int):
        return cell
    text = str(cell).strip()
    if isinstance(cell, dt.datetime):
        return text.removesuffix(" 00:00:00")
    return str(plain(float(text.replace(",", ".")))) if _WHOLE.fullmatch(text) else text


def folded(word: str) -> str:
    """What stays the same when a word is typed in another case or width, or with a full stop."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


class Vocabulary:
    """Finds a cell among known ones: as it is written, or else in another spelling or format, such as 1.0 for 1."""

    def __init__(self, known: Collection[Any]) -> None:
        self.exact = {str(plain(cell)): place for place, cell in enumerate(known)}
        self.exact |= {cell: place for place, cell in enumerate(known) if isinstance(cell, str)}
        self.alike = {_essence(name): place for name, place in self.exact.items()}

    def find(self, cell: Any) -> float:
        """Its place, NaN if it is blank, or -1."""
        name = cell if isinstance(cell, str) and cell in self.exact else str(plain(cell))
        if name in self.exact:
            return self.exact[name]
        return np.nan if name.lower() in BLANKS else self.alike.get(_essence(name), -1)


def _essence(name: str) -> str | float:
    name = folded(name).removesuffix(" 00:00:00")
    return float(name.replace(",", ".")) if _NUMERAL.fullmatch(name) else name


def blanks_among(names: Collection[str]) -> set[str]:
    """The names that stand for a missing cell. NA among countries is Namibia or North America, and Na is sodium."""
    blanks = {name for name in names if name.lower() in BLANKS and name != "Na"}
    if "NA" in blanks:
        others = [name.upper() in _PLACES for name in names if name not in blanks]
        if others and np.mean(others) >= 0.8:  # real lists hold a few codes of their own
            blanks.remove("NA")
    return blanks


def respellings(counts: Counter[str], column: object) -> dict[str, str]:
    """Each word's rarer spellings, with its commonest. In codes, such as the genotypes Aa and aa, case matters."""
    commonest: dict[str, str] = {}
    found = {name: commonest.setdefault(folded(name), name) for name, _ in counts.most_common()}
    found = {name: usual for name, usual in found.items() if name != usual}
    if not found:
        return {}
    are_words = all(
        (len(folded(name)) > 2 or folded(name) == "no" or name.isdecimal())
        and name in (name.lower(), name.upper(), name.title(), name.capitalize())
        for name in (*found, *found.values())
    )
    rare, usual = next(iter(found.items()))
    verdict = "the same" if are_words else "different"
    note(f"In column {column!r}, spellings such as {rare!r} and {usual!r} count as {verdict}.")
    return found if are_words else {}


def count_words(distinct: Collection[Any], counts: np.ndarray, column: object) -> tuple[Counter[Any], list[Any]]:
    """How often each word occurs, and the word that each distinct cell stands for, or None if it is blank."""
    cells = [plain(cell) for cell in distinct]
    names, tally = list(map(str, cells)), Counter[str]()
    blanks = blanks_among(set(names))
    for name, count in zip(names, counts.tolist(), strict=True):
        if name not in blanks:
            tally[name] += count
    usual = respellings(tally, column)
    for rare, name in usual.items():
        tally[name] += tally.pop(rare)
    typed = dict(zip(names, cells, strict=True))
    words = [None if name in blanks else typed[usual.get(name, name)] for name in names]
    return Counter({typed[name]: count for name, count in tally.items()}), words
