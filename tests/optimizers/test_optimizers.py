import itertools

import cma
import numpy as np
import pytest
import torch
from scipy.optimize import rosen, rosen_der
from scipy.stats import ortho_group
from torch.testing import assert_close

from deepbelief.kernels.noise import Noise
from deepbelief.kernels.state import restore, snapshot
from deepbelief.optimizers import DiagonalCMA, FullCMA, Genetic, LimitedCMA, Restarts, whitened
from deepbelief.optimizers.conjugate import conjugate_gradient
from deepbelief.optimizers.descent import AdamW, Momentum

ALL = [FullCMA, DiagonalCMA, LimitedCMA, Genetic]
ROTATION, SCALES = ortho_group.rvs(10, random_state=0), np.logspace(0, 6, 10)
FUNCTIONS = {
    "sphere": lambda x: (x**2).sum(1),
    "ellipsoid": lambda x: x**2 @ SCALES,
    "rotated": lambda x: (x @ ROTATION) ** 2 @ SCALES,
    "rosenbrock": lambda x: rosen(x.T - 1),
}


def evaluations_to_solve(ask, tell, function):
    for generation in range(1, 2000):
        candidates = ask()
        values = function(np.asarray(candidates))
        if values.min() < 1e-8:
            return generation * len(values)
        tell(candidates, values)
    return np.inf


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (FullCMA, "sphere"),
        (FullCMA, "rotated"),
        (FullCMA, "rosenbrock"),
        (DiagonalCMA, "sphere"),
        (DiagonalCMA, "ellipsoid"),
    ],
)
def test_needs_no_more_evaluations_than_pycma(kind, name):
    ours, theirs = [], []
    for seed in range(1, 6):
        search = kind(torch.ones(10, dtype=torch.float64), 0.5, seed=seed)
        ours.append(evaluations_to_solve(search.ask, lambda _, values, s=search: s.tell(values), FUNCTIONS[name]))
        peer = cma.CMAEvolutionStrategy(
            np.ones(10), 0.5, {"seed": seed, "verbose": -9, "CMA_diagonal": kind is DiagonalCMA}
        )
        theirs.append(evaluations_to_solve(peer.ask, peer.tell, FUNCTIONS[name]))
    assert np.median(ours) <= 1.2 * np.median(theirs) < np.inf


@pytest.mark.parametrize("kind", ALL)
def test_minimises_and_resumes_from_a_snapshot(kind):
    def advance(search, generations):
        for _ in range(generations):
            search.tell((search.ask() - 2).square().sum(1))

    start = torch.zeros(40)
    first, second = kind(start, 1.0, seed=1), kind(start, 1.0, seed=2)
    advance(first, 51)
    restore(second, snapshot(first))
    advance(first, 700)
    advance(second, 700)
    assert torch.equal(first.best, second.best)
    assert (first.best - 2).square().sum() < (0.5 if kind is Genetic else 1e-4)
    assert not start.any()


def test_tiny_covariance_updates_survive_at_the_papers_largest_size():
    search = FullCMA(torch.zeros(3750), 0.1)
    corner = torch.eye(3750, dtype=torch.float64)[-40:]
    for _ in range(search.gap):
        search.tell(search.ask()[:, -1])
        slot = (search.generation - 1) % search.gap
        if search.generation < search.gap:
            vectors = search.vectors[slot].double()
            corner = search.decay * corner + (vectors[:, -40:] * search.vector_weights[slot, :, None]).T @ vectors
        if search.generation == search.gap - 1:
            last = search.vectors[-1, :-1].double()
    vectors = torch.cat([last, search.covariance_path.double()[None]])
    corner = search.decay * corner + (vectors[:, -40:] * search.vector_weights[-1, :, None]).T @ vectors
    assert (corner - torch.eye(3750)[-40:]).abs().max() > 1e-5
    assert_close(search.covariance[-40:], corner, atol=2e-9, rtol=0)  # float32 resolves only 1e-7 near 1


