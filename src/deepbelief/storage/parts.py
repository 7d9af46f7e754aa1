"""The schema of a model's layers, networks and other learnt parts. docs/model-files.md describes it.

The keys and the kinds' names are the file format. The classes and their attributes can be renamed freely.
"""

from itertools import pairwise
from typing import Any

from deepbelief.columns.targets import Skew, TargetScale
from deepbelief.estimators.unrolled import Unrolled
from deepbelief.models.anomaly import AnomalyScale
from deepbelief.models.belief_net import BeliefNet, Sketch
from deepbelief.models.completion import Completion
from deepbelief.models.intervals import Intervals
from deepbelief.models.layer import Layer
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Labels, Predictor
from deepbelief.models.relations import Relations
from deepbelief.models.trend import Trend
from deepbelief.models.units import HIDDEN_UNITS, UNITS, VISIBLE_UNITS
from deepbelief.storage.encodings import MIXED, UnitsEntry, check_units
from deepbelief.storage.entries import (
    COUNT,
    Defaulted,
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

LAYER = Record(
    Layer,
    {
        "weights": singles("visible", "hidden"),
        "visible_bias": singles("visible"),
        "hidden_bias": singles("hidden"),
        "visible_units": UnitsEntry(VISIBLE_UNITS),
        "hidden_units": Named(HIDDEN_UNITS),
        "visible_std": Scalar(float, int, least=1e-30),
    },
    lambda layer: check_units(layer.visible_units, layer.n_visible),
)


def check_chain(*shapes: Any) -> None:
    """Each shape ends with a layer's inputs and outputs."""
    require(all(lower[-1] == upper[-2] for lower, upper in pairwise(shapes)), "has layers that do not fit together")


class _Network(Entry):
    """A list of layers. `axes` lead each of their tensors."""

    def __init__(self, *axes: str) -> None:
        entries = {"weights": singles(*axes, "in", "out"), "bias": singles(*axes, "out"), "units": UnitsEntry(UNITS)}
        self.layers = Many(Record(dict, entries, lambda layer: check_units(layer["units"], layer["bias"].shape[-1])))

    def write(self, value: Network, tensors: Tensors) -> Any:
        layers = zip(value.weights, value.biases, value.units, strict=True)
        return self.layers.write([{"weights": w, "bias": bias, "units": units} for w, bias, units in layers], tensors)

    def read(self, data: Any, scope: Scope) -> Network:
        layers = self.layers.read(data, scope)
        network = Network(*([layer[key] for layer in layers] for key in ("weights", "bias", "units")))
        check_chain(*(weights.shape for weights in network.weights))
        require(len({weights.shape[:-2] for weights in network.weights}) <= 1, "has layers for unequal committees")
        return network


def _check_predictor(predictor: Predictor) -> None:
    members, votes = predictor.members, predictor.votes
    require((members is None) == (votes is None), "has members without votes, or votes without members")
    if members is not None and votes is not None:
        require(len(members) and len(votes) == len(members.weights[0]) > 0, "does not have a vote for each member")
    network = predictor.networks[0]
    require(len(network), "has no layers")
    check_chain(*(weights.shape for weights in network.weights))
    ends = network.widths[0], network.widths[-1]
    require(predictor.linear is None or tuple(predictor.linear.widths) == ends, "has a linear part of another size")
    if trend := predictor.trend:
        require(
            (len(trend.low), trend.rising.shape[1]) == ends and len(trend.rising) <= ends[0],
            "has a trend of another size",
        )


NETWORK = _Network()
_POSITIVE = Scalar(float, int, least=1e-30)
_SKEW = Record(Skew, dict.fromkeys(("is_log", "origin", "top"), doubles("targets", as_numpy=True)))
_TARGET_SCALE = Record(
    TargetScale,
    {**dict.fromkeys(("shift", "spread", "longest_tail"), doubles("targets", as_numpy=True)), "skew": Optional(_SKEW)},
    lambda scale: require(
        scale.skew is None or len(scale.skew.top) == len(scale.shift), "has a skew for other targets"
    ),
)
_TREND = Record(
    Trend,
    {
        **dict.fromkeys(("low", "high"), singles("inputs")),
        **dict.fromkeys(("falling", "rising"), singles("numbers", "outputs")),
        "squash": Optional(_POSITIVE),
    },
)
INTERVALS = Record(
    Intervals, {"spread": NETWORK, "limits": singles("ends", "outputs"), "scores": singles("rows", "outputs")}
)
PREDICTOR = Record(
    Predictor,
    {
        "output": OneOf(
            {
                "classes": Record(Classes, {"temperature": Defaulted(_POSITIVE)}),
                "labels": Record(Labels, {}),
                "targets": _TARGET_SCALE,
            }
        ),
        "shared": NETWORK,
        "members": Optional(_Network("members")),
        "votes": Optional(doubles("members")),
        "linear": Optional(NETWORK),
        "trend": Optional(_TREND),
    },
    _check_predictor,
)


def _check_belief_net(net: BeliefNet) -> None:
    shapes = [layer.weights.shape for layer in net.recognition]
    require(shapes == [layer.weights.shape for layer in net.generative], "has unequal layers up and down")
    check_chain(*shapes)


BELIEF_NET = Record(
    BeliefNet,
    {"recognition": Many(LAYER), "generative": Many(LAYER), "top": LAYER, "n_classes": COUNT},
    _check_belief_net,
)
SKETCH = Record(Sketch, {"mean": singles("visible"), "factors": singles("rank", "visible")})
ANOMALY_SCALE = Record(
    AnomalyScale,
    {
        "centre": singles("inputs"),
        **dict.fromkeys(("sign_medians", "sign_spreads"), singles("signs")),
        "usual_surprise": Optional(singles("columns")),
        "scores": Optional(singles("rows")),
    },
    lambda scale: require(
        (scale.sign_spreads > 0).all() and (scale.scores is None or len(scale.scores)), "has bad spreads"
    ),
)
RELATIONS = Record(
    Relations,
    {
        "mean": singles("inputs"),
        "covariance": singles("inputs", "inputs"),
        "n_rows": Scalar(int, least=1),
        "n_numbers": COUNT,
    },
)
_COMPLETION = Record(
    Completion, {"network": NETWORK, "units": MIXED, "n_rounds": Named({str(n): n for n in range(1, 9)})}
)
UNROLLED = Record(Unrolled, {"completion": _COMPLETION, "blend": singles("guesses", "inputs")})
