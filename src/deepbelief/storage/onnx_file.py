"""Export to ONNX: the model's own encoding and predictor, traced."""

import json
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from deepbelief.files import PathLike, write_atomically
from deepbelief.models.predictor import PredictorModule
from deepbelief.storage.tracing import Graph, TensorProto, Traced, helper


def export_onnx(model: Any, path: PathLike) -> None:
    """Write a graph from "X", which is `model.parsed_inputs(X)`, to "probabilities", "predictions" or "codes"."""
    check_is_fitted(model)
    graph, encoding, predictor = Graph(), model.encoding_, model.as_predictor()
    values = Traced(graph, "X", torch.float64)
    result = predictor(encoding.inputs(values, encoding.measures(values)), PredictorModule(predictor).run)
    name, keeps_doubles = predictor.output.name, predictor.output.name == "predictions"
    graph.nodes.append(helper.make_node("Identity", [(result if keeps_doubles else result.float()).name], [name]))
    output_type, n_outputs = (
        TensorProto.DOUBLE if keeps_doubles else TensorProto.FLOAT,
        predictor.networks[0].widths[-1],
    )
    exported = helper.make_model(
        helper.make_graph(
            graph.nodes,
            type(model).__name__,
            [helper.make_tensor_value_info("X", TensorProto.DOUBLE, ["rows", int(model.columns_.starts[-1])])],
            [helper.make_tensor_value_info(name, output_type, ["rows", n_outputs])],
            graph.constants,
        ),
        producer_name="deepbelief",
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
    columns = model.columns_.kinds
    facts = {
        "columns": getattr(model, "feature_names_in_", np.array([])).tolist(),
        "classes": getattr(model, "classes_", np.array([])).tolist(),
        "kinds": [column.kind for column in columns],
        "inputs": [column.value_meaning() for column in columns],
        "categories": {
            position: list(map(str, column.words))
            for position, column in enumerate(columns)
            if column.words is not None
        },
    }
    helper.set_model_props(exported, {key: json.dumps(value, default=str) for key, value in facts.items()})
    write_atomically(path, exported.SerializeToString())
