"""Each column's own mixture of two guesses at its missing cells and of its mean."""

import torch
from torch import Tensor

# Chosen on some of the benchmarks' tables, with other rows and hidden cells. The first two are in cells.
_MOST_POOLED = 50  # how much the other columns' evidence counts
_DOUBTS = (2.0, 0.6)  # the evidence that each guess needs for its full weight; the network errs more on rare values
_POOLED_SHARE = 0.3  # of a column's own evidence


def blend_weights(guesses: Tensor, truth: Tensor, cell_weights: Tensor, owners: Tensor) -> Tensor:
    """The two guesses' weights for each input, with the least squared error. All three are taken from the mean."""
    tenths = torch.cartesian_prod(*[torch.arange(11)] * 2)
    trials = tenths[tenths.sum(1) <= 10].float() / 10
    vectors = torch.cat([guesses, -truth[None]]).mul_(cell_weights).cpu()
    columns = owners.unique(return_inverse=True)[1]
    products = vectors.new_zeros(int(columns.max()) + 1, 3, 3)
    products.index_add_(0, columns, torch.einsum("ari,bri->iab", vectors, vectors))
    mixtures = torch.cat([trials, trials.new_ones(len(trials), 1)], 1)
    errors = torch.einsum("ta,cab,tb->ct", mixtures, products, mixtures)
    errors = (errors / errors.amax(1, keepdim=True).clamp(min=1e-12)).clamp_(min=1e-6).log_()
    # A column that is rarely off its mode, or has a long tail, is in effect judged on few cells.
    squares = vectors.new_zeros(vectors.shape[1], len(errors)).index_add_(1, columns, vectors[2].square())
    n_cells = (squares.sum(0).square() / squares.square().sum(0).clamp(min=1e-30)).unsqueeze(1)
    pooled = (errors * n_cells).sum(0) / n_cells.sum().clamp(min=1)
    costs = (
        errors * n_cells
        + pooled * (n_cells * _POOLED_SHARE).clamp(max=_MOST_POOLED)
        + trials.square() @ trials.new_tensor(_DOUBTS)
    )
    return trials[costs.argmin(1)][columns].T.contiguous()
