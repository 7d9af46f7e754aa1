"""The main job's speed beside other libraries, and our strategies' evaluation counts beside published ones."""

import contextlib
import io
import logging
import time
from functools import partial

import cma
import numpy as np
import torch
from common import DEVICE, images, main, median_seconds, row, timed
from scipy.optimize import rosen
from scipy.special import expit
from scipy.stats import ortho_group
from sklearn.neural_network import BernoulliRBM

from deepbelief import RBM, BoostedDBNClassifier, Conv, DBNClassifier
from deepbelief.kernels.products import outer_sum, product
from deepbelief.kernels.threads import threads_for
from deepbelief.models.fitness import Fitness
from deepbelief.optimizers import DiagonalCMA, FullCMA, LimitedCMA
from deepbelief.optimizers.ask_tell import default_population
from deepbelief.trainers import CMAES, GA

MOST_EVALUATIONS = 1_000_000


def rbms_model(model):
    from rbms.bernoulli_bernoulli.classes import BBRBM

    weights, visible_bias, hidden_bias = (parameter.to(DEVICE, copy=True) for parameter in model.layers_[0].parameters)
    return BBRBM(weights, visible_bias, hidden_bias)


def rbms_epoch(X, n_hidden, batch_size):
    from rbms.training.pcd import fit_batch_pcd

    model, rows = rbms_model(RBM(n_hidden, n_iter=0).fit(X[:100])), torch.from_numpy(X).to(DEVICE)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer, weights = (
        torch.optim.SGD(model.parameters(), lr=0.01, maximize=True),
        torch.ones(batch_size, device=DEVICE),
    )
    for index in torch.randperm(len(X), device=DEVICE).split(batch_size):
        batch = rows[index]
        chains = model.init_chains(len(batch), weights=weights[: len(batch)], start_v=batch)
        optimizer.zero_grad(set_to_none=False)
        fit_batch_pcd((batch, weights[: len(batch)]), chains, model, gibbs_steps=1, beta=1.0, centered=False)
        optimizer.step()


def learnergy_epoch(X, layer, batch_size):
    from learnergy.models import bernoulli

    logging.disable(logging.INFO)
    rows = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.zeros(len(X)))
    with contextlib.redirect_stderr(io.StringIO()):
        if isinstance(layer, Conv):
            model = bernoulli.ConvRBM(X.shape[2:], (layer.size,) * 2, layer.n_filters, use_gpu=DEVICE != "cpu")
        else:
            model = bernoulli.RBM(X.shape[1], layer, use_gpu=DEVICE != "cpu")
        model.fit(rows, batch_size, epochs=1)


def products_alone(X, n_hidden, batch_size):
    """Those of an epoch of CD-1, on one batch that stays in the cache."""
    rows, weights = torch.from_numpy(X[: 2 * batch_size]).to(DEVICE), torch.rand(X.shape[1], n_hidden, device=DEVICE)
    hidden, batch = product(rows, weights), rows[:batch_size]
    with threads_for(batch_size * weights.numel()):
        for _ in range(0, len(X), batch_size):
            product(product(product(batch, weights), weights.T), weights)
            outer_sum(rows, hidden)


def cd():
    """Seconds for a whole one-epoch fit, set-up included, and for our epoch alone."""
    full, small = images("mnist").X, images("mnist").shrunk(7).X
    row("work", "ours", "BernoulliRBM", "rbms", "learnergy", "times the fastest", "our epoch", "its products")
    for X, n_hidden, batch_size in (
        (full, 500, 100),
        (small, 30, 100),
        (full, 256, 10),
        (full[:, 100:713].copy(), 331, 77),
    ):
        model = RBM(n_hidden, n_iter=1, batch_size=batch_size, device=DEVICE)
        works = {
            "ours": partial(model.fit, X),
            "sklearn": partial(BernoulliRBM(n_hidden, n_iter=1, batch_size=batch_size).fit, X),
            "rbms": partial(rbms_epoch, X, n_hidden, batch_size),
            "learnergy": partial(learnergy_epoch, X, n_hidden, batch_size),
            "products": partial(products_alone, X, n_hidden, batch_size),
        }
        ours, *others, products = median_seconds(works).values()
        row(
            f"{X.shape[1]} x {n_hidden}, batch {batch_size}",
            ours,
            *others,
            min(others) / ours,
            model.history_[0]["seconds"],
            products,
        )


