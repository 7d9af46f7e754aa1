"""The entries whose type is the user's choice: settings, labels and history."""

import os
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import torch

from deepbelief.models.conv import Conv
from deepbelief.models.fitness import Fitness, squared_error
from deepbelief.storage.entries import BadEntry, Entry, Scope, Tensors, store
from deepbelief.trainers import CD, CMAES, ES, GA, PCD, Evolution, Gradient, Trainer


@dataclass(frozen=True)
class UnsavedCode:
    """Stands where a setting was a function, a splitter or the user's own trainer. Only refitting needs it."""

    name: str

    def __call__(self, *arguments: Any) -> Any:
        raise ValueError(f"{self.name} is code, which a model file does not hold. Set it again before you refit.")

    split = get_n_splits = __call__


_OBJECTS: dict[str, Any] = {
    "cd": CD,
    "pcd": PCD,
    "cmaes": CMAES,
    "ga": GA,
    "es": ES,
    "gradient": Gradient,
    "evolution": Evolution,
    "fitness": Fitness,
    "conv": Conv,
    "unsaved code": UnsavedCode,
}
_KINDS = {build: kind for kind, build in _OBJECTS.items()}


def settings_of(holder: Any) -> dict[str, Any]:
    return {field.name: getattr(holder, field.name) for field in fields(holder)}


class Value(Entry):
    """JSON as it stands, or an object that says what it holds."""

    def write(self, value: Any, tensors: Tensors) -> Any:
        def each(items: Any) -> list[Any]:
            return [self.write(item, tensors) for item in items]

        match value:
            case np.generic() if value.dtype.kind in "biufU":
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case list() | range():
                return each(value)
            case tuple():
                return {"tuple": each(value)}
            case dict():
                return {"keys": each(value), "values": each(value.values())}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": store(torch.from_numpy(value.copy()), tensors)}
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects" if value.dtype == object else "texts": each(value)}
            case np.ndarray() if value.dtype.kind in "mM":
                return {"times": value.view(np.int64).tolist(), "dtype": value.dtype.name}
            case pd.Interval():
                return {"interval": each((value.left, value.right, value.closed))}
            case np.random.RandomState():
                return {"random_state": self.write(value.get_state(), tensors)}
            case os.PathLike() | torch.device():
                return str(value)
            case _ if value is squared_error:
                return {"function": "squared_error"}
            case _ if type(value) in _KINDS:
                settings = settings_of(value)
                return {
                    "kind": _KINDS[type(value)],
                    "settings": dict(zip(settings, each(settings.values()), strict=True)),
                }
            case Trainer():
                return self.write(Evolution(UnsavedCode(type(value).__name__)), tensors)
            case _ if callable(value) or hasattr(value, "get_n_splits"):
                return self.write(UnsavedCode(getattr(value, "__name__", type(value).__name__)), tensors)
        raise TypeError(f"A model file cannot hold {value!r}, a {type(value).__name__}.")

    def read(self, data: Any, scope: Scope) -> Any:
        def each(items: Any) -> list[Any]:
            return [self.read(item, scope) for item in items]

        match data:
            case None | bool() | int() | float() | str():
                return data
            case list():
                return each(data)
            case {"tuple": items}:
                return tuple(each(items))
            case {"keys": keys, "values": values}:
                return dict(zip(each(keys), each(values), strict=True))
            case {"array": name}:
                return scope.tensors[name].numpy()
            case {"objects": items}:
                return np.fromiter(each(items), dtype=object)
            case {"texts": items}:
                return np.array([str(item) for item in items])
            case {"times": items, "dtype": str(dtype)} if dtype.startswith(("datetime64[", "timedelta64[")):
                return np.array(items, np.int64).view(dtype)
            case {"interval": parts}:
                return pd.Interval(*each(parts))
            case {"random_state": state}:
                generator = np.random.RandomState(0)
                generator.set_state(self.read(state, scope))
                return generator
            case {"function": "squared_error"}:
                return squared_error
            case {"kind": str(kind), "settings": dict(settings)} if kind in _OBJECTS:
                return _OBJECTS[kind](**dict(zip(settings, each(settings.values()), strict=True)))
        raise BadEntry("is of no known form")
