from types import SimpleNamespace

import cma
import numpy as np
import pytest
import torch
from conftest import all_states, joint_table, tiny_layer
from torch.testing import assert_close

from deepbelief import DBN, RBM, DBNClassifier, DivergenceError
from deepbelief.engine.loop import Clock, Run
from deepbelief.kernels.noise import Noise
from deepbelief.models.layer import Layer
from deepbelief.models.units import UNITS
from deepbelief.trainers import CD, CMAES, ES, GA, PCD, TRAINERS, Evolution, Fitness, Gradient
from deepbelief.trainers.base import Task


def learner_for(trainer, layer, rows):
    return trainer.start(Task(layer, rows, len(rows), Run(0)))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("k", [1, 3])
def test_cd_statistics_match_enumeration(k):
    layer, row = tiny_layer(), np.array([1.0, 0, 1, 1])
    weights, visible_bias, hidden_bias = (parameter.double().numpy() for parameter in layer.parameters)
    joint = joint_table(layer)
    up, down = joint / joint.sum(1, keepdims=True), (joint / joint.sum(0)).T
    chance = up[0b1011] @ np.linalg.matrix_power(down @ up, k - 1)  # of each last sampled hidden state
    model = sigmoid(all_states(3) @ weights.T + visible_bias)
    model_hidden, data_hidden = sigmoid(model @ weights + hidden_bias), up[0b1011] @ all_states(3)
    expected = [
        (chance * model.T) @ model_hidden - np.outer(row, data_hidden),
        chance @ model - row,
        chance @ model_hidden - data_hidden,
    ]
    rows = torch.tensor(row, dtype=torch.float32).repeat(100_000, 1)
    for ours, exact in zip(learner_for(CD(k=k), layer, rows).gradients(rows), expected, strict=True):
        np.testing.assert_allclose(ours, exact, atol=0.004)


@pytest.mark.parametrize("n_rows", [7, 1])
def test_pcd_follows_the_likelihood_gradient_on_a_batch_of_any_length(n_rows):
    layer, rows = tiny_layer(), Noise(0).uniform((n_rows, 4)).round()
    learner = learner_for(PCD(k=30, n_chains=60_000, centered=False), layer, rows)
    joint = joint_table(layer)
    expected = all_states(4).T @ (joint / joint.sum()) @ all_states(3) - (rows.T @ layer.up(rows)).numpy() / n_rows
    np.testing.assert_allclose(learner.gradients(rows)[0], expected, atol=0.008)


def test_a_short_batch_moves_the_weights_by_its_share():
    def change(n_rows):
        layer, rows = tiny_layer(), torch.ones(100_000, 4)
        learner_for(CD(weight_decay=0), layer, rows).step([rows[:n_rows]], Clock(0, 0.0, n_rows / 100_000))
        return layer.flatten() - tiny_layer().flatten()

    assert_close(change(25_000) * 4, change(100_000), atol=1e-3, rtol=0)


def test_momentum_follows_its_schedule():
    for epoch, momentum in (4, 0.5), (5, 0.9):
        layer, rows = tiny_layer(), torch.ones(100, 4)
        learner = learner_for(CD(weight_decay=0.01), layer, rows)
        learner.gradients = lambda _, layer=layer: [torch.zeros_like(p) for p in layer.parameters]
        learner.optimizers[0].velocities[0].fill_(1)
        expected = layer.weights - 0.1 * (momentum + 0.01 * layer.weights)
        learner.step([rows], Clock(epoch, 0.5))
        assert_close(layer.weights, expected)


def autograd_gradients(layer, rows):
    leaves = [parameter.clone().requires_grad_() for parameter in layer.parameters]
    activation = {"bernoulli": torch.sigmoid, "relu": torch.relu}
    hidden = activation.get(layer.hidden_units.name, torch.clone)(rows @ leaves[0] + leaves[2])
    rebuilt = activation.get(layer.visible_units.name, torch.clone)(hidden @ leaves[0].T + leaves[1])
    return list(torch.autograd.grad((rebuilt - rows).square().sum(1).mean(), leaves))