def convolution():
    """Seconds for a one-epoch CD-1 fit on 20,000 images. Learnergy does not pad, so it has fewer hidden units."""
    X = images("mnist").X[:20_000].reshape(-1, 1, 28, 28)
    row("work", "ours", "learnergy", "times as fast")
    for layer in Conv(5, 7), Conv(32, 5):
        model = RBM(layer, n_iter=1, batch_size=128, device=DEVICE)
        works = {"ours": partial(model.fit, X), "learnergy": partial(learnergy_epoch, X, layer, 128)}
        ours, theirs = median_seconds(works).values()
        row(f"{layer.n_filters} filters of {layer.size} x {layer.size}, batch 128", ours, theirs, theirs / ours)


def batched_fitness(candidates, rows, n_hidden):
    n_visible = rows.shape[1]
    weights, visible_bias, hidden_bias = np.split(
        np.float32(candidates), np.cumsum([n_visible * n_hidden, n_visible]), 1
    )
    weights = weights.reshape(-1, n_visible, n_hidden)
    rebuilt = expit(expit(rows @ weights + hidden_bias[:, None]) @ weights.mT + visible_bias[:, None])
    return ((rebuilt - rows) ** 2).sum(2).mean(1)


def pycma_generation(X, n_hidden):
    """Seconds a generation, over one whole period between its decompositions."""
    size = X.shape[1] * n_hidden + X.shape[1] + n_hidden
    search = cma.CMAEvolutionStrategy(np.zeros(size), 0.5, {"verbose": -9, "seed": 1})
    period = int(search.sm.lazy_update_gap) + 1
    for generation in range(period + 2):
        if generation == 2:
            start = time.perf_counter()
        candidates = search.ask()
        search.tell(candidates, batched_fitness(candidates, X[100 * generation :][:100], n_hidden).tolist())
    return (time.perf_counter() - start) / period


def evosax_generation(X, n_hidden, population_size, length=2):
    """Seconds a generation, in a compiled scan. It decomposes the covariance every time, so a few are typical."""
    import jax
    from evosax.algorithms import CMA_ES

    def error(one, rows):
        hidden = jax.nn.sigmoid(rows @ one["weights"] + one["hidden"])
        return ((jax.nn.sigmoid(hidden @ one["weights"].T + one["visible"]) - rows) ** 2).sum(1).mean()

    def generation(state, step):
        keys, rows = jax.random.split(step[0]), step[1]
        candidates, state = search.ask(keys[0], state, search.default_params)
        errors = jax.vmap(error, (0, None))(candidates, rows)
        return search.tell(keys[1], candidates, errors, state, search.default_params)[0], None

    with jax.default_device(jax.devices("cpu" if DEVICE == "cpu" else "gpu")[0]):
        shapes = {"weights": (X.shape[1], n_hidden), "visible": X.shape[1], "hidden": n_hidden}
        start, key = {name: jax.numpy.zeros(shape) for name, shape in shapes.items()}, jax.random.key(0)
        search = CMA_ES(population_size, start)
        state = search.init(key, start, search.default_params)
        steps = jax.random.split(key, length), X[: 100 * length].reshape(length, 100, -1)
        run = jax.jit(partial(jax.lax.scan, generation))
        for _ in range(2):  # the first generation changes the state's types, so it is compiled twice
            state, _ = jax.block_until_ready(run(state, steps))
        return timed(lambda: jax.block_until_ready(run(state, steps)))[1] / length


def generations():
    """Milliseconds a generation, fitness included."""
    small = images("mnist").shrunk(7).X
    row("work", "ours", "reference", "ratio")
    for X, n_hidden in (small, 30), (small[:, 10:40].copy(), 120):
        model = RBM(n_hidden, trainer=CMAES(covariance="full"), n_iter=1, device=DEVICE)
        pairs = [(timed(partial(model.fit, X))[1] / 600, pycma_generation(X, n_hidden)) for _ in range(3)]
        ours, theirs = np.median(pairs, axis=0) * 1000
        size = len(model.layers_[0].flatten())
        row(f"CMA-ES, D = {size}, against pycma", ours, theirs, theirs / ours)
        theirs = 1000 * evosax_generation(X, n_hidden, default_population(size))
        row("the same against evosax", ours, theirs, theirs / ours)
    model = RBM(30, trainer=GA(population_size=390), n_iter=1)
    population, rows = model.fit(small[:100]).layers_[0].unflatten(torch.randn(390, 1549) / 3), torch.from_numpy(small)
    works = {
        "ga": partial(model.fit, small),
        "fitness": lambda: [Fitness().score(population, b, b) for b in rows.split(100)],
    }
    ours, fitness = (seconds / 0.6 for seconds in median_seconds(works).values())
    row("GA, 390 individuals, against its fitness call", ours, fitness, ours / fitness)


