"""Fitted estimators to JSON and tensors, and back. Only the classes listed here are ever built from a file."""

import os
from dataclasses import dataclass, fields
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from deepbelief.core.anomaly import Typical
from deepbelief.core.belief_net import BeliefNet, Sketch
from deepbelief.core.fitness import Fitness, squared_error
from deepbelief.core.layer import Layer
from deepbelief.core.network import Network
from deepbelief.estimators.autoencoder import DBNAutoencoder
from deepbelief.estimators.boosted import BoostedDBNClassifier
from deepbelief.estimators.classifier import DBNClassifier
from deepbelief.estimators.dbn import DBN
from deepbelief.estimators.encoder import Encoder
from deepbelief.estimators.rbm import RBM
from deepbelief.estimators.recipe import Recipe
from deepbelief.estimators.regressor import DBNRegressor, TargetScale
from deepbelief.estimators.schema import Schema
from deepbelief.trainers import TRAINERS, Evolution, Trainer
from deepbelief.training.boosting import Committee


@dataclass(frozen=True)
class UnsavedCode:
    """Stands where a setting was the user's own function or trainer. Everything but refitting works without it."""

    name: str

    def __call__(self, *arguments: Any) -> Any:
        raise ValueError(f"{self.name} is code, which a model file does not hold. Set it again before you refit.")


ESTIMATORS = (RBM, DBN, DBNClassifier, DBNRegressor, BoostedDBNClassifier, DBNAutoencoder)
_PARTS = (Layer, Network, BeliefNet, Sketch, Typical, Committee, Encoder, Schema, TargetScale)
_SETTINGS = (Recipe, Fitness, UnsavedCode, Evolution, *TRAINERS.values())
# These names, and the names of the classes' fields, are part of the file format.
_CLASSES = {kind.__name__: kind for kind in (*ESTIMATORS, *_PARTS, *_SETTINGS)}


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Return JSON data, in which each array is the name that it was given in `tensors`."""

    def each(items: Any) -> list[Any]:
        return [encode(item, tensors) for item in items]

    def named(items: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(items, each(items.values()), strict=True))

    def store(tensor: Tensor) -> str:
        tensors[name := f"{len(tensors):04d}"] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return name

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
        case Tensor():
            return {"tensor": store(value)}
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"array": store(torch.from_numpy(value.copy()))}
        case np.ndarray() if value.dtype.kind in "OU":
            return {"objects" if value.dtype == object else "texts": each(value)}
        case np.ndarray() if value.dtype.kind in "mM":
            return {"times": value.view(np.int64).tolist(), "dtype": value.dtype.name}
        case pd.Interval():
            return {"interval": each((value.left, value.right, value.closed))}
        case np.random.RandomState():
            return {"random_state": encode(value.get_state(), tensors)}
        case os.PathLike() | torch.device():
            return str(value)
        case _ if value is squared_error:
            return {"function": "squared_error"}
        case _ if _CLASSES.get(type(value).__name__) is type(value):
            fitted = {name: item for name, item in vars(value).items() if _is_fitted_attribute(name)}
            arguments = {field.name: getattr(value, field.name) for field in fields(cast(Any, value))}
            return {"class": type(value).__name__, "arguments": named(arguments), "fitted": named(fitted)}
        case Trainer():
            return encode(Evolution(UnsavedCode(type(value).__name__)), tensors)
        case _ if callable(value):
            return encode(UnsavedCode(getattr(value, "__name__", type(value).__name__)), tensors)
    raise TypeError(f"A model file cannot hold {value!r}, a {type(value).__name__}.")


def decode(data: Any, tensors: dict[str, Tensor]) -> Any:
    def each(items: Any) -> list[Any]:
        return [decode(item, tensors) for item in items]

    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return each(data)
        case {"tuple": items}:
            return tuple(each(items))
        case {"keys": keys, "values": values}:
            return dict(zip(each(keys), each(values), strict=True))
        case {"tensor": name}:
            return tensors[name]
        case {"array": name}:
            return tensors[name].numpy()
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
            generator.set_state(decode(state, tensors))
            return generator
        case {"function": "squared_error"}:
            return squared_error
        case {"class": name, "arguments": arguments, "fitted": fitted}:
            built = _CLASSES[name](**dict(zip(arguments, each(arguments.values()), strict=True)))
            if isinstance(built, BaseEstimator):
                vars(built).update({k: decode(item, tensors) for k, item in fitted.items() if _is_fitted_attribute(k)})
            return built
    raise ValueError("unknown entry")
