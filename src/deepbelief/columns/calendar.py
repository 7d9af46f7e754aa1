"""Dates and times as people write them, and as days since 1970."""

import datetime as dt
import re
from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from deepbelief.columns.cells import Distinct, TwoReadings

MICROSECONDS = 86_400_000_000  # in a day
_EPOCH = dt.date(1970, 1, 1).toordinal()
_SERIAL_EPOCH = 25_569  # a spreadsheet's number for 1970-01-01
_CLOCK = (
    r"^(?P<date>.*?)(?:(?:^|T|,? +)(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AaPp])?(?:\.?[Mm]\.?)? ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?$"
)
_SEPARATORS = re.compile(r"([-/., 年月日]+)")
_SHAPE = re.compile(r"[-/., 年月日\dA-Za-z]{5,40}")
_NOT_A_DATE = re.compile(r"[-+]?[\d, ]*[.,]?\d*|[^\d]*")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_NAMED = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d", "%b %Y", "%b %y", "%Y %b")
_UNMISTAKABLE = ("%Y %m %d", "%Y %m", "%m %Y", *_NAMED, *(layout.replace("%b", "%B") for layout in _NAMED))
_REWRITES: tuple[tuple[str, Any], ...] = (
    (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1"),  # a week, as pandas prints it
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +", ""),
    (r"(?i)(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b", ""),
    (r"(?i)^q([1-4])[- /]?(\d{4})$", r"\2Q\1"),
    (r"(?i)^(\d{4})[- ]?q([1-4])$", lambda found: f"{found[1]}-{3 * int(found[2]) - 2:02d}"),
)


class Day(NamedTuple):
    """A written date under one order of day and month."""

    number: float = np.nan
    pattern: str | None = None  # for strftime


def read_day(text: str) -> tuple[Day, Day]:
    """With the day first, and with the month first. Dates with full stops put the day first everywhere."""
    if not _SHAPE.fullmatch(text) or _NOT_A_DATE.fullmatch(text):
        return Day(), Day()
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):  # the commonest by far
        return (_first_match(text.split("-"), ["-", "-", ""], ("%Y %m %d",)),) * 2
    is_quarter = "q" in text.lower()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    pieces = _SEPARATORS.split(text)
    words, separators = [word for word in pieces[::2] if word], [*pieces[1::2], ""]
    day = _first_match(words, separators, _UNMISTAKABLE)
    if day.pattern:
        return (day._replace(pattern="%YQ%q") if is_quarter else day,) * 2
    day_first, month_first = (_first_match(words, separators, layouts) for layouts in (_DAY_FIRST, _MONTH_FIRST))
    if "." in text:
        is_version = len(words) != 3 or (len(words[2]) == 2 and len(text) != 8)  # such as 1.2.10
        return (Day(), Day()) if is_version else (day_first, day_first if day_first.pattern else month_first)
    return day_first, month_first


def _first_match(words: list[str], separators: list[str], layouts: tuple[str, ...]) -> Day:
    shape = tuple("name" if word.isalpha() else "year" if len(word) == 4 else "number" for word in words)
    for layout in _of_shape(layouts).get(shape, ()):
        try:
            date = dt.datetime.strptime(" ".join(words), layout)
        except ValueError:
            continue
        return Day(date.toordinal() - _EPOCH, "".join(map(str.__add__, layout.split(), separators)))
    return Day()


@cache
def _of_shape(layouts: tuple[str, ...]) -> dict[tuple[str, ...], list[str]]:
    """strptime keeps only five layouts compiled, so it gets just those that the words could fit."""
    kinds, groups = {"%b": "name", "%B": "name", "%Y": "year"}, defaultdict(list)
    for layout in layouts:
        groups[tuple(kinds.get(field, "number") for field in layout.split())].append(layout)
    return groups


def days_of_numbers(numbers: np.ndarray) -> np.ndarray:
    """A spreadsheet's serial numbers, YYYYMMDD and Unix seconds have ranges that do not meet."""
    days = np.where((numbers >= 1) & (numbers < 3e6), (numbers - _SERIAL_EPOCH) * 86_400, np.nan).round() / 86_400
    days = np.where((numbers >= 1e8) & (numbers < 1e10), numbers / 86_400, days)
    for place in np.flatnonzero((numbers >= 1e7) & (numbers < 1e8) & (numbers == numbers.round())):
        days[place] = read_day(re.sub(r"(....)(..)(..)", r"\1-\2-\3", str(int(numbers[place]))))[0].number
    return days


def numbers_of_days(days: np.ndarray, like: float) -> np.ndarray:
    """The inverse, in the form of the number `like`."""
    if like < 1e7:
        return days + _SERIAL_EPOCH
    return days * 86_400 if like >= 1e8 else as_times(days).dt.strftime("%Y%m%d").to_numpy(float, na_value=np.nan)


