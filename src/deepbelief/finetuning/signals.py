"""Learning the fixed features of signals. With tens or hundreds of them, fine-tuning filters only fits their noise."""

import torch
from torch import Tensor

from deepbelief.engine.rows import Rows, fixed_sample
from deepbelief.finetuning.examples import Examples
from deepbelief.kernels.noise import Noise
from deepbelief.models.front import Front
from deepbelief.models.layer import Layer, rows_within
from deepbelief.models.losses import SOFTMAX
from deepbelief.models.network import Network
from deepbelief.models.ridge import Ridge
from deepbelief.models.units import BERNOULLI, LINEAR

# These were chosen on held-out rows of eight sets of signals; docs/signals.md names them.
N_THRESHOLDS = 8
_STEEPNESS = 100.0  # over the filter's median deviation: a unit all but counts the positions above its threshold
_LEVEL_FILTERS = 5  # one in this many also answers to the signal's level, and the others to its shape alone
_MOST_CHANNELS = 4  # that a filter reads
_MOST_COMPONENTS = 256
# The shares of the variance for shapes, spectrum and values. The values serve a target that depends on the position.
_MIXES = ((1.0, 0.2, 0.0), (0.1, 1.0, 0.0), (1.0, 0.2, 1.0), (0.02, 0.02, 1.0))
_CLEAR_GAIN = 0.8  # of the leave-one-out error, for a later mix to be preferred
_MOST_VALUES = 4096
_SAMPLE_ROWS = 1000


def stepped(layer: Layer, rows: Rows, noise: Noise) -> Network:
    """Each filter as several steep binary units, whose thresholds are values that it takes on the rows.

    A rectified unit is the sum of such copies (Nair and Hinton 2010). Apart, their means trace a whole distribution.
    """
    wiring, n_filters = layer.wiring, len(layer.hidden_bias)
    taps = layer.weights.view(-1, len(layer.visible_bias), n_filters)
    taps = taps - taps.mean(0) * (torch.arange(n_filters, device=taps.device) % _LEVEL_FILTERS > 0) * (len(taps) > 1)
    n_read = 1 + noise.integers(min(taps.shape[1], _MOST_CHANNELS), (n_filters,))
    weights = (taps * (noise.uniform(taps.shape[1:]).argsort(0) < n_read)).flatten(0, 1)
    answers = wiring.by_column(wiring.up(rows.probe(min(rows_within(layer.n_hidden), 200)), weights))
    answers = answers[noise.integers(len(answers), (512,))].T
    deviations = (answers - answers.median(1, True).values).abs_()
    spreads = torch.maximum(deviations.median(1).values, 1e-3 * deviations.mean(1)).clamp_(min=1e-6)
    shares = (torch.arange(N_THRESHOLDS, device=taps.device) + noise.uniform((n_filters, 1))) / N_THRESHOLDS
    thresholds = answers.sort(1).values.gather(1, (shares * (answers.shape[1] - 1)).round_().long())
    gains = (_STEEPNESS / spreads).unsqueeze(1)
    copies = (weights * gains.T).repeat_interleave(N_THRESHOLDS, 1)
    return Network([copies], [(-thresholds * gains).flatten()], [BERNOULLI], [wiring])


def learn_front(filters: Network, examples: Examples, n_training: int) -> Front:
    """The principal components of the features. The first `n_training` labels choose how much each kind counts."""
    sample = fixed_sample(n_training, _SAMPLE_ROWS)
    rows, targets, weights = (source.take(sample) for source in examples.sources)
    if examples.unlabelled is not None and len(rows) < _SAMPLE_ROWS:
        rows = torch.cat([rows, examples.unlabelled.probe(_SAMPLE_ROWS - len(rows))])
    kinds = [filters(rows), Front(filters, filters).spectrum(rows), *[rows] * (rows.shape[1] <= _MOST_VALUES)]
    values = torch.cat(kinds, 1).cpu()
    centre, spreads = values.mean(0), values.std(0, correction=0).split([kind.shape[1] for kind in kinds])
    unit_factors = [1 / (spread + 1e-3 * spread.mean() + 1e-6) / len(spread) ** 0.5 for spread in spreads]
    best, best_error = None, torch.inf
    for mix in (mix for mix in _MIXES if len(kinds) == len(mix) or not mix[-1]):
        factors = torch.cat([own * share**0.5 for own, share in zip(unit_factors, mix, strict=False) if share])
        axes = _principal_axes((values - centre)[:, : len(factors)] * factors) * factors.unsqueeze(1)
        projection = Network([axes.contiguous()], [-centre[: len(factors)] @ axes], [LINEAR])
        error = 1 - Ridge(projection(values[: len(sample), : len(factors)]), weights).explained_share(targets)
        if best is None or error < _CLEAR_GAIN * best_error:
            best, best_error = projection, error
    assert best is not None
    return Front(filters, best.to(rows.device))


def _principal_axes(centred: Tensor) -> Tensor:
    """Scaled so that the components' mean variance is 1. They keep their ratios, which say how far to trust each."""
    powers, axes = torch.linalg.eigh((centred @ centred.T).double())
    n_kept = int((powers > 1e-6 * powers[-1]).sum().clamp(1, _MOST_COMPONENTS))
    powers, axes = powers[-n_kept:].flip(0).clamp(min=1e-12), axes[:, -n_kept:].flip(1)
    return centred.T @ (axes / powers.sqrt() * (len(centred) / powers.mean()).sqrt()).float()


def linear_member(examples: Examples, like: Network) -> Network | None:
    """A ridge classifier in the form of this network, if that has room: each logit is a pair of rectified units.

    On these features it often beats the networks, whose training does not find so flat a solution.
    """
    inputs, targets, weights = examples.sample(_SAMPLE_ROWS * 5)
    n_classes = targets.shape[1]
    if (
        len(like) < 2
        or 2 * n_classes > min(like.widths[1:-1])
        or not all(units.is_rectified for units in like.units[:-1])
    ):
        return None
    fit, gains = Ridge(inputs, weights).fit(targets), torch.logspace(0, 2, 21, dtype=torch.float64).view(-1, 1, 1)
    smoothed = (
        targets.cpu().double().lerp(torch.tensor(1 / n_classes).double(), 1 / len(targets))
    )  # keeps the gain finite
    gain = float(gains[(SOFTMAX.per_row(fit.left_out * gains, smoothed) @ weights.cpu().double()).argmin()])
    member = like.with_parameters([torch.zeros_like(parameter) for parameter in like.parameters])
    pairs = torch.cat([torch.eye(n_classes), -torch.eye(n_classes)], 1).to(inputs.device)
    member.weights[0][:, : 2 * n_classes] = fit.network.weights[0].to(inputs.device) @ pairs * gain
    member.biases[0][: 2 * n_classes] = fit.network.biases[0].to(inputs.device) @ pairs * gain
    for matrix in member.weights[1:-1]:
        matrix.diagonal()[: 2 * n_classes] = 1
    member.weights[-1][: 2 * n_classes] = pairs.T
    return member
