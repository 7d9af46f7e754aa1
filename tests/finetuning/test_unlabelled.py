from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier

from deepbelief import DBNClassifier, DBNRegressor
from deepbelief.engine.rows import Rows
from deepbelief.finetuning import recipe
from deepbelief.finetuning.decoder import Decoder
from deepbelief.finetuning.neighbours import class_shares, neighbour_graph, spread_labels
from deepbelief.kernels.noise import Noise
from deepbelief.models.network import Network
from deepbelief.models.units import RELU


def test_the_decoders_gradients_agree_with_autograd():
    noise, widths = Noise(0), [5, 4, 3]
    weights = [noise.normal((2, below, above)) for below, above in pairwise(widths)]
    lower = Network(weights, [noise.normal((2, n)) for n in widths[1:]], [RELU] * 2)
    rows, strengths = noise.normal((9, 5)), torch.tensor([1.0, 3.0]).view(2, 1, 1)
    decoder = Decoder(lower, rows, rows)
    for share in decoder.shares:
        share += noise.uniform(share.shape)
    clean = [rows, *lower.forward(rows).means]
    corrupted = [state + noise.normal(state.shape) for state in clean]
    of_states, of_parameters = decoder.gradients(clean, corrupted, strengths)

    leaves = [tensor.clone().requires_grad_() for tensor in corrupted[1:] + decoder.parameters]
    states, matrices, biases, shares = [corrupted[0], *leaves[:2]], leaves[2:4], leaves[4:6], leaves[6:]
    blend, loss = states[2], 0
    for layer, weight in (1, 0.1), (0, 1.0):
        blend = torch.lerp(blend @ matrices[layer] + biases[layer][:, None], states[layer], shares[layer][:, None])
        error = (blend - clean[layer]).square().sum(-1).mean(-1) / clean[layer].var(-2, correction=0).sum(-1)
        loss = loss + (weight * strengths.flatten() * error / 2).sum()
    torch.testing.assert_close(of_states + of_parameters, list(torch.autograd.grad(loss, leaves)), atol=1e-4, rtol=1e-4)


def test_labels_spread_further_over_the_graph_than_to_the_nearest_row(digits):
    X, y = digits
    graph = neighbour_graph(Rows.of(torch.from_numpy(X)))
    guesses = spread_labels(graph, torch.eye(10)[y[:20]], torch.full((10,), 0.1)).argmax(1).numpy()
    assert (guesses != y).mean() < 0.5 * (1 - KNeighborsClassifier(1).fit(X[:20], y[:20]).score(X, y))


def test_shares_are_equal_unless_the_labels_show_otherwise():
    torch.testing.assert_close(
        class_shares(torch.tensor([12.0, 16, 5, 13, 7, 8, 10, 14, 6, 9])), torch.full((10,), 0.1)
    )
    torch.testing.assert_close(class_shares(torch.tensor([90.0, 10])), torch.tensor([0.9, 0.1]), atol=0.02, rtol=0)


def test_the_neighbours_guess_carries_labels_along_a_cluster(monkeypatch):
    """Three coils lie side by side, and only one end of each has labels."""
    rng, classes = np.random.default_rng(0), np.arange(900) % 3
    places = np.concatenate([rng.uniform(0, 0.2, 24), rng.uniform(0, 1, 876)])
    angles = 2 * np.pi * (places * 0.4 + classes / 3)
    points = np.column_stack([np.sin(angles), np.cos(angles), 2 * places]) + rng.normal(0, 0.1, (900, 3))
    X = np.sin(points @ rng.normal(size=(3, 60)) + rng.uniform(0, 7, 60)).clip(0)

    def error():
        model = DBNClassifier(cv=None, preset="fast", visible_units="bernoulli", random_state=0)
        model.fit(X[:24], classes[:24], X_unlabeled=X[24:])
        return 1 - model.score(X, classes)

    guided = error()
    monkeypatch.setattr(recipe, "BOLD_TEACHING", replace(recipe.BOLD_TEACHING, trust=0.0, otherwise=None))
    assert guided < 0.5 * error()


@pytest.mark.parametrize("is_stranger", [True, False], ids=["other classes", "other shares"])
def test_misleading_unlabelled_rows_do_no_clear_harm(digits, is_stranger):
    (X, y), model = digits, DBNClassifier(preset="fast", random_state=0)
    extra = X[y >= 5] if is_stranger else np.concatenate([X[y == 3]] * 3 + [X[y < 5][:100]])
    order = np.random.default_rng(0).permutation(np.flatnonzero(y < 5))
    alone, misled = (
        model.fit(X[order[:60]], y[order[:60]], X_unlabeled=rows).score(X[order[60:]], y[order[60:]])
        for rows in (None, extra)
    )
    assert misled > alone - 0.02


def test_the_decoder_helps_a_regression_on_noisy_copies_of_a_few_causes(monkeypatch):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(3000, 3))
    X = np.tanh(causes @ rng.normal(size=(3, 100))) + rng.normal(size=(3000, 100))
    y = np.abs(causes[:, 0])

    def loss(denoising_weight):
        monkeypatch.setattr(recipe, "_TAUGHT_TABLES", ({"denoising_weight": denoising_weight},))
        model = DBNRegressor(cv=None, preset="fast", random_state=0).fit(X[:60], y[:60], X_unlabeled=X[60:2000])
        return 1 - model.score(X[2000:], y[2000:])

    assert loss(recipe._TAUGHT_TABLES[1]["denoising_weight"]) < 0.9 * loss(0.0)


def test_the_best_preset_denoises_labelled_pictures(digits, monkeypatch):
    monkeypatch.setattr("deepbelief.estimators.supervised.is_large", lambda *_: True)
    (X, y), plain = digits, {"adversarial_radius": 0.0, "finetune_epochs": 40, "pretrain_epochs": 0, "cv": None}
    damaged = X[1::2] * (np.random.default_rng(0).random(X[1::2].shape) > 0.3)

    def error():
        model = DBNClassifier((64, 64), preset="best", random_state=0, **plain).fit(X[::2], y[::2])
        return 1 - model.score(damaged, y[1::2])

    denoised = error()
    monkeypatch.setitem(recipe.PRESETS, "best", replace(recipe.PRESETS["best"], denoises=False))
    assert denoised < 0.9 * error()