def uncentred_gradients(trainer, layer, rows):
    learner = learner_for(trainer, layer, rows)
    learner.visible_centre.zero_()
    weights, visible_bias, hidden_bias = learner.gradients(rows)
    return [weights + torch.outer(visible_bias, learner.hidden_centre), visible_bias, hidden_bias]


@pytest.mark.parametrize("hidden_units", ["bernoulli", "relu", "linear"])
@pytest.mark.parametrize("visible_units", ["bernoulli", "gaussian"])
def test_gradient_matches_autograd(visible_units, hidden_units):
    layer, rows = tiny_layer(visible_units=visible_units, hidden_units=hidden_units), Noise(0).uniform((20, 4))
    assert_close(uncentred_gradients(Gradient(), layer, rows), autograd_gradients(layer, rows), atol=1e-4, rtol=1e-4)


def test_es_with_one_loss_a_row_estimates_the_gradient():
    layer, rows = tiny_layer(), Noise(0).uniform((20, 4)).repeat(5000, 1)
    trainer = ES(sigma=0.02, fitness=lambda visible, hidden, rebuilt: (rebuilt - visible).square().sum(-1))
    assert_close(uncentred_gradients(trainer, layer, rows), autograd_gradients(layer, rows), atol=0.01, rtol=0)


@pytest.mark.parametrize("directions", ["random", "guided"])
def test_es_takes_no_derivative(digits, monkeypatch, directions):
    for units in UNITS.values():
        monkeypatch.setattr(type(units), "backward_", None)
    with torch.inference_mode():
        model = RBM(40, trainer=ES(directions=directions), random_state=0).fit(digits[0])
    by_cd = RBM(40, random_state=0).fit(digits[0])
    assert model.reconstruction_error(digits[0]).mean() < 0.6 * by_cd.reconstruction_error(digits[0]).mean()


@pytest.mark.parametrize("hidden_units", ["bernoulli", "relu", "linear"])
@pytest.mark.parametrize("visible_units", ["bernoulli", "gaussian"])
@pytest.mark.parametrize("trainer", [*TRAINERS, CMAES(covariance="diagonal"), CMAES(covariance="limited")], ids=str)
def test_every_trainer_learns_with_every_unit_type(digits, trainer, visible_units, hidden_units):
    X = digits[0][:600, 18:38]

    def fit(n_iter):
        units = {"visible_units": visible_units, "hidden_units": hidden_units}
        return RBM(8, trainer=trainer, n_iter=n_iter, batch_size=20, random_state=0, **units).fit(X)

    model = fit(10)
    assert [record["epoch"] for record in model.history_] == list(range(1, 11))
    assert model.reconstruction_error(X).mean() < 0.85 * fit(0).reconstruction_error(X).mean()


@pytest.mark.parametrize("trainer", TRAINERS)
def test_the_seed_decides_the_model_and_no_global_state_moves(digits, trainer):
    X = digits[0][:200].copy()
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), np.random.get_state()[2]
    first, again, other = (RBM(4, trainer=trainer, n_iter=2, random_state=s).fit(X) for s in (0, 0, 1))
    np.testing.assert_array_equal(first.components_, again.components_)
    assert not np.array_equal(first.components_, other.components_)
    np.testing.assert_equal(before[1:], np.random.get_state()[1:3])
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(X, digits[0][:200])


def test_a_covariance_too_large_is_refused_before_any_layer_trains(digits):
    model = DBN((8, 50_000), trainer=CMAES(covariance="full"), pretrain_epochs=10**6)
    with pytest.raises(ValueError, match=r"450,008 parameters.*GB.*diagonal"):
        model.fit(digits[0])
    assert RBM(300, trainer="cmaes", n_iter=1).fit(digits[0][:50]).components_.shape == (300, 64)


def test_budgets(digits):
    model = RBM(4, trainer=CMAES(population_size=10, max_evaluations=250, batch_size=300), n_iter=None).fit(digits[0])
    assert (model.history_[-1]["evaluations"], model.history_[-1]["epoch"]) == (250, 5)
    model = DBN((4,), trainer=ES(max_seconds=0.2)).fit(digits[0][:100])
    assert model.history_[-1]["seconds"] >= 0.2
    assert all(record["seconds"] < 0.2 for record in model.history_[:-1])
    with pytest.raises(ValueError, match="max_evaluations or max_seconds"):
        RBM(n_iter=None).fit(digits[0])