def committee():
    """Seconds to predict MNIST's 10,000 test images."""
    data, settings = images("mnist"), {"pretrain_epochs": 0, "finetune_epochs": 1, "weight_decay": 0.0}
    models = DBNClassifier((784, 256), **settings), BoostedDBNClassifier((784, 256), sharing="frozen", **settings)
    one, six = median_seconds(
        {m: partial(m.fit(data.X[:500], data.y[:500]).predict, data.test.X) for m in models}, 9
    ).values()
    row("one DBN", one, "frozen committee of six", six, "ratio", six / one)


def _evaluations(generation, function):
    count = 0
    while count < MOST_EVALUATIONS:
        values = generation(function)
        count += len(values)
        if min(values) < 1e-8:
            return count
    return np.inf


def _our_evaluations(kind, function, n, seed):
    search = kind(torch.ones(n, dtype=torch.float64), 0.5, seed=seed)

    def generation(f):
        search.tell(values := f(search.ask().numpy()))
        return values

    return _evaluations(generation, function)


def _peer_evaluations(kind, function, n, seed):
    if kind is LimitedCMA:
        from pypop7.optimizers.es.lmmaes import LMMAES

        box = {"lower_boundary": np.full(n, -5.0), "upper_boundary": np.full(n, 5.0)}
        problem = {"fitness_function": lambda x: function(x[None])[0], "ndim_problem": n} | box
        options = {"mean": np.ones(n), "sigma": 0.5, "seed_rng": seed, "verbose": False, "is_restart": False}
        limits = {"fitness_threshold": 1e-8, "max_function_evaluations": MOST_EVALUATIONS}
        return LMMAES(problem, options | limits).optimize()["n_function_evaluations"]
    search = cma.CMAEvolutionStrategy(
        np.ones(n), 0.5, {"seed": seed, "verbose": -9, "CMA_diagonal": kind is DiagonalCMA}
    )

    def generation(f):
        candidates = search.ask()
        search.tell(candidates, values := f(np.array(candidates)).tolist())
        return values

    return _evaluations(generation, function)


def evaluations():
    """Evaluations to reach 1e-8, the median of five seeds; the peers are pycma and, for LM-MA-ES, PyPop7."""
    row("strategy", "function", "dimensions", "ours", "peer", "ratio")
    cases = [(FullCMA, name, n) for name in ("sphere", "rotated ellipsoid", "rosenbrock") for n in (10, 20, 40)]
    cases += [(DiagonalCMA, "sphere", 40), (DiagonalCMA, "ellipsoid", 40)]
    cases += [(LimitedCMA, "sphere", 128), (LimitedCMA, "cigar", 128)]
    for kind, name, n in cases:
        rotation, scales = ortho_group.rvs(n, random_state=0), np.logspace(0, 6, n)
        function = {
            "sphere": lambda x: (x**2).sum(1),
            "ellipsoid": lambda x, s=scales: x**2 @ s,
            "rotated ellipsoid": lambda x, r=rotation, s=scales: (x @ r) ** 2 @ s,
            "rosenbrock": lambda x: rosen(x.T - 1),
            "cigar": lambda x: x[:, 0] ** 2 + 1e6 * (x[:, 1:] ** 2).sum(1),
        }[name]
        ours, peer = (
            np.median([run(kind, function, n, s) for s in range(1, 6)]) for run in (_our_evaluations, _peer_evaluations)
        )
        row(kind.__name__, name, n, f"{ours:.0f}", f"{peer:.0f}", ours / peer)


def sampling():
    """Seconds for 1,000 Gibbs steps, and for AIS over 500 temperatures, of 100 chains at 784 x 500."""
    from rbms.partition_function.ais import compute_partition_function_ais

    model = RBM(500, n_iter=1, device=DEVICE).fit(images("mnist").X)
    peer = rbms_model(model)
    for name, ours, theirs in [
        ("Gibbs", partial(model.sample, 100, 1000), lambda: peer.sample_state(peer.init_chains(100), 1000)),
        ("AIS", partial(model.log_partition, n_steps=500), partial(compute_partition_function_ais, 100, 500, peer)),
    ]:
        ours, theirs = median_seconds({"ours": ours, "rbms": theirs}).values()
        row(name, ours, theirs, theirs / ours)


if __name__ == "__main__":
    main(cd, convolution, generations, committee, evaluations, sampling)
