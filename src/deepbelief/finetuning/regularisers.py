"""What is done to a batch on its way through a stack of networks, by each member's own setting."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepbelief.finetuning.members import Members
from deepbelief.finetuning.recipe import Setting
from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import Stateful
from deepbelief.models.losses import Loss
from deepbelief.models.network import Masks, Network
from deepbelief.models.wiring import Convolution


class Regularisers(Stateful):
    """All members share each batch's random numbers, which would otherwise cost as much as the products."""

    unsaved = ("members", "loss", "strengths")

    def __init__(self, members: Members, settings: Sequence[Setting], loss: Loss, noise: Noise) -> None:
        self.members, self.loss, self.noise, self.n_folds = members, loss, noise, len(members) // len(settings)
        names = ("dropout", "input_dropout", "input_noise", "adversarial_radius")
        given = {name: [float(getattr(setting, name)) for setting in settings] for name in names}
        self.strengths = {
            name: members.offset.new_tensor(row).view(-1, 1, 1) for name, row in given.items() if any(row)
        }
        self.shifts = tuple(setting.shift for setting in settings) * any(setting.shift for setting in settings)
        self.pushed = self.span([setting.adversarial_radius > 0 for setting in settings])

    def span(self, is_chosen: list[bool]) -> slice | None:
        """The members from the first chosen setting to the last."""
        places = [place for place, chosen in enumerate(is_chosen) if chosen]
        return slice(places[0] * self.n_folds, (places[-1] + 1) * self.n_folds) if places else None

    def for_members(self, by_setting: Tensor) -> Tensor:
        return by_setting if self.n_folds == 1 else by_setting.repeat_interleave(self.n_folds, 0)

    def inputs(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """Members x rows x inputs, after noise and gates."""
        inputs = rows.unsqueeze(0)
        if self.shifts:
            inputs = torch.stack([self.shifted(rows, share) for share in self.shifts])
        if "input_dropout" in self.strengths:
            inputs = self.noise.keep_mask(rows.shape, self.strengths["input_dropout"]).mul_(inputs)
        if "input_noise" in self.strengths:
            inputs = torch.addcmul(inputs, self.noise.jitter(rows.shape), self.strengths["input_noise"])
        return self.gated(inputs, dtype)

    def gated(self, inputs: Tensor, dtype: torch.dtype) -> Tensor:
        """For each member, from the inputs of each setting or of all alike."""
        if (gates := self.members.gates) is None:
            return (inputs.to(dtype) if len(inputs) == 1 else self.for_members(inputs.to(dtype))).expand(
                len(self.members), -1, -1
            )
        factors = gates.factors().to(dtype).unflatten(0, (-1, self.n_folds))
        return ((inputs - gates.centre).to(dtype).unsqueeze(1) * factors).flatten(0, 1)

    def shifted(self, rows: Tensor, share: float) -> Tensor:
        """Each picture or signal, moved by whole steps, up to this share of its side. Its edge fills the gap."""
        pictures = cast(Convolution, self.members.network.wirings[0]).pictures(rows)
        for axis, side in enumerate(pictures.shape[2:], 2):
            if reach := round(share * side):
                moves = self.noise.integers(2 * reach + 1, (len(rows), 1))
                places = (torch.arange(-reach, side - reach, device=rows.device) + moves).clamp_(0, side - 1)
                pictures = pictures.gather(axis, places[:, None].unsqueeze(5 - axis).expand_as(pictures))
        return pictures.flatten(1)

    def masks(self, network: Network, n_rows: int) -> Masks:
        if "dropout" not in self.strengths:
            return []
        drop = self.strengths["dropout"]
        return network.masks(lambda n: self.for_members(self.noise.keep_mask((n_rows, n), drop).to(network.dtype)))

    def adversarial(self, network: Network, inputs: Tensor, targets: Tensor) -> Tensor:
        """Push each row the way that raises its loss fastest (Goodfellow et al. 2015)."""
        span = self.pushed
        if span is None:
            return inputs
        push = self.push(network.take(span), inputs[span], targets if len(targets) == 1 else targets[span], span)
        if len(push) == len(inputs):
            return push.add_(inputs)
        inputs = inputs.contiguous()
        inputs[span] += push
        return inputs

    def push(self, network: Network, inputs: Tensor, targets: Tensor, span: slice) -> Tensor:
        """For the members in `span`, which `network` holds. Its length is measured before the gates."""
        trace, gates = network.forward(inputs), self.members.gates
        gradient = self.loss.gradient(trace.outputs.float() + self.members.offset, targets)
        direction = network.input_gradient(
            network.deltas(trace, normalize(gradient, dim=-1, eps=1e-30).to(inputs.dtype))
        )
        radius = self.for_members(self.strengths["adversarial_radius"])[span]
        factors = None if gates is None else gates.factors()[span].to(inputs.dtype)
        direction = direction if factors is None else direction.mul_(factors)
        direction.mul_(
            (radius / torch.linalg.vector_norm(direction, dim=-1, keepdim=True).clamp(min=1e-20)).to(inputs.dtype)
        )
        return direction if factors is None else direction.mul_(factors)
