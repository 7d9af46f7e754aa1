"""The schema of a model's columns, their encoding and their units. See `parts`."""

from typing import Any

import numpy as np
import torch

from deepbelief.columns.base import Column
from deepbelief.columns.category import Category
from deepbelief.columns.date import STEPS, Date, Duration
from deepbelief.columns.encoding import Encoding, Ramps, Scaling
from deepbelief.columns.identifier import Identifier
from deepbelief.columns.levels import LevelEncoding
from deepbelief.columns.margin import Margin
from deepbelief.columns.number import Amount, Flag, Number
from deepbelief.columns.sparse import SparseEncoding
from deepbelief.columns.table import Columns
from deepbelief.columns.text import Text
from deepbelief.columns.unrecorded import Unrecorded
from deepbelief.models.mixed import Mixed
from deepbelief.models.units import VISIBLE_UNITS
from deepbelief.storage.entries import (
    COUNT,
    REAL,
    TEXT,
    TRUTH,
    Array,
    Entry,
    Many,
    Named,
    OneOf,
    Optional,
    Record,
    Scalar,
    Scope,
    Tensors,
    doubles,
    require,
    singles,
)

_CELLS = Many(Scalar(str, int, float, bool), tuple)
_MOST_OWN_INPUTS = 2**20


def _check_column(column: Column) -> None:
    """An unknown time zone, frequency or pattern shows on the way to a cell and back."""
    require(0 < column.n_values <= _MOST_OWN_INPUTS >= column.n_inputs, "has too many inputs")
    try:
        column.parse(column.cells(np.zeros(1)))
    except (ValueError, LookupError) as error:
        require(False, f"cannot read its own cells ({error})")


def _check_flag(flag: Flag) -> None:
    require(flag.labels is None or len(flag.labels) == 2, "does not have two labels")


_NUMBER: dict[str, Entry] = {
    "decimal": Optional(Named({".": ".", ",": ","})),
    "is_grouped": TRUTH,
    "is_whole": TRUTH,
    "magnitude": Optional(COUNT),
}
_DATE: dict[str, Entry] = {
    "day_first": Optional(TRUTH),
    "zone": Optional(TEXT),
    "pattern": Optional(TEXT),
    "period": Optional(TEXT),
    "step": Named({step: step for step in STEPS}),
    "hour_waves": COUNT,
    "has_weekday": TRUTH,
    "season_waves": COUNT,
    "has_open_ends": TRUTH,
}
COLUMN = OneOf(
    {
        "number": Record(Number, _NUMBER),
        "amount": Record(Amount, _NUMBER | {"is_share": TRUTH}),
        "flag": Record(Flag, _NUMBER | {"labels": Optional(_CELLS)}, _check_flag),
        "category": Record(Category, {"levels": _CELLS}),
        "date": Record(Date, _DATE, _check_column),
        "duration": Record(Duration, {}),
        "text": Record(Text, {"n_buckets": COUNT}, _check_column),
        "identifier": Record(Identifier, {"holds_numbers": TRUTH}),
        "unrecorded": Record(Unrecorded, {}),
    }
)


class _Columns(Entry):
    """Each distinct column is written once, since a wide array has a million that are alike."""

    record = Record(dict, {"distinct": Many(COLUMN), "order": Array(torch.int64, "columns", as_numpy=True)})

    def write(self, value: Columns, tensors: Tensors) -> Any:
        order = np.empty(len(value), np.int64)
        for place, positions in enumerate(value.alike.values()):
            order[positions] = place
        return self.record.write({"distinct": list(value.alike), "order": order}, tensors)

    def read(self, data: Any, scope: Scope) -> Columns:
        found = self.record.read(data, scope)
        require(_are_places(found["order"], len(found["distinct"])), "has a column that it does not describe")
        return Columns(tuple(found["distinct"][place] for place in found["order"].tolist()))


def _are_places(places: Any, length: int) -> bool:
    return bool(((places >= 0) & (places < length)).all())


def _check_encoding(encoding: Encoding) -> None:
    scaling, n_measured = encoding.scaling, len(encoding.measures)
    require(len(scaling.shift) == n_measured, f"scales {len(scaling.shift)} numbers, but has {n_measured}")
    require(
        scaling.limits is None or (len(scaling.limits) == 2 and scaling.limits[0] < scaling.limits[1]), "has bad limits"
    )
    require(_are_places(torch.cat([encoding.flagged, encoding.ramps.sources]), n_measured), "points past its numbers")


