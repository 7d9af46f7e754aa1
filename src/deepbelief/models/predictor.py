"""The one description of a fitted feed-forward model, from which prediction, `to_torch` and ONNX all follow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from deepbelief.models.front import Front
from deepbelief.models.network import Network
from deepbelief.models.trend import Trend

Pass = Callable[[str, Tensor], Tensor]  # runs the part of this name


@dataclass(frozen=True, eq=False)
class Output:
    """What the networks' outputs mean. Here they are the result as they stand."""

    name: ClassVar[str] = "codes"

    @property
    def is_plain(self) -> bool:
        """Whether `as_outputs` of one network's ballot is that network's outputs."""
        return True

    def ballots(self, outputs: Tensor) -> Tensor:
        """What a committee averages."""
        return outputs

    def shares(self, votes: Tensor) -> Tensor:
        """What multiplies each member's ballot. If none has a vote, they are equal."""
        return votes / votes.sum() if votes.any() else torch.full_like(votes, 1 / len(votes))

    def as_outputs(self, vote: Tensor) -> Tensor:
        """The outputs of one network with this ballot."""
        return vote

    def within_range(self, vote: Tensor) -> Tensor:
        """The vote on a row whose inputs all lie in the range that was seen."""
        return vote

    def result(self, vote: Tensor) -> Tensor:
        return vote


@dataclass(frozen=True, eq=False)
class Classes(Output):
    """The outputs are logits. A hard ballot is a member's decision, as in Eq. 7 of the boosting paper."""

    name = "probabilities"
    is_hard: bool = False
    temperature: float = 1.0  # divides the log of the vote

    @property
    def is_plain(self) -> bool:
        return self.temperature == 1

    def ballots(self, outputs: Tensor) -> Tensor:
        return (outputs.double() * 1e30 if self.is_hard else outputs.double()).softmax(-1)

    def as_outputs(self, vote: Tensor) -> Tensor:
        return vote.clamp(min=1e-300).log() / self.temperature

    def result(self, vote: Tensor) -> Tensor:
        return vote if self.temperature == 1 else self.as_outputs(vote).softmax(-1)


@dataclass(frozen=True, eq=False)
class Labels(Output):
    """The outputs are the logits of labels that may hold together."""

    name = "probabilities"

    def ballots(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid().double()

    def as_outputs(self, vote: Tensor) -> Tensor:
        return vote.logit(1e-15)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Inputs pass through `shared`, and then through each of `members`, whose ballots are averaged by `votes`.

    `linear` goes from the inputs straight to the outputs, and so does `trend` outside the training range. If there is a
    `front`, its features take the place of the inputs for all of them.
    """

    output: Output
    shared: Network
    members: Network | None = None  # a stack
    votes: Tensor | None = None
    linear: Network | None = None
    trend: Trend | None = None
    front: Front | None = None

    @property
    def parts(self) -> dict[str, Any]:
        named = {"front": self.front, "shared": self.shared, "members": self.members, "linear": self.linear}
        return {name: part for name, part in named.items() if part is not None}

    @property
    def networks(self) -> list[Network]:
        """Each member's whole network, behind any front."""
        return [self.shared] if self.members is None else [self.shared + one for one in self.members.unstacked()]

    @property
    def first_network(self) -> Network:
        """From the inputs on. A front's spectrum is left out, so this is only to look at."""
        return self.networks[0] if self.front is None else self.front.filters + self.front.projection + self.networks[0]

    @property
    def rows_at_once(self) -> int | None:
        """As many as keep a layer of all members within the processor's cache."""
        return None if self.members is None else max(2**20 // max(bias.numel() for bias in self.members.biases), 16)

    def whole_stack(self) -> Network:
        n_members = 1 if self.members is None else len(self.members.biases[0])
        shared = self.shared.with_parameters([part.expand(n_members, *part.shape) for part in self.shared.parameters])
        return shared if self.members is None else shared + self.members

    def simplest(self) -> "Predictor":
        """A committee of one as a plain network."""
        is_lone = self.votes is not None and len(self.votes) == 1
        return replace(self, shared=self.networks[0], members=None, votes=None) if is_lone else self

    def to(self, device: torch.device | str) -> "Predictor":
        moved: dict = {name: part.to(device) for name, part in self.parts.items()}
        return self if moved == self.parts else replace(self, **moved)

    def features(self, inputs: Tensor, run: Pass | None = None) -> Tensor:
        return inputs if self.front is None else run("front", inputs) if run else self.front(inputs)

    def vote(self, inputs: Tensor, run: Pass | None = None, n_members: int | None = None) -> Tensor:
        """On `features`, of all members or of the first few. It is on the CPU unless `run` is given."""
        is_traced, run = run is not None, run or (lambda part, rows: getattr(self, part)(rows))
        trend = self.trend and self.trend.to(inputs.device)
        confined = inputs if trend is None else trend.confine(inputs)
        outputs = run("shared", confined)
        outputs = outputs if self.members is None else run("members", outputs)
        vote = self.output.ballots(outputs if is_traced else outputs.cpu())  # Apple's GPUs have no float64
        if self.votes is not None:
            shares = self.output.shares(self.votes[:n_members]).view(-1, 1, 1).to(vote.device)
            vote = ((vote if n_members is None else vote[:n_members]).double() * shares).sum(0)

        def plus(term: Tensor) -> Tensor:
            return vote + (term if is_traced else term.cpu()).to(vote.dtype)

        vote = plus(run("linear", confined)) if self.linear else vote
        if trend:
            vote = self.output.within_range(vote)
            vote = plus(trend.beyond(inputs))
        return vote

    def result(self, features: Tensor, run: Pass | None = None) -> Tensor:
        return self.output.result(self.vote(features, run))

    def __call__(self, inputs: Tensor, run: Pass | None = None) -> Tensor:
        return self.result(self.features(inputs, run), run)

    def module(self) -> nn.Module:
        """A copy, from the inputs to logits, scaled targets or codes."""
        return self.shared.module() if len(self.parts) == 1 and self.output.is_plain else PredictorModule(self)


class PredictorModule(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor
        self.parts = nn.ModuleDict({name: part.module() for name, part in predictor.parts.items()})

    def run(self, part: str, rows: Tensor) -> Tensor:
        return self.parts[part](rows)

    def forward(self, inputs: Tensor) -> Tensor:
        vote = self.predictor.vote(self.predictor.features(inputs, self.run), self.run)
        return self.predictor.output.as_outputs(vote).to(inputs.dtype)
