"""A stack of networks in training, and where it starts from."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from deepbelief.finetuning.examples import InputLayout
from deepbelief.finetuning.recipe import Setting
from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Stateful
from deepbelief.models.layer import Layer
from deepbelief.models.network import Network
from deepbelief.models.units import LINEAR


@dataclass(eq=False)
class Gates(Stateful):
    """Each member scales each input by a learned factor, so it can shut out those that are noise."""

    values: Tensor  # members x inputs
    gains: Tensor  # fixed
    centre: Tensor  # of the inputs

    def factors(self) -> Tensor:
        return (self.values * self.gains).unsqueeze(1)


@dataclass(eq=False)
class Members(Stateful):
    """One network for each fold of each setting, in that order. `offset` is added to the outputs."""

    network: Network
    offset: Tensor
    gates: Gates | None = None

    @classmethod
    def of(cls, network: Network) -> "Members":
        """A network or a stack as it is. They share their tensors."""
        stack = network if network.is_stack else network.with_parameters([part[None] for part in network.parameters])
        return cls(stack, torch.zeros_like(stack.biases[-1][0]))

    def __len__(self) -> int:
        return len(self.network.biases[0])

    @property
    def parameters(self) -> list[Tensor]:
        return self.network.parameters + ([self.gates.values] if self.gates else [])

    def copy(self, chosen: list[int] | None = None) -> "Members":
        index = list(range(len(self))) if chosen is None else chosen
        gates = self.gates and replace(self.gates, values=self.gates.values[index], gains=self.gates.gains[index])
        return Members(self.network.take(index), self.offset, gates)

    def plain(self) -> Network:
        """A new stack that computes the same with no gates or offset."""
        network = self.network.to(self.offset.device, copy=True)
        network.biases[-1].add_(self.offset)
        if self.gates:
            network.weights[0].mul_(self.gates.factors().mT)
            network.biases[0].sub_(self.gates.centre @ network.weights[0])
        return network


def features_of(layers: list[Layer], probe: Tensor) -> Network:
    """A copy of a stack's upward pass.

    Each ReLU layer is rescaled so that its inputs have a spread of 1, and the next one undoes that. The features
    stay what pre-training made them, and one learning rate suits every layer.
    """
    network, scale_below = Network.upward(layers).to(probe.device, copy=True), 1.0
    for layer, weights, bias in zip(layers, network.weights, network.biases, strict=True):
        spread = float(layer.wiring.by_column(layer.hidden_input(probe)).var(0, correction=0).mean().sqrt())
        scale = 1 / spread if layer.hidden_units.is_rectified and spread > 1e-6 else 1.0
        weights.mul_(scale / scale_below)
        bias.mul_(scale)
        probe, scale_below = layer.features(probe), scale
    return network


def new_members(
    features: Network,
    settings: tuple[Setting, ...],
    n_folds: int,
    offset: Tensor,
    probe: Tensor,
    layout: InputLayout,
    noise: Noise,
) -> Members:
    """The pre-trained `features`, or random layers like them, each under a head of its own."""
    centre, variances, networks, gains = probe.mean(0), probe.var(0, correction=0), [], []
    for setting in settings:
        gain = torch.ones_like(centre)
        gain[layout.n_plain :] = setting.ramp_gain
        for _ in range(n_folds):
            lower = features if setting.is_pretrained else _random_like(features, gain, centre, variances, noise)
            head = noise.normal((features.widths[-1], len(offset))).mul_(0.1 / math.sqrt(features.widths[-1]))
            networks.append(lower + Network([head], [torch.zeros_like(offset)], [LINEAR]))
            gains.append(gain)
    members = Members(Network.stack(networks), offset)
    if any(setting.gate_rate for setting in settings):
        members.gates = Gates(centre.new_ones(len(members), len(centre)), torch.stack(gains), centre)
        members.network.biases[0].add_(centre @ members.network.weights[0])
        members.network.weights[0].div_(members.gates.factors().mT)
    return members


def _random_like(features: Network, gain: Tensor, centre: Tensor, variances: Tensor, noise: Noise) -> Network:
    """The first layer's inputs get a spread of 1 with their bends scattered through it, and the rest He's start."""
    weights = [noise.normal(matrix.shape).mul_(math.sqrt(2 / len(matrix))) for matrix in features.weights]
    biases = [torch.zeros_like(bias) for bias in features.biases]
    if not features.wirings[0].is_dense:
        return features.with_parameters(weights + biases)
    weights[0].mul_(gain.unsqueeze(1) * (len(gain) / 2 / (variances @ gain.square()).clamp(min=1e-3)).sqrt())
    biases[0] = noise.normal(biases[0].shape).mul_(0.5).sub_(centre @ weights[0])
    return Network(weights, biases, features.units)