@pytest.mark.parametrize("kind", [ES, CMAES, GA])
def test_a_fitness_with_no_gradient(digits, kind):
    X = digits[0][:, 18:38]

    def wrong_pixels(visible, hidden, reconstruction):
        return (reconstruction > 0.5) != (visible > 0.5)

    def count(n_iter):
        model = RBM(8, trainer=kind(fitness=wrong_pixels), n_iter=n_iter, random_state=0).fit(X)
        return wrong_pixels(X, None, model.reconstruct(X)).mean()

    assert count(8) < 0.7 * count(0)


def test_a_bad_fitness_is_named(digits):
    with pytest.raises(ValueError, match="fitness function must return"):
        RBM(4, trainer=ES(fitness=lambda *_: 1.0)).fit(digits[0])
    with pytest.raises(ValueError, match="fitness function returned NaN"):
        RBM(4, trainer=GA(fitness=lambda v, h, r: r * np.nan)).fit(digits[0])
    with pytest.raises(ValueError, match="squared error only"):
        RBM(4, trainer=Gradient(fitness=lambda v, h, r: r)).fit(digits[0])


def test_evolution_wins_on_hard_codes(digits):
    def error(trainer):
        model = RBM(12, trainer=trainer, n_iter=20, random_state=0).fit(digits[0])
        return ((model.inverse_transform(model.transform(digits[0]) > 0.5) - digits[0]) ** 2).sum(1).mean()

    assert error(ES(fitness="binary")) < min(error("cd"), error("gradient"))


@pytest.mark.parametrize(("first", "second"), [("cd", "es"), ("cd", "cmaes"), ("cd", "ga"), ("es", "cd")])
def test_warm_starts(digits, first, second):
    model = RBM(12, trainer=first, warm_start=True, random_state=0).fit(digits[0])
    weights = model.components_.copy()
    model.set_params(trainer=second, n_iter=1).fit(digits[0])
    assert len(model.history_) == 11
    assert 0.8 < np.corrcoef(weights.ravel(), model.components_.ravel())[0, 1] < 1


def test_pycma_as_a_trainer(digits):
    trainer = Evolution(
        lambda start, sigma, seed: cma.CMAEvolutionStrategy(start, sigma, {"seed": seed, "verbose": -9})
    )
    errors = [
        r["reconstruction_error"]
        for r in RBM(4, trainer=trainer, n_iter=4, random_state=0).fit(digits[0][:, 18:30]).history_
    ]
    assert errors[-1] < 0.8 * errors[0]


def test_sparsity_target(digits):
    model = RBM(30, trainer=PCD(sparsity_target=0.1, sparsity_cost=2), n_iter=20, random_state=0).fit(digits[0])
    assert model.transform(digits[0]).mean() == pytest.approx(0.1, abs=0.03)


def test_divergence_is_named_and_the_fitted_model_is_kept(digits):
    model = RBM(8, visible_units="gaussian", hidden_units="linear", random_state=0).fit(digits[0])
    codes = model.transform(digits[0])
    with pytest.raises(DivergenceError, match="layer 1, epoch 1.*learning rate"):
        model.set_params(trainer=CD(solver="momentum", learning_rate=10)).fit(digits[0] * 3)
    np.testing.assert_array_equal(model.transform(digits[0]), codes)


class AsksForOne:
    """A random search in the style of the cmaes package."""

    population_size = 6

    def __init__(self, start, sigma, seed):
        self.mean, self.sigma, self.rng = start, sigma, np.random.default_rng(seed)

    def ask(self):
        return self.rng.normal(self.mean, self.sigma)

    def tell(self, solutions):
        assert len(solutions) == self.population_size
        self.mean = min(solutions, key=lambda pair: pair[1])[0]