def _check_mixed(units: Mixed) -> None:
    n_levels, n_inputs = units.n_levels, units.n_inputs
    require(
        len(n_levels) and all(0 < int(end) <= _MOST_OWN_INPUTS for end in torch.cat([n_levels, n_inputs]).aminmax()),
        "has a unit of no size",
    )
    require(
        len(units.shares) == n_levels.sum() and len(units.states) == n_levels @ n_inputs,
        "does not have each unit's levels",
    )
    require((units.shares > 0).all(), "has a level with no share")


MIXED = Record(
    Mixed,
    {
        **dict.fromkeys(("n_levels", "n_inputs"), Array(torch.int64, "units")),
        "states": singles("cells"),
        "shares": singles("levels"),
    },
    _check_mixed,
)


class UnitsEntry(Named):
    """A name, or the description of mixed units."""

    def write(self, value: Any, tensors: Tensors) -> Any:
        return MIXED.write(value, tensors) if isinstance(value, Mixed) else super().write(value, tensors)

    def read(self, data: Any, scope: Scope) -> Any:
        return MIXED.read(data, scope) if isinstance(data, dict) else super().read(data, scope)


def check_units(units: Any, width: int) -> None:
    require(not isinstance(units, Mixed) or len(units.owners) == width, "has mixed units of another width")


def _check_margin(margin: Margin) -> None:
    levels, knots, n_levels = margin.levels, margin.knots, len(margin.means)
    require(
        len(levels) and len(margin.starts) == len(levels) + 1 and (np.diff(margin.starts) > 0).all(),
        "has cells out of order",
    )
    require((margin.weights > 0).all() and (np.diff(margin.means) > 0).all(), "has an empty cell or level")
    require(
        levels[0] == 0 and levels[-1] == n_levels - 1 and np.isin(np.diff(levels), (0, 1)).all(),
        "has levels out of order",
    )
    require(len(knots) and _are_places(knots, n_levels) and (np.diff(knots) > 0).all(), "has knots out of order")


def _check_sparse(encoding: SparseEncoding) -> None:
    _check_encoding(encoding)
    require(len(encoding.low) == len(encoding.measures), "does not have limits for each number")


def _check_levels(encoding: LevelEncoding) -> None:
    _check_encoding(encoding)
    units = encoding.visible_units
    require(len(encoding.margins) == len(encoding.measures), "does not have a margin for each number")
    require(
        list(zip(units.n_levels.tolist(), units.n_inputs.tolist(), strict=True)) == encoding.unit_shapes(),
        "has units that do not match its columns",
    )


_MARGIN = Record(
    Margin,
    {
        "step": Scalar(float, int, least=1e-320),
        **dict.fromkeys(("lows", "weights"), doubles("cells", as_numpy=True)),
        "starts": doubles("borders", as_numpy=True),
        "levels": Array(torch.int64, "cells", as_numpy=True),
        "means": doubles("levels", as_numpy=True),
        "knots": Array(torch.int64, "knots", as_numpy=True),
    },
    _check_margin,
)
_SCALING: dict[str, Entry] = {
    **dict.fromkeys(("shift", "factor", "fill"), doubles("numbers")),
    "limits": Optional(Many(REAL, tuple)),
    "squash": TRUTH,
}
_PLAIN_ENCODING = Record(
    Encoding,
    {
        "columns": _Columns(),
        "visible_units": Named(VISIBLE_UNITS),
        "scaling": Record(Scaling, _SCALING),
        "has_gaps": TRUTH,
        "flagged": Array(torch.int64, "flags"),
        "ramps": Record(
            Ramps, {"sources": Array(torch.int64, "ramps"), "starts": singles("ramps"), "slopes": singles("ramps")}
        ),
    },
    _check_encoding,
)
ENCODING = OneOf(
    {
        "plain": _PLAIN_ENCODING,
        "sparse": Record(
            SparseEncoding, _PLAIN_ENCODING.entries | dict.fromkeys(("low", "high"), doubles("numbers")), _check_sparse
        ),
        "levels": Record(
            LevelEncoding,
            _PLAIN_ENCODING.entries | {"visible_units": MIXED, "margins": Many(_MARGIN), "is_straight": TRUTH},
            _check_levels,
        ),
    }
)