def days_of_times(times: pd.Series, zone: str | None) -> np.ndarray:
    """By the clock of `zone`, or without one by their own."""
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.start_time
    if times.dt.tz is not None:
        times = (times.dt.tz_convert(zone) if zone else times).dt.tz_localize(None)
    return (times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(MICROSECONDS, "us")


def as_times(days: np.ndarray) -> pd.Series:
    """To the millisecond, since float64 days blur the microseconds."""
    return pd.Series((days * (MICROSECONDS // 1000)).round().astype("datetime64[ms]")).dt.as_unit("us")


def zone_name(time: Any) -> str | None:
    """A zone's own name, or else its offset."""
    zone = getattr(time, "tzinfo", None)
    if zone is None:
        return None
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or _offset_name(time.utcoffset().total_seconds())


def _offset_name(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{int(abs(seconds) // 3600):02d}:{int(abs(seconds) % 3600 // 60):02d}"


class Moments:
    """Distinct cells, typed or written, as a day, a time of day and an offset from UTC, the last two in seconds."""

    def __init__(self, distinct: Distinct) -> None:
        parts = distinct.text.str.extract(_CLOCK)
        codes, dates = pd.factorize(parts["date"].fillna(""))
        self.written = [read_day(date) for date in dates]
        self.days = np.array([[day.number for day in both] for both in self.written]).reshape(-1, 2)[codes]
        hour, minute, second = (
            parts[name].str.replace(",", ".").astype(float).to_numpy() for name in ("hour", "minute", "second")
        )
        half = parts["half"].fillna("").str.lower().to_numpy(object)
        hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
        self.has_clock = ~np.isnan(hour)
        self.seconds = np.where(hour > 24, np.nan, np.nan_to_num(3600 * hour + 60 * minute) + np.nan_to_num(second))
        self.days[self.has_clock & (parts["date"] == "").to_numpy(bool, na_value=False)] = 0
        codes, zones = pd.factorize(parts["zone"])
        self.offsets = np.array([*map(_offset, zones), np.nan])[codes]
        self.numbers = pd.to_numeric(distinct.text, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
        for place, cell in distinct.typed.items():
            self._take_typed(place, cell)

    def _take_typed(self, place: int, cell: Any) -> None:
        cell = cell.start_time if isinstance(cell, pd.Period) else cell
        cell = pd.Timestamp(cell) if isinstance(cell, np.datetime64) else cell
        if isinstance(cell, dt.date | dt.time):
            self.days[place] = cell.toordinal() - _EPOCH if isinstance(cell, dt.date) else 0
        if isinstance(cell, dt.datetime | dt.time):
            self.seconds[place] = 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
            offset = cell.utcoffset()
            self.offsets[place] = np.nan if offset is None else offset.total_seconds()
        elif isinstance(cell, int | float | np.number) and not isinstance(cell, bool | np.timedelta64):
            self.numbers[place] = cell

    @property
    def is_dated(self) -> np.ndarray:
        """Which cells are dates or times by their own look, as a bare number is not."""
        return ~np.isnan(self.days).all(1) & ~np.isnan(self.seconds)

    @property
    def usual_zone(self) -> str | None:
        offsets = pd.Series(self.offsets).mode()
        return _offset_name(offsets[0]) if len(offsets) else None

    def readings(self, zone: str | None) -> TwoReadings:
        """With the day first and with the month first, by the clock of `zone`, or without one as they are written."""
        both, of_numbers = [], days_of_numbers(self.numbers)
        for days in self.days.T:
            ticks = days * MICROSECONDS + (self.seconds * 1e6).round()
            values = ticks / MICROSECONDS
            is_moved = ~np.isnan(self.offsets + days) & (abs(days) < 100_000)  # zones have no rules for placeholders
            if zone and is_moved.any():
                instants = (ticks - self.offsets * 1e6)[is_moved].astype("datetime64[us]")
                values[is_moved] = days_of_times(pd.Series(instants).dt.tz_localize("UTC"), zone)
            both.append(np.where(np.isnan(self.numbers), values, of_numbers))
        return TwoReadings(*both)

    def pattern(self, order: int) -> str | None:
        """The commonest way in which the cells are written."""
        patterns = pd.Series([both[order].pattern for both in self.written]).mode()
        clock = ["%H:%M:%S"] if self.has_clock.any() else []
        return " ".join([*patterns[:1], *clock]) or None


def _offset(zone: str) -> float:
    digits = zone[1:].replace(":", "")
    return int(f"{zone[0]}1") * (3600 * int(digits[:2]) + 60 * int(digits[2:] or 0)) if zone[0] in "+-" else 0.0
