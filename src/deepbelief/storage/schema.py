"""The schema of a whole estimator. A file builds only what is listed here, in `encodings` and in `parts`."""

from typing import Any

from deepbelief.estimators.autoencoder import DBNAutoencoder
from deepbelief.estimators.boosted import BoostedDBNClassifier, BoostedDBNRegressor
from deepbelief.estimators.classifier import DBNClassifier
from deepbelief.estimators.dbm import DBM
from deepbelief.estimators.dbn import DBN
from deepbelief.estimators.rbm import RBM
from deepbelief.estimators.regressor import DBNRegressor
from deepbelief.finetuning.recipe import Recipe
from deepbelief.storage import encodings, parts
from deepbelief.storage.consistency import check_model
from deepbelief.storage.entries import (
    COUNT,
    REAL,
    TEXT,
    TRUTH,
    Defaulted,
    Entry,
    Many,
    Named,
    Optional,
    Record,
    Scope,
    Tensors,
    doubles,
    require,
)
from deepbelief.storage.settings import Value, settings_of

_VALUE = Value()
_RECIPE: dict[str, Entry] = {
    "hidden_layer_sizes": Many(_VALUE, tuple),
    **dict.fromkeys(("pretrain_epochs", "finetune_epochs", "batch_size"), COUNT),
    **dict.fromkeys(("learning_rate", "dropout", "input_dropout", "input_noise", "adversarial_radius"), REAL),
    "weight_decay": Optional(REAL),
    **dict.fromkeys(
        ("gate_rate", "gate_penalty", "ramp_gain", "unlabelled_weight", "denoising_weight", "shift"), Defaulted(REAL)
    ),
    "is_pretrained": Defaulted(TRUTH),
}
_SOURCE: dict[str, Entry] = {  # what `deepbelief train` knew of its data
    "target": Optional(TEXT),
    "image_shape": Optional(Many(COUNT, tuple)),
    "is_shrunk": TRUTH,
    "baseline": _VALUE,
    "target_column": Optional(encodings.COLUMN),
    "left_out": Optional(Many(TEXT, tuple)),
}
# What a fit adds last may be absent, since a monitor can save a model before then.
_EVERY: dict[str, Entry] = {
    "encoding": encodings.ENCODING,
    "names": Defaulted(_VALUE),
    "input_shape": Optional(Many(COUNT, tuple)),
    "history": Defaulted(_VALUE),
    "source": Defaulted(Record(dict, _SOURCE)),
}
_UNSUPERVISED = _EVERY | {
    "anomaly_scale": Defaulted(parts.ANOMALY_SCALE),
    "relations": Optional(parts.RELATIONS),
    "column_types": Defaulted(_VALUE),
}
_GENERATIVE = _UNSUPERVISED | {
    "layers": Many(parts.LAYER),
    "sketch": Defaulted(parts.SKETCH),
    "unrolled": Optional(parts.UNROLLED),
}
_SUPERVISED = _EVERY | {
    "predictor": parts.PREDICTOR,
    "recipe": Defaulted(Record(Recipe, _RECIPE)),
    "oof_score": Defaulted(REAL),
    "feature_importances": Defaulted(doubles("columns", as_numpy=True)),
}
_TARGETS: dict[str, Entry] = {"n_outputs": COUNT, "target_ndim": COUNT, "intervals": Defaulted(parts.INTERVALS)}
_BOOSTING: dict[str, Entry] = {
    "stage_ends": Many(COUNT),
    "member_errors": Defaulted(doubles("members", as_numpy=True)),
    "row_weights": Defaulted(doubles("members", "rows", as_numpy=True)),
}
_KINDS: dict[str, tuple[Any, dict[str, Entry]]] = {
    "rbm": (RBM, _GENERATIVE | {"batch_size": COUNT}),
    "dbn": (DBN, _GENERATIVE | {"belief_net": Optional(parts.BELIEF_NET), "classes": Defaulted(_VALUE)}),
    "dbm": (DBM, _GENERATIVE),
    "autoencoder": (DBNAutoencoder, _UNSUPERVISED | {"network": parts.NETWORK}),
    "classifier": (DBNClassifier, _SUPERVISED | {"classes": _VALUE}),
    "regressor": (DBNRegressor, _SUPERVISED | _TARGETS),
    "boosted regressor": (BoostedDBNRegressor, _SUPERVISED | _TARGETS | _BOOSTING),
    "boosted classifier": (BoostedDBNClassifier, _SUPERVISED | {"classes": _VALUE} | _BOOSTING),
}
_ATTRIBUTES = {"names": "feature_names_in_", "member_errors": "estimator_errors_", "row_weights": "sample_weights_"}
ESTIMATORS = {build: kind for kind, (build, _) in _KINDS.items()}


def _fitted(entries: dict[str, Entry]) -> Record:
    return Record(dict, entries, attributes={key: _ATTRIBUTES.get(key, f"{key}_") for key in entries})


def write_model(model: Any, tensors: Tensors) -> dict[str, Any]:
    kind = ESTIMATORS[type(model)]
    settings = {name: _VALUE.write(value, tensors) for name, value in settings_of(model).items()}
    return {"kind": kind, "settings": settings, "fitted": _fitted(_KINDS[kind][1]).write(model, tensors)}


def read_model(data: Any, tensors: Tensors) -> Any:
    require(isinstance(data, dict) and data.keys() == {"kind", "settings", "fitted"}, "it holds no estimator")
    scope = Scope(tensors)
    build, entries = Named(_KINDS).read_at("kind", data["kind"], scope)
    model = build(**{name: _VALUE.read_at(name, value, scope) for name, value in data["settings"].items()})
    vars(model).update(_fitted(entries).read(data["fitted"], scope))
    model.columns_, model.n_features_in_ = model.encoding_.columns, len(model.encoding_.columns)
    # A path from a file must not steer where a later fit writes.
    check_model(model.set_params(device="cpu", checkpoint=None, distributed=False))
    return model
