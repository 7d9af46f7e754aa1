"""Ridge regression, with the penalty that leave-one-out prefers."""

from typing import NamedTuple

import torch
from torch import Tensor

from deepbelief.models.network import Network
from deepbelief.models.units import LINEAR


class RidgeFit(NamedTuple):
    network: Network
    left_out: Tensor  # each row's prediction by a fit to the others


class Ridge:
    """One decomposition of the inputs, on the CPU, serves any targets and all penalties."""

    def __init__(self, inputs: Tensor, weights: Tensor) -> None:
        self.weights = (weights / weights.mean()).cpu().double().view(-1, 1)
        inputs = inputs.cpu().double()
        self.centre = (self.weights * inputs).mean(0)
        self.design = design = (inputs - self.centre).mul_(self.weights.sqrt())
        is_tall = len(design) >= design.shape[1]
        powers, axes = torch.linalg.eigh(design.T @ design if is_tall else design @ design.T)
        is_kept = powers > 1e-10 * powers.max()
        self.powers, axes = powers[is_kept], axes[:, is_kept]
        self.basis = (design @ axes).div_(self.powers.sqrt()) if is_tall else axes

    def fit(self, targets: Tensor) -> RidgeFit:
        targets, root = targets.cpu().double(), self.weights.sqrt()
        mean = (self.weights * targets).mean(0)
        centred = (targets - mean) * root
        loadings = self.basis.T @ centred
        kept = self.powers / (self.powers + torch.logspace(-2, 6, 17, dtype=torch.float64).unsqueeze(1))
        leverage = (kept @ self.basis.square().T).unsqueeze(2) + self.weights / len(targets)
        errors = (centred - self.basis @ (kept.unsqueeze(2) * loadings)) / (1 - leverage).clamp_(min=1e-9)
        best = errors.square().sum(1).argmin(0)
        slopes = self.design.T @ (self.basis @ (kept[best].T * loadings / self.powers.unsqueeze(1)))
        network = Network([slopes.float()], [(mean - self.centre @ slopes).float()], [LINEAR])
        return RidgeFit(network, targets - errors[best, :, torch.arange(len(best))].T / root)

    def explained_share(self, targets: Tensor) -> float:
        """Leave-one-out R squared."""
        targets = targets.cpu().double()
        errors, centred = targets - self.fit(targets).left_out, targets - (self.weights * targets).mean(0)
        return 1 - float(
            (self.weights * errors.square()).sum() / (self.weights * centred.square()).sum().clamp(min=1e-30)
        )
