"""Export to ONNX, with the numeric preprocessing."""

import json
from typing import Any

import numpy as np

from deepbelief.core.network import Network
from deepbelief.estimators.encoder import SQUASH, Encoder
from deepbelief.estimators.networks import network_of
from deepbelief.estimators.regressor import LINEAR_RANGE, TargetScale
from deepbelief.files import PathLike, write_atomically

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise ImportError("Export needs ONNX: install deepbelief with its 'onnx' extra.") from None

_ACTIVATIONS = {"bernoulli": "Sigmoid", "relu": "Relu"}


class _Graph:
    """Calling it adds a node and returns its output's name. An input that is not a name becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, value: Any) -> str:
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def single(self, name: str) -> str:
        return self("Cast", name, to=TensorProto.FLOAT)

    def double(self, name: str) -> str:
        return self("Cast", name, to=TensorProto.DOUBLE)

    def one_hot(self, column: str, positions: np.ndarray) -> str:
        return self.single(self("Equal", column, positions))


def _encode(add: _Graph, encoder: Encoder, cells: str) -> str:
    parts = []
    if len(encoder.numeric):
        numbers = add("Gather", cells, encoder.numeric, axis=1)
        is_missing = add("IsNaN", numbers)
        scaled = add("Where", is_missing, encoder.fill, numbers)
        if encoder.limits is not None:
            scaled = add("Clip", add("Mul", add("Sub", scaled, encoder.shift), encoder.factor), *encoder.limits)
        scaled = add.single(scaled)
        if encoder.squash:
            scaled = add("Mul", add("Asinh", add("Div", scaled, np.float32(SQUASH))), np.float32(SQUASH))
        parts.append(scaled)
    for position, size in encoder.category_sizes.items():
        if size:
            parts.append(add.one_hot(add("Gather", cells, np.array([position]), axis=1), np.arange(size, dtype=float)))
    if len(encoder.flagged):
        parts.append(add("Gather", add.single(is_missing), encoder.flagged, axis=1))
    if len(encoder.ramp_columns):
        past_start = add("Sub", add("Gather", scaled, encoder.ramp_columns, axis=1), encoder.ramp_starts)
        parts.append(add("Clip", add("Mul", past_start, encoder.ramp_slopes), np.float32(0), np.float32(1)))
    return add("Concat", *parts, axis=1)


def _run(add: _Graph, network: Network, rows: str) -> str:
    for weights, bias, units in zip(network.weights, network.biases, network.units, strict=True):
        rows = add("Gemm", rows, weights, bias)
        rows = add(_ACTIVATIONS[units], rows) if units in _ACTIVATIONS else rows
    return rows


def _vote(add: _Graph, model: Any, inputs: str) -> str:
    committee, ballots = model.committee_, []
    features = _run(add, committee.shared, inputs)
    for member, share in zip(committee.members, committee.shares(len(committee.members)), strict=True):
        ballot = add("Hardmax" if model.voting == "hard" else "Softmax", _run(add, member, features), axis=1)
        ballots.append(add("Mul", ballot, np.float32(share)))
    return add("Sum", *ballots)


def _unscale(add: _Graph, scale: TargetScale, outputs: str) -> str:
    tail = add("Min", add("Max", add("Sub", add("Abs", outputs), LINEAR_RANGE), 0.0), scale.longest_tail)
    growth = add("Mul", add("Sign", outputs), add("Sub", add("Sub", add("Exp", tail), 1.0), tail))
    return add("Add", add("Mul", add("Add", outputs, growth), scale.spread), scale.shift)


def export_onnx(model: Any, path: PathLike) -> None:
    """Write a graph from "X" (float64, NaN for a missing cell) to "probabilities", "predictions" or "codes".

    A categorical column is given as its index in the metadata's "categories", or -1.
    """
    add, network = _Graph(), network_of(model)
    inputs = _encode(add, model.encoder_, "X")
    if hasattr(model, "committee_"):
        name, result = "probabilities", _vote(add, model, inputs)
    elif hasattr(model, "predict_proba"):
        name, result = "probabilities", add("Softmax", _run(add, network, inputs), axis=1)
    elif hasattr(model, "predict"):
        outputs = add("Add", _run(add, network, inputs), _run(add, model.linear_, inputs))
        name, result = "predictions", _unscale(add, model.target_scale_, add.double(outputs))
    else:
        name, result = "codes", _run(add, network, inputs)
    add.nodes.append(helper.make_node("Identity", [result], [name]))
    output_type = TensorProto.DOUBLE if name == "predictions" else TensorProto.FLOAT
    graph = helper.make_graph(
        add.nodes,
        type(model).__name__,
        [helper.make_tensor_value_info("X", TensorProto.DOUBLE, ["rows", model.n_features_in_])],
        [helper.make_tensor_value_info(name, output_type, ["rows", len(network.biases[-1])])],
        add.constants,
    )
    exported = helper.make_model(
        graph, producer_name="deepbelief", ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    facts = {
        "columns": getattr(model, "feature_names_in_", np.array([])).tolist(),
        "classes": getattr(model, "classes_", np.array([])).tolist(),
        "categories": model.schema_.categories,
    }
    helper.set_model_props(exported, {key: json.dumps(value, default=str) for key, value in facts.items()})
    write_atomically(path, exported.SerializeToString())
