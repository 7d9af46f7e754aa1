"""Columns of dates, times and durations."""

import datetime as dt
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from deepbelief.columns.base import NO_HINT, Column, DecimalHint, Part
from deepbelief.columns.calendar import (
    MICROSECONDS,
    Moments,
    as_times,
    days_of_numbers,
    days_of_times,
    numbers_of_days,
    zone_name,
)
from deepbelief.columns.cells import Distinct, is_text

_YEAR = 365.2425
_SEASONS = 24  # the levels of a year's cycle
_OPEN_END = 2_932_896.0  # 9999-12-31
STEPS = {"quarter": None, "month": None, "day": 1, "hour": 24, "minute": 1440, "second": 86_400}  # how many a day
_DATE_NAME = re.compile(r"(?i)(?<![a-z])(date|datetime|timestamp|day|when|datum|fecha)(?![a-z])|(date|_at)$|日期")
_DURATION = r"-?\d+ days?,?( \+?\d+:\d\d:\d\d(\.\d+)?)?|-?\d+:\d\d:\d\d(\.\d+)?"
_FIRST_CELLS = 100  # a column that is not dates shows it early


@dataclass(frozen=True)
class Date(Column):
    """A value is days since 1970 on the column's own clock. It gives a trend, and the cycles that the data spans."""

    kind, is_measured = "date", True
    largest = 339_000.0  # the year 2898: databases write "no end" as 2999-12-31 or 9999-12-31

    day_first: bool | None = None  # None if the training cells did not show it
    zone: str | None = None
    pattern: str | None = None  # how they were written, if they were text
    period: str | None = None  # their frequency, if they were Periods
    step: str = "second"
    hour_waves: int = 0
    has_weekday: bool = False
    season_waves: int = 0
    has_open_ends: bool = False

    @property
    def n_inputs(self) -> int:
        return 2 * (self.hour_waves + self.season_waves) + 7 * self.has_weekday + self.has_open_ends

    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        if _is_typed(cells):
            return days_of_times(cells, self.zone)
        distinct = Distinct(cells)
        return self._values(distinct, Moments(distinct))

    def _values(self, distinct: Distinct, moments: Moments) -> np.ndarray:
        def complain(place: int) -> str:
            cell = distinct.shown(place)
            return f"In column {distinct.name!r}, {cell} may start with the day or the month. Write YYYY-MM-DD."

        readings = moments.readings(self.zone)
        expected = -1 if self.day_first is None else int(not self.day_first)
        return distinct.without_strays(readings.settle(expected, readings.proved, complain), "dates")

    @cached_property
    def _waves(self) -> tuple[Tensor, Tensor]:
        """The period and the phase of each sine and cosine: the day's, and then the year's."""
        periods = [1 / n for n in range(1, self.hour_waves + 1)] + [_YEAR / n for n in range(1, self.season_waves + 1)]
        return torch.from_numpy(np.repeat(periods, 2)), torch.from_numpy(np.tile([0, 0.25], len(periods)))

    def encode(self, values: Tensor) -> Tensor:
        days, parts = values.double(), []
        is_date = (days.abs() < self.largest).float()
        days = torch.where(days.abs() < self.largest, days, 0.0)
        if self.hour_waves or self.season_waves:
            periods, phases = self._waves
            parts.append((((days / periods + phases).fmod(1.0).float() * math.tau).sin() + 1) / 2 * is_date)
        if self.has_weekday:
            weekday = (days + 700_003).fmod(7.0).float().floor()  # whole weeks keep it positive; Monday is 0
            parts.append((weekday == torch.arange(7, dtype=torch.float32)).float() * is_date)
        if self.has_open_ends:
            parts.append((values > self.largest).float())
        return torch.cat(parts, 1)

    def decode(self, measure: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The trend gives about the day. The cycles then give the weekday and the time."""
        days = measure
        if self.has_weekday:
            weekday = inputs[:, 2 * (self.hour_waves + self.season_waves) :][:, :7].argmax(1)
            days = days + (weekday - (np.floor(days) + 3) + 3) % 7 - 3
        if self.hour_waves:
            days = np.floor(days) + np.arctan2(inputs[:, 0] - 0.5, inputs[:, 1] - 0.5) / math.tau % 1
        elif self.has_weekday:
            days = np.floor(days)
        days = days.clip(-self.largest + 1, self.largest - 1)
        return np.where(inputs[:, -1] > 0.5, _OPEN_END, days) if self.has_open_ends else days

    def parts(self, values: np.ndarray) -> list[Part]:
        """Each cycle has one more level, for an open end."""
        is_missing, is_date = np.isnan(values[:, 0]), abs(values[:, 0]) < self.largest
        days = np.where(is_date, values[:, 0], 0)
        cycles = (
            (2 * self.hour_waves, 24, days * 24 + 1e-6),
            (2 * self.season_waves, _SEASONS, days / _YEAR * _SEASONS),
            (7 * self.has_weekday, 7, days + 3),
            (int(self.has_open_ends), 1, days),
        )
        return [
            Part(
                n_inputs,
                size + 1,
                np.where(is_missing, -1, np.where(is_date, np.floor(place) % size, size).astype(int)),
            )
            for n_inputs, size, place in cycles
            if n_inputs
        ]

    def drawn(self, measure: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The measure moves to the nearest day of the season that was drawn, and keeps its place within an hour."""
        days, first = measure, 2 * self.hour_waves
        if self.season_waves:
            phase = np.arctan2(states[:, first] - 0.5, states[:, first + 1] - 0.5) / math.tau
            turns = np.floor(phase * _SEASONS) - np.floor(measure / _YEAR * _SEASONS)
            days = measure + np.round(((turns / _SEASONS + 0.5) % 1 - 0.5) * _YEAR)
        days = self.decode(days, states)
        is_finer = self.hour_waves and self.step in ("minute", "second")
        return (
            np.where(days < self.largest, np.floor(days * 24 + 1e-3) + measure * 24 % 1, days * 24) / 24
            if is_finer
            else days
        )

    def nearest(self, values: np.ndarray) -> np.ndarray:
        if per_day := STEPS[self.step]:
            return (values * per_day).round() / per_day
        length = 3 if self.step == "quarter" else 1
        months = (values / (_YEAR / 12 * length)).round() * length
        starts = days_of_times(pd.Series(months.astype("datetime64[M]").astype("datetime64[s]")), None)
        return np.where(abs(values) < self.largest, starts, values)

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        if like is None or like.isna().all():
            return self._cells(values)
        if is_text(like) and pd.to_numeric(like, errors="coerce").count() == 0:
            return self._written_like(like)._cells(values)
        first = like.dropna().iloc[0]
        if is_text(like) or like.dtype.kind in "iuf":
            return pd.Series(numbers_of_days(values, pd.to_numeric(like, errors="coerce").median()))
        typed = replace(self, pattern=None, period=first.freqstr if isinstance(first, pd.Period) else None)
        times = replace(typed, zone=zone_name(first) and (self.zone or zone_name(first)))._cells(values)
        if isinstance(first, dt.time):
            return times.dt.time
        return (
            times.dt.date
            if type(first) is dt.date
            else times.dt.tz_convert(first.tzinfo)
            if zone_name(first)
            else times
        )

    def _written_like(self, cells: pd.Series) -> "Date":
        moments = Moments(Distinct(cells))
        order = moments.readings(None).proved
        pattern = moments.pattern(int(self.day_first is False) if order is None else order)
        return replace(
            self, pattern=pattern or self.pattern or "%Y-%m-%d %H:%M:%S", zone=moments.usual_zone and self.zone
        )

    def _cells(self, values: np.ndarray) -> pd.Series:
        times = as_times(values)
        if self.period or "%q" in (self.pattern or ""):
            periods = times.dt.to_period(self.period or "Q")
            return periods.dt.strftime(self.pattern) if self.pattern else periods
        if self.zone:
            times = times.dt.tz_localize(self.zone, ambiguous=np.zeros(len(times), bool), nonexistent="shift_forward")
        return times.dt.strftime(self.pattern + "%z" * bool(self.zone)) if self.pattern else times

    def value_meaning(self) -> str:
        return "days since 1970" + (f", by the clock of {self.zone}" if self.zone else "")

    def describe(self) -> str:
        cycles = {"hour": self.hour_waves, "weekday": self.has_weekday, "season": self.season_waves}
        order = {None: "", True: ", day first", False: ", month first"}[self.day_first]
        return f"date{order} ({', '.join(['trend', *(name for name, is_used in cycles.items() if is_used)])})"

    def with_cycles(self, values: np.ndarray, streams: bool) -> "Date":
        """A cycle counts if the dates go round it. Those of a stream may yet do so."""
        days = np.unique(values[abs(values) < self.largest])
        if not len(days):
            return self
        times, span = as_times(days).dt, math.inf if streams and days[-1] >= 1 else np.ptp(days)
        step = next(
            (name for name, n in STEPS.items() if n and np.allclose(days * n, (days * n).round(), 0, 1e-3)), "second"
        )
        if step == "day" and len(days) > 1 and (times.day == 1).all():
            step = "quarter" if (times.month % 3 == 1).all() else "month"
        is_by_day, n_times = STEPS[step] is not None and not times.is_month_end.all(), times.time.nunique()
        n_waves = int(np.clip(len(values) // 36, 1, 4))  # about 20 rows for each input
        return replace(
            self,
            step=step,
            hour_waves=min(n_waves, n_times // 2) * bool(span >= 0.9 or days[-1] < 1),
            has_weekday=bool(is_by_day and span >= 13 and times.day_of_week.nunique() > 1),
            season_waves=(n_waves if streams else min(n_waves, times.month.nunique() // 2)) * bool(span >= 0.9 * _YEAR),
            has_open_ends=bool((values > self.largest).any()),
        )


def _is_typed(cells: pd.Series) -> bool:
    return cells.dtype.kind == "M" or isinstance(cells.dtype, pd.PeriodDtype)


def learn_date(cells: pd.Series, streams: bool = False, insist: bool = False) -> tuple[Date, np.ndarray] | None:
    """The column and its values, or None if the cells are not dates and the user does not `insist`."""
    first = next(iter(cells.dropna()[:1]), None)
    column = Date(zone=zone_name(first), period=first.freqstr if isinstance(first, pd.Period) else None)
    if _is_typed(cells):
        values = column.parse(cells)
        return column.with_cycles(values, streams), values
    if not insist and not Moments(Distinct(pd.Series(cells.unique()[:_FIRST_CELLS]))).is_dated.any():
        return None
    distinct = Distinct(cells)
    moments = Moments(distinct)
    # A spreadsheet shows some dates as their serial numbers. Those lie among the others, as a stray number does not.
    readings, dated = moments.readings(None), moments.days[moments.is_dated]
    is_near = len(dated) > 0 and abs(readings.first - np.nanmedian(dated)) < 50 * _YEAR
    if not (insist or distinct.are_mostly(moments.is_dated | is_near, "dates")):
        return None
    order = readings.proved
    column = replace(
        column,
        day_first=None if order is None else not order,
        zone=column.zone or moments.usual_zone,
        pattern=moments.pattern(order or 0),
    )
    values = column._values(distinct, moments)
    return column.with_cycles(values, streams), values


def is_date_name(name: object) -> bool:
    return bool(_DATE_NAME.search(str(name)))


def are_date_numbers(numbers: np.ndarray) -> bool:
    """Whether a column with a date's name holds serial numbers, YYYYMMDD or Unix seconds, from 1950 to 2100."""
    days = days_of_numbers(np.unique(numbers[~np.isnan(numbers)]))
    return len(days) > 0 and bool((((days > -7305) & (days < 47_482)) | (days > Date.largest)).all())


@dataclass(frozen=True)
class Duration(Column):
    """A value is a length of time in days."""

    kind, is_measured = "duration", True

    def parse(self, cells: pd.Series, hint: DecimalHint = NO_HINT) -> np.ndarray:
        if cells.dtype.kind == "m":
            return cells.to_numpy("timedelta64[us]") / np.timedelta64(MICROSECONDS, "us")
        distinct = Distinct(cells)
        return distinct.without_strays(_lengths(distinct, bare_days=True), "durations")

    def cells(self, values: np.ndarray, like: pd.Series | None = None) -> pd.Series:
        lengths = pd.Series((values * 86_400).round().astype("timedelta64[s]"))
        return lengths.astype(str) if like is not None and is_text(like) else lengths

    def value_meaning(self) -> str:
        return "days"


def _lengths(distinct: Distinct, bare_days: bool = False) -> np.ndarray:
    lengths = pd.to_timedelta(distinct.text.where(distinct.text.str.fullmatch(_DURATION)), errors="coerce")
    days = (lengths / pd.Timedelta(days=1)).to_numpy(float, copy=True)
    for place, cell in distinct.typed.items():
        with suppress(TypeError, ValueError):
            is_length = isinstance(cell, dt.timedelta | np.timedelta64)
            days[place] = cell / pd.Timedelta(days=1) if is_length else float(cell) if bare_days else np.nan
    return days


def learn_duration(cells: pd.Series) -> tuple[Duration, np.ndarray] | None:
    """Text such as 10:30:00 is a time of day, unless some of it passes a day."""
    if cells.dtype.kind != "m":
        distinct = Distinct(pd.Series(cells.unique()[:_FIRST_CELLS]))
        lengths = _lengths(distinct)
        is_clock = not distinct.typed and not distinct.text.str.contains("day").any() and not (lengths > 1).any()
        if is_clock or np.isnan(lengths).all() or not distinct.are_mostly(~np.isnan(lengths), "durations"):
            return None
    return Duration(), Duration().parse(cells)