class IsToldOfEach(AsksForOne):
    """The same in nevergrad's style."""

    told = ()

    def ask(self):
        return SimpleNamespace(value=super().ask())

    def tell(self, candidate, loss, constraint_violation=None):
        self.told += ((candidate.value, loss),)
        if len(self.told) == self.population_size:
            super().tell(self.told)
            self.told = ()


def test_optimisers_that_give_one_candidate_at_a_time(digits):
    X = digits[0][:, 18:30]
    pairs, singly = (RBM(4, trainer=Evolution(kind), random_state=0).fit(X) for kind in (AsksForOne, IsToldOfEach))
    np.testing.assert_array_equal(pairs.components_, singly.components_)
    assert pairs.history_[-1]["evaluations"] == singly.history_[-1]["evaluations"]
    assert pairs.reconstruction_error(X).mean() < 0.8 * RBM(4, n_iter=0).fit(X).reconstruction_error(X).mean()


def test_a_population_that_has_converged_restarts_and_then_ends_the_layer():
    X = np.eye(2)[[0, 1] * 5]
    trainer = CMAES(n_restarts=1, fitness=lambda v, h, r: (r - v).abs().round())
    history = RBM(1, trainer=trainer, n_iter=500, random_state=0).fit(X).history_
    sizes = np.diff([0, *(record["evaluations"] for record in history)])
    assert len(history) < 500
    assert sizes[-1] == 2 * sizes[0]


@pytest.mark.parametrize("kind", [ES, CMAES, GA])
def test_the_sparse_objective_turns_units_off_and_still_reconstructs(kind, digits):
    X = digits[0][:, 24:40]
    dense, sparse = (
        RBM(10, trainer=kind(fitness=Fitness(sampled_codes=True, activity_cost=cost)), n_iter=15, random_state=0).fit(X)
        for cost in (0.0, 0.5)
    )
    assert sparse.transform(X).mean() < 0.6 * dense.transform(X).mean()
    assert sparse.reconstruction_error(X).mean() < 0.7 * X.var(0).sum()


@pytest.mark.parametrize("kind", [ES, CMAES])
def test_the_sparse_objective_keeps_a_stack_alive_on_few_inputs(kind, digits):
    X = digits[0][:, 24:40]
    weakened, full = (
        DBN((12, 12), trainer=kind(fitness=fitness), pretrain_epochs=10, random_state=0).fit(X).reconstruction_error(X)
        for fitness in ("sparse", Fitness(sampled_codes=True, activity_cost=2.0))
    )
    assert weakened.mean() < 0.5 * X.var(0).sum() < 0.6 * full.mean()


def test_the_sparse_objective_keeps_its_strength_on_rich_inputs():
    rows = (torch.rand(200, 200, generator=torch.Generator().manual_seed(0)) < 0.5).float()
    layer, full = (
        Layer(torch.zeros(200, 2), torch.zeros(200), torch.zeros(2)),
        Fitness(sampled_codes=True, activity_cost=2),
    )
    assert full.weakened_for(layer, rows) == full
    assert full.weakened_for(layer, rows[:, :65]).activity_cost == pytest.approx(
        2 * (65 * np.log(2) / 90) ** 2, rel=0.02
    )


def test_a_supervised_model_takes_es_by_name_with_the_sparse_objective(digits):
    def outputs(trainer):
        model = DBNClassifier((8,), trainer=trainer, cv=None, pretrain_epochs=1, finetune_epochs=1, random_state=0)
        return model.fit(*digits).predict_proba(digits[0][:5])

    assert np.array_equal(outputs("es"), outputs(ES(fitness="sparse")))
    assert not np.array_equal(outputs("es"), outputs(ES()))


@pytest.mark.parametrize("units", ["bernoulli", "gaussian"])
def test_cd_learns_as_well_from_rounded_products(digits, monkeypatch, units):
    def error():
        model = RBM(32, n_iter=10, batch_size=50, trainer="cd", visible_units=units, random_state=0).fit(
            digits[0][:1000]
        )
        assert model.layers_[0].weights.dtype is torch.float32
        return model.reconstruction_error(digits[0][1000:]).mean()

    exact = error()
    monkeypatch.setattr("deepbelief.trainers.contrastive.working_dtype", lambda *_: torch.bfloat16)
    rounded = error()
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.03)
