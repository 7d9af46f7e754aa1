"""Each column's own mixture of two guesses at its missing cells and of its mean."""

import torch
from torch import Tensor

_POOLED_CELLS = 50  # how many of a column's own cells count as much as the other columns' evidence


def blend_weights(guesses: Tensor, truth: Tensor, is_judged: Tensor, owners: Tensor) -> Tensor:
    """The two guesses' weights for each input, with the least squared error. All three are taken from the mean."""
    tenths = torch.cartesian_prod(*[torch.arange(11)] * 2)
    trials = tenths[tenths.sum(1) <= 10].float() / 10
    vectors = torch.cat([guesses, -truth[None]]).mul_(is_judged).cpu()
    columns = owners.unique(return_inverse=True)[1]
    products = vectors.new_zeros(int(columns.max()) + 1, 3, 3)
    products.index_add_(0, columns, torch.einsum("ari,bri->iab", vectors, vectors))
    mixtures = torch.cat([trials, trials.new_ones(len(trials), 1)], 1)
    errors = torch.einsum("ta,cab,tb->ct", mixtures, products, mixtures)
    errors = (errors / errors.amax(1, keepdim=True).clamp(min=1e-12)).clamp_(min=1e-6).log_()
    n_cells = vectors.new_zeros(len(errors)).scatter_(0, columns, is_judged.sum(0).cpu())
    return trials[(errors * n_cells.unsqueeze(1) + errors.mean(0) * _POOLED_CELLS).argmin(1)][columns].T.contiguous()
