"""Whether the parts of a loaded model fit together, so that a bad file is refused at once and not at its first use."""

import math
from typing import Any

import numpy as np
import torch

from deepbelief.columns.levels import LevelEncoding
from deepbelief.estimators.dbm import DBM
from deepbelief.models.belief_net import label_units
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Labels
from deepbelief.storage.entries import require
from deepbelief.storage.parts import check_chain


def check_model(model: Any) -> None:
    fitted, width = vars(model), model.encoding_.width
    if "feature_names_in_" in fitted:
        names = model.feature_names_in_
        require(
            _is_vector(names, model.n_features_in_) and all(isinstance(name, str) for name in names),
            "its names do not match its columns",
        )
    history = fitted.get("history_", [])
    require(
        isinstance(history, list) and all(isinstance(record, dict) for record in history),
        "its history is no list of records",
    )
    if "layers_" in fitted:
        _check_generative(model)
    if "network_" in fitted:
        widths = model.network_.widths
        require(len(widths) % 2 and widths == widths[::-1], "its decoder does not mirror its encoder")
    if "anomaly_scale_" in fitted:
        _check_unsupervised(model)
    widths = model.as_predictor().first_network.widths
    require(
        math.prod(model.input_shape_ or [model.n_features_in_]) == model.n_features_in_, "its rows have another shape"
    )
    require(widths[0] == width, f"its network takes {widths[0]} inputs, but its columns give {width}")
    require(min(widths) > 0, "it has an empty layer")
    if "predictor_" in fitted:
        _check_outputs(model, widths[-1])


def _is_vector(values: Any, length: int) -> bool:
    return isinstance(values, np.ndarray) and values.shape == (length,)


def _check_outputs(model: Any, n_outputs: int) -> None:
    output, votes, fitted = model.predictor_.output, model.predictor_.votes, vars(model)
    if "feature_importances_" in fitted:
        require(len(model.feature_importances_) == model.n_features_in_, "its importances do not match its columns")
    if (ends := fitted.get("stage_ends_")) is not None:
        require(
            ends and votes is not None and ends == sorted(set(ends) - {0}) and ends[-1] == len(votes),
            "its stages do not match its members",
        )
        require(len(fitted.get("estimator_errors_", ends)) == len(ends), "it does not have an error for each stage")
    if intervals := fitted.get("intervals_"):
        widths = [model.predictor_.networks[0].widths[0] + 2 * n_outputs, n_outputs]
        require(
            intervals.spread.widths == widths and intervals.limits.shape == (2, n_outputs),
            "its intervals do not match its network",
        )
    require(isinstance(output, Classes | Labels) == hasattr(model, "classes_"), "its output does not suit its kind")
    if isinstance(output, Classes | Labels):
        require(_is_vector(model.classes_, n_outputs), f"it does not have a class for each of its {n_outputs} outputs")
    else:
        require(model.n_outputs_ == len(output.shift) == n_outputs, "its targets do not match its outputs")
        require(
            model.target_ndim_ == 2 or model.target_ndim_ == n_outputs == 1, "its targets have a wrong number of axes"
        )


def _are_types(types: Any, length: int) -> bool:
    return (
        isinstance(types, list)
        and len(types) == length
        and all(isinstance(pair, list) and len(pair) == 2 and isinstance(pair[1], dict) for pair in types)
    )


def _check_unsupervised(model: Any) -> None:
    encoding, scale, relations, unrolled = model.encoding_, model.anomaly_scale_, model.relations_, model.unrolled_
    width, types = encoding.plain.width, getattr(model, "column_types_", None)
    require(len(scale.centre) == width, "its anomaly scale does not match its inputs")
    require(len(scale.sign_spreads) == 2 + bool(relations and not unrolled), "its anomaly scale has other signs")
    require(relations is None or len(relations.mean) == width, "its relations do not match its inputs")
    require(
        types is None or _are_types(types, model.n_features_in_),
        "its types do not match its columns",
    )
    if unrolled:
        encoding = getattr(encoding, "curved", encoding)
        units, widths = unrolled.completion.units, unrolled.completion.network.widths
        require(
            isinstance(encoding, LevelEncoding)
            and torch.equal(units.n_inputs, encoding.visible_units.n_inputs)
            and (len(widths), widths[0], widths[-1]) == (3, encoding.width + len(units.n_inputs), encoding.width)
            and unrolled.blend.shape == (2, width),
            "its unrolled network does not match its inputs",
        )
        require(
            scale.usual_surprise is not None and len(scale.usual_surprise) == model.n_features_in_,
            "its anomaly scale lacks a column",
        )


def _check_generative(model: Any) -> None:
    require(model.layers_, "it has no layers")
    shapes, net = [(layer.n_visible, layer.n_hidden) for layer in model.layers_], getattr(model, "belief_net_", None)
    check_chain(Network.upward(model.layers_))
    n_visible, n_hidden = shapes[-1]
    if isinstance(model, DBM):
        n_visible = shapes[0][0] + sum(shape[1] for shape in shapes[1::2])
    if net is not None:
        if net.n_classes:
            require(
                _is_vector(getattr(model, "classes_", None), net.n_classes), "its label units do not match its classes"
            )
            n_visible += label_units(torch.tensor([0]), net.n_classes, n_visible).shape[1]
        own = [(layer.n_visible, layer.n_hidden) for layer in (*net.recognition, net.top)]
        require(own == [*shapes[:-1], (n_visible, n_hidden)], "its belief net does not match its layers")
    require(
        not hasattr(model, "sketch_") or len(model.sketch_.mean) == n_visible, "its sketch does not match its top layer"
    )
