"""A first guess at the unlabelled rows' classes, by spreading the labels over a graph of near neighbours.

A network that teaches itself keeps whatever mistake it starts with, such as a cluster that it splits between two
classes. The graph sees the clusters whole.
"""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepbelief.engine.rows import Rows
from deepbelief.finetuning.examples import Examples
from deepbelief.kernels.products import outer_sum, product
from deepbelief.models.ridge import Ridge

# These were chosen on held-out training rows of MNIST and Fashion-MNIST.
_N_COMPONENTS, _N_NEIGHBOURS, _N_STEPS = 50, 10, 300
_ONE_WAY = 0.05  # the weight of a link that only one of its rows asks for: those are the bridges between clusters
_CONFIDENCE = 4.0
_CLUSTERED = 0.65  # of a linear model's errors: the graph makes about 0.3 of them on digits, and 0.9 on clothes
_WHITENING = 0.2  # a component is divided by this power of its variance, so that the first few do not decide alone


def neighbour_graph(rows: Rows) -> scipy.sparse.csr_array:
    """Symmetric weights, by the angle between the rows' leading principal components."""
    probe = rows.probe(2000)
    centred = probe - probe.mean(0)
    powers, axes = (
        part[..., -_N_COMPONENTS:].to(probe.device) for part in torch.linalg.eigh(product(centred, centred.T).cpu())
    )
    powers = powers.clamp(min=1e-3 * float(powers[-1]) + 1e-12)
    axes = outer_sum(centred, axes.contiguous()) / powers ** (0.5 + _WHITENING)
    points = normalize(rows.collect(lambda own: product(own, axes, -probe.mean(0) @ axes)))
    n_rows, n_links = len(points), min(_N_NEIGHBOURS, len(points) - 1)
    nearest = [product(own, points.T).topk(n_links + 1) for own in points.split(256)]
    cosines, others = (torch.cat(part)[:, 1:].cpu().numpy() for part in zip(*nearest, strict=True))
    distances = (1 - cosines).clip(1e-6)
    weights, starts = np.exp(-4 * distances / distances[:, -1:]), np.arange(n_rows + 1) * n_links
    links = scipy.sparse.csr_array((weights.ravel(), others.ravel(), starts), shape=(n_rows, n_rows))
    return links.minimum(links.T) + _ONE_WAY * (links + links.T)


def spread_labels(graph: scipy.sparse.csr_array, labels: Tensor, shares: Tensor) -> Tensor:
    """Class probabilities for all rows, by Poisson learning (Calder et al. 2020).

    The first rows have one-hot `labels`, times their weights. Each class is a source, and the others are its sinks.
    """
    sources = np.zeros((graph.shape[0], labels.shape[1]), np.float32)
    own = normalize(labels, 1, 0).cpu()
    sources[: len(own)] = (own - own.sum(1, keepdim=True) / own.any(0).sum()).numpy() * own.any(0).numpy()
    degrees, potentials = graph.sum(1)[:, None].astype(np.float32), np.zeros_like(sources)
    for _ in range(_N_STEPS):
        potentials = (sources + graph @ potentials) / degrees
    logits = torch.from_numpy(potentials * (_CONFIDENCE / max(potentials[len(own) :].std(), 1e-30))).to(labels.device)
    return balanced(logits.softmax(1), shares, 30)


def lie_in_clusters(graph: scipy.sparse.csr_array, known: Examples, shares: Tensor) -> bool:
    """Whether the graph, whose first rows are `known`, predicts their labels far better than a linear model does."""
    index = known.inputs.probe_index()
    inputs, targets, weights = (source.take(index) for source in known.sources)
    linear = Ridge(inputs, weights).fit(targets).left_out.argmax(1) != targets.argmax(1).cpu()
    labels, n_wrong, n_folds = known.targets.collect(), 0, 4
    for fold in range(n_folds):
        others = labels.clone()
        others[index[fold::n_folds]] = 0
        guesses = spread_labels(graph, others, shares)[index[fold::n_folds]]
        n_wrong += int((guesses.argmax(1) != targets[fold::n_folds].argmax(1)).sum())
    return n_wrong <= _CLUSTERED * int(linear.sum())


def balanced(probabilities: Tensor, shares: Tensor, n_rounds: int) -> Tensor:
    """Scaled so that the classes' means over the rows come nearer to `shares` with each round (Sinkhorn)."""
    for _ in range(n_rounds):
        probabilities = normalize(probabilities * (shares / probabilities.mean(-2, True).clamp(min=1e-9)), 1, -1, 1e-30)
    return probabilities


def class_shares(counts: Tensor) -> Tensor:
    """The labels' shares, drawn towards equal ones by as much of their unevenness as chance explains (James-Stein)."""
    expected = counts.mean()
    unevenness = ((counts - expected).square().sum() / expected).clamp(min=1e-9)
    n_free = len(counts) - 1
    return normalize(counts.lerp(expected, ((n_free + (2 * n_free) ** 0.5) / unevenness).clamp(max=1)), 1, 0)
