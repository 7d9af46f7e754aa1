"""From each older file format to the next. These work on JSON and tensors, and know none of today's classes."""

from collections.abc import Callable
from typing import Any

import torch

from deepbelief.storage.entries import Tensors, require, store

_KINDS_IN_1 = {
    "RBM": "rbm",
    "DBN": "dbn",
    "DBNAutoencoder": "autoencoder",
    "DBNClassifier": "classifier",
    "DBNRegressor": "regressor",
    "BoostedDBNClassifier": "boosted classifier",
}
_RENAMED_IN_2 = {
    "feature_names_in_": "names",
    "typical_": "anomaly_scale",
    "estimator_errors_": "member_errors",
    "sample_weights_": "row_weights",
}


def _bare(data: Any) -> Any:
    """Format 1 wrapped each value in its type. In format 2 the schema gives that."""
    match data:
        case list(items) | {"tuple": items}:
            return [_bare(item) for item in items]
        case {"tensor": name} | {"array": name}:
            return name
        case {"keys": keys, "values": values}:
            return dict(zip(keys, map(_bare, values), strict=True))
        case {"arguments": arguments}:
            return {name: _bare(item) for name, item in arguments.items()}
    return data


def _setting(data: Any) -> Any:
    """Trainers and fitnesses were written by their classes' names."""
    match data:
        case {"class": name, "arguments": arguments}:
            return {"kind": {"UnsavedCode": "unsaved code"}.get(name, name.lower()), "settings": _setting(arguments)}
        case dict():
            return {key: _setting(item) for key, item in data.items()}
        case list():
            return [_setting(item) for item in data]
    return data


def _layers(network: dict[str, Any]) -> list[dict[str, Any]]:
    layers = zip(network["weights"], network["biases"], network["units"], strict=True)
    return [{"weights": weights, "bias": bias, "units": units} for weights, bias, units in layers]


def _encoding(encoder: dict[str, Any], categories: dict[int, list[str]], n_columns: int, tensors: Tensors) -> Any:
    require(n_columns == len(tensors[encoder["numeric"]]) + len(categories), "its columns do not add up")
    order = torch.zeros(n_columns, dtype=torch.int64)
    order[list(categories)] = torch.arange(1, len(categories) + 1)
    distinct = [{"kind": "unrecorded"}, *({"kind": "category", "levels": levels} for levels in categories.values())]
    return {
        "columns": {"distinct": distinct, "order": store(order, tensors)},
        "scaling": {name: encoder[name] for name in ("shift", "factor", "fill", "limits", "squash")},
        "ramps": {
            "sources": encoder["ramp_columns"],
            "starts": encoder["ramp_starts"],
            "slopes": encoder["ramp_slopes"],
        },
    } | {name: encoder[name] for name in ("visible_units", "has_gaps", "flagged")}


def _stacked(names: list[str], tensors: Tensors) -> str:
    require(len({(tensors[name].dtype, tensors[name].shape) for name in names}) == 1, "its members are not alike")
    return store(torch.stack([tensors[name] for name in names]), tensors)


def _predictor(fitted: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    if committee := fitted.pop("committee", None):
        members = [
            {name: _stacked([layer[name] for layer in layers], tensors) for name in ("weights", "bias")}
            | {"units": layers[0]["units"]}
            for layers in zip(*map(_layers, committee["members"]), strict=True)
        ]
        parts = {"shared": _layers(committee["shared"]), "members": members, "votes": committee["weights"]}
    else:
        parts = {"shared": _layers(fitted.pop("network"))}
    if "target_scale" not in fitted:
        return parts | {"output": {"kind": "classes"}}
    return parts | {"output": {"kind": "targets"} | fitted.pop("target_scale"), "linear": _layers(fitted.pop("linear"))}


def _from_1(data: Any, tensors: Tensors) -> Any:
    require(isinstance(data, dict) and data.get("class") in _KINDS_IN_1, "it holds no estimator")
    kind = _KINDS_IN_1[data["class"]]
    fitted = {
        _RENAMED_IN_2.get(name, name[:-1]): item
        if name in ("feature_names_in_", "history_", "classes_")
        else _bare(item)
        for name, item in data["fitted"].items()
    }
    fitted["encoding"] = _encoding(
        fitted.pop("encoder"), fitted.pop("schema")["categories"], fitted.pop("n_features_in"), tensors
    )
    if kind == "autoencoder":
        fitted["network"] = _layers(fitted["network"])
    elif kind not in ("rbm", "dbn"):
        fitted["predictor"] = _predictor(fitted, tensors)
    return {"kind": kind, "settings": _setting(data["arguments"]), "fitted": fitted}


def _from_2(data: Any, tensors: Tensors) -> Any:
    """Each stage of boosting was one network."""
    if isinstance(data, dict) and data.get("kind") == "boosted classifier":
        data["fitted"]["stage_ends"] = list(range(1, len(tensors[data["fitted"]["predictor"]["votes"]]) + 1))
    return data


def _from_3(data: Any, tensors: Tensors) -> Any:
    """There was one kind of encoding."""
    if isinstance(data, dict):
        data["fitted"]["encoding"]["kind"] = "plain"
    return data


def _from_4(data: Any, tensors: Tensors) -> Any:
    """Format 5 only adds entries, whose defaults are what all older models had: flat rows and dense layers."""
    return data


MIGRATIONS: dict[int, Callable[[Any, Tensors], Any]] = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}
