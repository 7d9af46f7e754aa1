"""The papers' experiments, with their own settings."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import joblib

from deepbelief.data.dataset import Dataset
from deepbelief.estimators.boosted import BoostedDBNClassifier
from deepbelief.estimators.classifier import DBNClassifier
from deepbelief.experiments import pseudo_boost
from deepbelief.experiments.results import Results
from deepbelief.experiments.study import Study
from deepbelief.experiments.workers import Workers
from deepbelief.files import PathLike
from deepbelief.optimizers.ask_tell import default_population
from deepbelief.trainers import CD, CMAES, ES, GA

# Binary units on pixels in [0, 1], and conjugate gradient with no regulariser.
_CLASSIC: dict[str, Any] = {"solver": "cg", "visible_units": "bernoulli"}
_HINTON = CD(init_std=0.1)
_QUICK_ROWS, _QUICK_EPOCHS = 3000, 2


def _evolutionary(data: Dataset, longest: int) -> tuple[dict[str, Any], Dataset]:
    sizes = (49, 30, 30, 120)
    populations = [default_population(v * h + v + h) for v, h in pairwise(sizes)]
    genetic = [
        GA(init_std=0.0, sigma=sigma, population_size=multiple * population)
        for sigma, multiple, population in zip((0.5, 0.1, 0.1), (15, 3, 3), populations, strict=True)
    ]
    trainers: dict[str, Any] = {
        "CD": _HINTON,
        "CMA-ES": CMAES(covariance="full", init_std=0.5, sigma=0.5),
        "GA": genetic,
        "ES": ES(),
    }
    network = partial(DBNClassifier, sizes[1:], finetune_epochs=min(20, longest), **_CLASSIC)
    methods = {name: network(trainer=t, pretrain_epochs=min(50, longest)) for name, t in trainers.items()}
    return methods | {"no pre-training": network(trainer=_HINTON, pretrain_epochs=0)}, data.shrunk(7)


def _pseudo_boost(data: Dataset, longest: int) -> tuple[dict[str, Any], Dataset]:
    """A committee's first member is the paper's plain DBN, and its first members are the smaller committees."""
    trainer, methods = CD(init_std=0.1, momentum=0.2, initial_momentum=0.2), {}
    for epochs in [length for length in (6, 10, 20, 50) if length <= longest] or [longest]:
        for sizes in ((784, 256), (784, 784, 256)):
            shared: dict[str, Any] = {"trainer": trainer, "pretrain_epochs": epochs} | _CLASSIC
            name = f"{'-'.join(map(str, sizes))}, {epochs}-{epochs}"
            n_members = 8 if len(sizes) == 3 and epochs == 10 else pseudo_boost.MEMBERS  # Table 2 goes up to eight
            methods[f"PB-DBN {name}"] = BoostedDBNClassifier(
                sizes,
                finetune_epochs=epochs,
                n_estimators=n_members,
                sharing="warm",
                algorithm="paper",
                resample=True,
                **shared,
            )
            control = DBNClassifier(sizes, finetune_epochs=pseudo_boost.MEMBERS * epochs, **shared)
            methods[f"DBN {name}, as long as six"] = control
    return methods, data


def _hinton(data: Dataset, longest: int) -> tuple[dict[str, Any], Dataset]:
    epochs: dict[str, Any] = {
        "pretrain_epochs": min(50, longest),
        "head_epochs": min(5, longest),
        "finetune_epochs": min(195, longest),
    }
    return {"784-500-500-2000-10": DBNClassifier((500, 500, 2000), trainer=_HINTON, **epochs, **_CLASSIC)}, data


_PAPERS = {
    "evolutionary": ("Evolutionary training of Deep Belief Networks", _evolutionary, 30),
    "pseudo-boost": ("Pseudo Boosted Deep Belief Network", _pseudo_boost, 1),
    "hinton": ("The classifier of Hinton and Salakhutdinov (2006)", _hinton, 1),
}


def reproduce(
    paper: str,
    data: Dataset,
    folder: PathLike,
    workers: Workers,
    quick: bool = False,
    n_trials: int | None = None,
    max_epochs: int | None = None,
) -> Results:
    """`quick` keeps the networks and the methods, but takes 3,000 images, two epochs and at most two trials."""
    title, recipe, papers_trials = _PAPERS[paper]
    if data.image_shape is None or data.y is None or data.test is None:
        raise ValueError("The papers' experiments need labelled images with a test split, such as MNIST's IDX files.")
    if quick:
        data = replace(data.rows(slice(_QUICK_ROWS)), test=data.test.rows(slice(_QUICK_ROWS)))
    methods, data = recipe(data, max_epochs or (_QUICK_EPOCHS if quick else int(1e9)))
    seeds = range(n_trials or (min(papers_trials, 2) if quick else papers_trials))
    n_threads = joblib.cpu_count() if len(methods) == 1 else 1
    workers = replace(workers, n_jobs=1) if n_threads > 1 else workers
    exhibits = pseudo_boost.exhibits if recipe is _pseudo_boost else None
    study = Study(title + " (quick form)" * quick, methods, data, seeds, n_threads, exhibits=exhibits)
    return study.run(folder, workers)