def test_steps_follow_the_learned_covariance_across_blocks():
    search = FullCMA(torch.zeros(700), 1.0)
    for _ in range(search.gap):
        search.tell(search.ask().sum(1))
    factor = torch.linalg.cholesky(search.covariance).float()
    assert_close(search.vectors[:, :-1], search.draws @ factor.T, atol=1e-4, rtol=0)


def test_limited_memory_steps_match_the_papers_loop():
    search = LimitedCMA(torch.ones(60, dtype=torch.float64), 0.5)
    for _ in range(40):
        search.tell(search.ask()[:, 0])
    draws, steps = search._sample()
    for j, path in enumerate(search.paths):
        rate = 1 / (1.5**j * 60)
        draws = (1 - rate) * draws + rate * torch.outer(draws @ path, path)
    assert_close(steps, draws)


def test_the_elite_are_never_lost():
    search, best = Genetic(torch.ones(8), 1.0, mutation_rate=1.0, mutation_std=5.0), []
    for _ in range(30):
        values = search.ask().square().sum(1)
        best.append(float(values.min()))
        search.tell(values)
    assert best == sorted(best, reverse=True)


@pytest.mark.parametrize(
    ("kind", "peer"),
    [
        (AdamW, lambda p: torch.optim.AdamW(p, 0.01, (0.9, 0.99), weight_decay=0.1)),
        (Momentum, lambda p: torch.optim.SGD(p, 0.01, 0.9, weight_decay=0.1)),
    ],
)
def test_update_rules_match_torch_optim(kind, peer):
    noise = Noise(0)
    ours = noise.normal((5, 7))
    theirs = ours.clone().requires_grad_()
    rule, reference = kind([ours], 0.1), peer([theirs])
    for _ in range(140):
        theirs.grad = noise.normal((5, 7))
        rule.step([theirs.grad.clone()], 0.01)
        reference.step()
    assert_close(ours, theirs.detach())


class Point:
    def __init__(self, function, derivative, x, visited):
        self.function, self.derivative, self.x, self.visited = function, derivative, np.asarray(x, float), visited
        self.value, self.gradient = float(function(self.x)), torch.tensor(derivative(self.x))

    def along(self, direction):
        self.visited.append((self, direction.clone()))
        return lambda step: Point(self.function, self.derivative, self.x + step * direction.numpy(), self.visited)


