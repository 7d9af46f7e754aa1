"""The one description of a fitted feed-forward model, from which prediction, `to_torch` and ONNX all follow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from deepbelief.models.network import Network

Pass = Callable[[str, Tensor], Tensor]  # runs the part of this name


@dataclass(frozen=True, eq=False)
class Output:
    """What the networks' outputs mean. Here they are the result as they stand."""

    name: ClassVar[str] = "codes"

    def ballots(self, outputs: Tensor) -> Tensor:
        """What a committee averages."""
        return outputs

    def as_outputs(self, vote: Tensor) -> Tensor:
        """The outputs of one network with this ballot."""
        return vote

    def result(self, vote: Tensor) -> Tensor:
        return vote


@dataclass(frozen=True, eq=False)
class Classes(Output):
    """The outputs are logits. A hard ballot is a member's decision, as in Eq. 7 of the boosting paper."""

    name = "probabilities"
    is_hard: bool = False

    def ballots(self, outputs: Tensor) -> Tensor:
        return (outputs.double() * 1e30 if self.is_hard else outputs.double()).softmax(-1)

    def as_outputs(self, vote: Tensor) -> Tensor:
        return vote.clamp(min=1e-300).log().float()


@dataclass(frozen=True, eq=False)
class Predictor:
    """Inputs pass through `shared`, and then through each of `members`, whose ballots are averaged by `votes`.

    `linear` goes from the inputs straight to the outputs.
    """

    output: Output
    shared: Network
    members: Network | None = None  # a stack
    votes: Tensor | None = None
    linear: Network | None = None

    @property
    def parts(self) -> dict[str, Network]:
        named = {"shared": self.shared, "members": self.members, "linear": self.linear}
        return {name: part for name, part in named.items() if part is not None}

    @property
    def networks(self) -> list[Network]:
        """Each member's whole network."""
        return [self.shared] if self.members is None else [self.shared + one for one in self.members.unstacked()]

    def to(self, device: torch.device | str) -> "Predictor":
        moved: dict = {name: part.to(device) for name, part in self.parts.items()}
        return self if moved == self.parts else replace(self, **moved)

    def outputs(self, inputs: Tensor, run: Pass | None = None) -> Tensor:
        """The last layer's values, as members x rows x outputs if there are members."""
        run = run or (lambda part, rows: getattr(self, part)(rows))
        outputs = run("shared", inputs)
        outputs = outputs if self.members is None else run("members", outputs)
        return outputs if self.linear is None else outputs + run("linear", inputs)

    def vote(self, outputs: Tensor, n_members: int | None = None) -> Tensor:
        """Of all members, or of the first few. If none of those has a vote, they are equal."""
        ballots = self.output.ballots(outputs)
        if self.votes is None:
            return ballots
        votes = self.votes[:n_members]
        shares = votes / votes.sum() if votes.any() else torch.full_like(votes, 1 / len(votes))
        return ((ballots if n_members is None else ballots[:n_members]) * shares.view(-1, 1, 1).to(ballots.device)).sum(
            0
        )

    def __call__(self, inputs: Tensor, run: Pass | None = None) -> Tensor:
        """The result, on the CPU."""
        return self.output.result(self.vote(self.outputs(inputs, run).cpu()))

    def module(self) -> nn.Module:
        """A copy, from the inputs to logits, scaled targets or codes."""
        return self.shared.module() if len(self.parts) == 1 else PredictorModule(self)


class PredictorModule(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.predictor = predictor
        self.parts = nn.ModuleDict({name: part.module() for name, part in predictor.parts.items()})

    def run(self, part: str, rows: Tensor) -> Tensor:
        return self.parts[part](rows)

    def forward(self, inputs: Tensor) -> Tensor:
        vote = self.predictor.vote(self.predictor.outputs(inputs, self.run))
        return self.predictor.output.as_outputs(vote).to(inputs.dtype)
