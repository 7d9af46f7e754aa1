"""The feed-forward network inside any estimator, for display and export."""

from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from deepbelief.core.network import Network
from deepbelief.training.boosting import Committee

_ACTIVATIONS = {"bernoulli": nn.Sigmoid, "relu": nn.ReLU}


def network_of(model: Any) -> Network:
    """The network from scaled inputs to logits, scaled targets or codes. For a committee, its first member's."""
    check_is_fitted(model)
    if hasattr(model, "committee_"):
        return model.estimators_[0]
    if hasattr(model, "layers_"):
        return Network.encoder(model.layers_)
    return model.network_[: len(model.network_) // 2] if hasattr(model, "transform") else model.network_


def as_sequential(network: Network) -> nn.Sequential:
    modules = nn.Sequential()
    for weights, bias, units in zip(network.weights, network.biases, network.units, strict=True):
        linear = nn.Linear(len(weights), len(bias), device="meta")  # so as not to draw from the global generator
        linear.weight = nn.Parameter(weights.T.clone(memory_format=torch.contiguous_format))
        linear.bias = nn.Parameter(bias.clone())
        modules.append(linear)
        if units in _ACTIVATIONS:
            modules.append(_ACTIVATIONS[units]())
    return modules


class Sum(nn.Module):
    def __init__(self, *networks: Network) -> None:
        super().__init__()
        self.terms = nn.ModuleList(map(as_sequential, networks))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.stack([term(inputs) for term in self.terms]).sum(0)


class SoftVote(nn.Module):
    def __init__(self, committee: Committee) -> None:
        super().__init__()
        self.shared = as_sequential(committee.shared)
        self.members = nn.ModuleList(map(as_sequential, committee.members))
        self.log_shares = nn.Buffer(torch.tensor(committee.shares(len(self.members)), dtype=torch.float32).log())

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        features = self.shared(inputs)
        ballots = torch.stack([member(features).log_softmax(-1) for member in self.members], -1)
        return (ballots + self.log_shares).logsumexp(-1)