def test_conjugate_gradient_solves_a_quadratic_and_rosenbrock():
    scales = np.array([1.0, 10, 100, 1000])
    assert conjugate_gradient(Point(lambda x: scales @ x**2, lambda x: 2 * scales * x, np.ones(4), []), 40).value < 1e-6
    np.testing.assert_allclose(conjugate_gradient(Point(rosen, rosen_der, np.zeros(2), []), 60).x, 1, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_line_searches_meet_the_strong_wolfe_conditions(seed):
    rng, visited = np.random.default_rng(seed), []
    scale, start = 10 ** rng.uniform(-3, 3), rng.normal(size=6)
    conjugate_gradient(Point(lambda x: scale * rosen(x), lambda x: scale * rosen_der(x), start, visited), 8)
    assert len(visited) == 8
    for (before, direction), (after, _) in itertools.pairwise(visited):
        assert after.value <= before.value + 0.05 * before.gradient.numpy() @ (after.x - before.x)
        assert abs(after.gradient @ direction) <= 0.1 * abs(before.gradient @ direction)


def test_line_searches_need_few_values_where_the_loss_is_exponential():
    rng, n_values = np.random.default_rng(0), []
    for _ in range(30):
        margins, offsets, calls = rng.normal(size=(40, 5)), rng.normal(size=40) * 4 - 20, []

        def loss(x, margins=margins, offsets=offsets, calls=calls):
            calls.append(x)
            return np.exp(margins @ x + offsets).sum()

        def gradient(x, margins=margins, offsets=offsets):
            return np.exp(margins @ x + offsets) @ margins

        start = Point(loss, gradient, np.zeros(5), [])
        assert conjugate_gradient(start, 3).value < start.value
        n_values.append(len(calls))
    assert np.mean(n_values) < 12


@pytest.mark.parametrize("beyond", [np.inf, np.nan])
def test_conjugate_gradient_steps_back_from_overflow(beyond):
    start = Point(lambda x: (x[0] - 1) ** 2 if x[0] < 1.01 else beyond, lambda x: 2 * (x - 1), [0.9], [])
    assert conjugate_gradient(start, 3).value < 1e-6


def test_conjugate_gradient_stays_at_a_minimum():
    start = Point(rosen, rosen_der, np.ones(3), [])
    assert conjugate_gradient(start, 3) is start


def test_genes_without_effect_stay_bounded():
    search = Genetic(torch.zeros(20), 0.5, population_size=390)
    for _ in range(1500):
        search.tell(search.ask()[:, 0].square())
    assert search.ask().abs().max() < 5


@pytest.mark.parametrize(("most_rotated", "smallest_spread"), [(2048, 0.01), (0, 1.0)])
def test_whitened_adam_finds_the_least_squares_fit(most_rotated, smallest_spread, monkeypatch):
    monkeypatch.setattr(whitened, "_MOST_ROTATED", most_rotated)
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(200, 10)) * np.geomspace(1, smallest_spread, 10)) @ ROTATION + 5
    targets = inputs @ rng.normal(size=(10, 2)) + 1e-3 * rng.normal(size=(200, 2)) + 3
    exact = np.linalg.lstsq(np.c_[inputs, np.ones(200)], targets)[0]
    inputs, targets = (torch.tensor(values, dtype=torch.float32) for values in (inputs, targets))
    weights, bias = torch.zeros(10, 2), torch.zeros(2)
    optimizer = whitened.WhitenedAdamW(weights, bias, 0.0, lambda tensors: tensors)
    for rate in np.linspace(0.2, 0, 1000):
        optimizer.step(inputs, (inputs @ weights + bias - targets) / 200, rate, 1.0)
    np.testing.assert_allclose(torch.cat([weights, bias[None]]), exact, atol=0.01)


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize(
    ("start", "sigma", "size", "cause"),
    [
        ([], 1.0, None, "one or more"),
        ([[1.0, 2.0]], 1.0, None, "vector"),
        ([1.0, np.nan], 1.0, None, "NaN"),
        ([1.0], 0.0, None, "positive"),
        ([1.0], np.nan, None, "positive"),
        (torch.tensor([1e9]), 0.1, None, "rounding"),
        ([1.0], 1.0, 1, "at least 4"),
    ],
)
def test_a_bad_start_is_named(kind, start, sigma, size, cause):
    with pytest.raises(ValueError, match=cause):
        kind(start, sigma, size)


@pytest.mark.parametrize("kind", ALL)
def test_every_optimiser_stops_and_says_why(kind):
    noise = Noise(0)

    def reason(objective):
        search = Restarts(kind, [1, 2, 3], 0.5, n_restarts=0)
        search.minimise(objective, 100_000)
        return search.stop_reason, search.best

    why, best = reason(lambda x: x.square().sum(1))
    assert why in ("converged", "flat")
    assert best.norm() < 0.05
    assert reason(lambda x: x.new_ones(len(x)))[0] == "flat"
    assert reason(lambda x: noise.normal(x.shape[:1]))[0] in ("stagnant", "converged")
    assert kind is Genetic or reason(lambda x: x[:, 0])[0] == "diverged"


def rastrigin(x):
    return (x**2 - 10 * (2 * np.pi * x).cos() + 10).sum(1)


def test_a_growing_population_finds_the_optimum_that_one_run_misses():
    for seed in range(3):
        one, many = (Restarts(FullCMA, [3] * 5, 2.0, seed=seed, n_restarts=n).minimise(rastrigin) for n in (0, 6))
        assert many.norm() < 1e-4 < 0.9 < one.norm()


def test_restarts_resume_from_a_snapshot_of_a_later_run():
    first, second = (Restarts(FullCMA, [3] * 4, 2.0, n_restarts=2) for _ in range(2))
    while first.n_runs < 2 or first.rules.generation < 5:
        first.generation_on(rastrigin)
    restore(second, snapshot(first))
    assert_close(second.minimise(rastrigin), first.minimise(rastrigin), rtol=0, atol=0)
