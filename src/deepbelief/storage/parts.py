"""The schema of a model's layers, networks and other learnt parts. docs/model-files.md describes it.

The keys and the kinds' names are the file format. The classes and their attributes can be renamed freely.
"""

import math
from typing import Any

from torch import Tensor

from deepbelief.columns.targets import Skew, TargetScale
from deepbelief.estimators.unrolled import Unrolled
from deepbelief.models.anomaly import AnomalyScale
from deepbelief.models.belief_net import BeliefNet, Sketch
from deepbelief.models.completion import Completion
from deepbelief.models.front import Front
from deepbelief.models.intervals import Intervals
from deepbelief.models.layer import Layer
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Labels, Predictor
from deepbelief.models.relations import Relations
from deepbelief.models.trend import Trend
from deepbelief.models.units import HIDDEN_UNITS, UNITS, VISIBLE_UNITS
from deepbelief.models.wiring import DENSE, Convolution, Wiring
from deepbelief.storage.encodings import MIXED, UnitsEntry, check_units
from deepbelief.storage.entries import (
    COUNT,
    TRUTH,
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

_SIZES = Many(Scalar(int, least=1), tuple)


def _check_convolution(wiring: Convolution) -> None:
    require(
        (len(wiring.shape), len(wiring.size), 2 if wiring.pool is None else len(wiring.pool)) == (3, 2, 2),
        "has a wrong number of sides",
    )
    require(wiring.dilations and (len(wiring.dilations) == 1 or math.prod(wiring.size) % 2), "has bad dilations")
    require(
        all(
            (size - 1) * max(wiring.dilations) < side for size, side in zip(wiring.size, wiring.shape[1:], strict=True)
        ),
        "has filters larger than its input",
    )


_CONVOLUTION = {
    **dict.fromkeys(("shape", "size", "dilations"), _SIZES),
    "pool": Optional(_SIZES),
    "channels_first": TRUTH,
}
_WIRING = Defaulted(
    OneOf({"dense": Record(Wiring, {}), "convolution": Record(Convolution, _CONVOLUTION, _check_convolution)})
)


def _check_weights(weights: Tensor, wiring: Wiring) -> None:
    n_rows, n_columns = weights.shape[-2:]
    require(
        n_rows == wiring.weight_rows(n_rows) and len(getattr(wiring, "dilations", ())) <= n_columns,
        "has weights that do not match its filters",
    )


def _check_layer(layer: Layer) -> None:
    _check_weights(layer.weights, layer.wiring)
    require(
        len(layer.visible_bias) == layer.wiring.n_visible_biases(layer.n_visible),
        "has a visible_bias of the wrong shape",
    )
    check_units(layer.visible_units, layer.n_visible)


LAYER = Record(
    Layer,
    {
        "weights": singles("in", "hidden"),
        "visible_bias": singles("visible"),
        "hidden_bias": singles("hidden"),
        "visible_units": UnitsEntry(VISIBLE_UNITS),
        "hidden_units": Named(HIDDEN_UNITS),
        "visible_std": Scalar(float, int, least=1e-30),
        "wiring": _WIRING,
    },
    _check_layer,
)


def check_chain(network: Network) -> None:
    inputs = [wiring.n_inputs(weights) for weights, _, _, wiring in network.layers]
    require(not inputs or inputs == network.widths[:-1], "has layers that do not fit together")


def _check_network_layer(layer: dict[str, Any]) -> None:
    _check_weights(layer["weights"], layer.setdefault("wiring", DENSE))
    check_units(layer["units"], layer["bias"].shape[-1])


class _Network(Entry):
    """A list of layers. `axes` lead each of their tensors."""

    keys = ("weights", "bias", "units", "wiring")

    def __init__(self, *axes: str) -> None:
        entries = {"weights": singles(*axes, "in", "out"), "bias": singles(*axes, "out"), "units": UnitsEntry(UNITS)}
        self.layers = Many(Record(dict, entries | {"wiring": _WIRING}, _check_network_layer))

    def write(self, value: Network, tensors: Tensors) -> Any:
        return self.layers.write([dict(zip(self.keys, layer, strict=True)) for layer in value.layers], tensors)

    def read(self, data: Any, scope: Scope) -> Network:
        layers = self.layers.read(data, scope)
        network = Network(*([layer[key] for layer in layers] for key in self.keys))
        check_chain(network)
        require(len({weights.shape[:-2] for weights in network.weights}) <= 1, "has layers for unequal committees")
        return network


def _check_predictor(predictor: Predictor) -> None:
    members, votes = predictor.members, predictor.votes
    require((members is None) == (votes is None), "has members without votes, or votes without members")
    if members is not None and votes is not None:
        require(len(members) and len(votes) == len(members.weights[0]) > 0, "does not have a vote for each member")
    network = predictor.networks[0]
    require(len(network), "has no layers")
    check_chain(network)
    ends = network.widths[0], network.widths[-1]
    require(predictor.linear is None or tuple(predictor.linear.widths) == ends, "has a linear part of another size")
    require(predictor.front is None or predictor.front.width == ends[0], "has a front of another size")
    if trend := predictor.trend:
        require(
            (len(trend.low), trend.rising.shape[1]) == ends and len(trend.rising) <= ends[0],
            "has a trend of another size",
        )


def _check_front(front: Front) -> None:
    wirings = front.filters.wirings
    require(wirings and isinstance(wirings[0], Convolution) and wirings[0].shape[1] == 1, "has no filters for signals")
    require(
        len(front.projection) and front.projection.widths[0] - front.n_derived in (0, front.filters.widths[0]),
        "has a projection of another size",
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
        "front": Optional(Record(Front, {"filters": NETWORK, "projection": NETWORK}, _check_front)),
    },
    _check_predictor,
)


def _check_belief_net(net: BeliefNet) -> None:
    up, down = ([(layer.weights.shape, layer.wiring) for layer in own] for own in (net.recognition, net.generative))
    require(up == down, "has unequal layers up and down")
    check_chain(Network.upward(net.recognition))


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
