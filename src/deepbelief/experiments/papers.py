"""The papers' experiments, with their own settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import joblib
from sklearn.model_selection import ShuffleSplit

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
_QUICK_TEST_ROWS, _QUICK_TRIALS = 3000, 2
_LONGEST_CONTROL = 20  # the controls of the 50-50 rows would add a third to the study's time


class _Epochs(NamedTuple):
    pretrain: int
    finetune: int


def _evolutionary(title: str, data: Dataset, seeds: range, epochs: _Epochs) -> Study:
    sizes = 49, 30, 30, 120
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
        "ES, sparse": ES(fitness="sparse"),
    }
    network = partial(DBNClassifier, sizes[1:], finetune_epochs=epochs.finetune, **_CLASSIC)
    methods = {name: network(trainer=t, pretrain_epochs=epochs.pretrain) for name, t in trainers.items()}
    methods["no pre-training"] = network(trainer=_HINTON, pretrain_epochs=0)
    return Study(title, methods, data.shrunk(7), seeds)


def _pseudo_boost(title: str, data: Dataset, seeds: range, longest: _Epochs) -> Study:
    """A committee's first member is the paper's plain DBN, and its first members are the smaller committees."""
    trainer, methods = CD(init_std=0.1, momentum=0.2, initial_momentum=0.2), {}
    for epochs in [length for length in (6, 10, 20, 50) if length <= longest.finetune] or [longest.finetune]:
        for sizes in ((784, 256), (784, 784, 256)):
            shared: dict[str, Any] = {"trainer": trainer, "pretrain_epochs": epochs} | _CLASSIC
            name = f"{'-'.join(map(str, sizes))}, {epochs}-{epochs}"
            n_members = 8 if len(sizes) == 3 and epochs == 10 else pseudo_boost.MEMBERS  # Table 2 goes up to eight
            methods[pseudo_boost.COMMITTEE.format(name)] = BoostedDBNClassifier(
                sizes,
                finetune_epochs=epochs,
                n_estimators=n_members,
                sharing="warm",
                algorithm="paper",
                resample=True,
                **shared,
            )
            if epochs <= _LONGEST_CONTROL:
                control = DBNClassifier(sizes, finetune_epochs=pseudo_boost.MEMBERS * epochs, **shared)
                methods[pseudo_boost.CONTROL.format(name)] = control
    cheapest = next(iter(methods))
    # All of MNIST gets such a split by default. The quick form would get five folds, whose first epoch is too long.
    one_split = ShuffleSplit(1, test_size=1 / 30, random_state=0)
    methods[pseudo_boost.OURS] = BoostedDBNClassifier(methods[cheapest].hidden_layer_sizes, cv=one_split)
    return Study(title, methods, data, seeds, exhibits=pseudo_boost.exhibits, timed_by={pseudo_boost.OURS: cheapest})


def _hinton(title: str, data: Dataset, seeds: range, epochs: _Epochs) -> Study:
    model = DBNClassifier(
        (500, 500, 2000),
        trainer=_HINTON,
        pretrain_epochs=epochs.pretrain,
        head_epochs=min(5, epochs.finetune),
        finetune_epochs=epochs.finetune,
        **_CLASSIC,
    )
    return Study(title, {"784-500-500-2000-10": model}, data, seeds, n_threads=joblib.cpu_count())


@dataclass(frozen=True)
class _Paper:
    title: str
    recipe: Callable[[str, Dataset, range, _Epochs], Study]
    n_trials: int
    epochs: _Epochs
    quick_rows: int
    quick_epochs: _Epochs


# A quick form takes about two minutes of one core. An epoch of few rows is few steps of conjugate gradient, so the
# small evolutionary network needs more epochs of it than at full size.
_PAPERS = {
    "evolutionary": _Paper(
        "Evolutionary training of Deep Belief Networks", _evolutionary, 30, _Epochs(50, 20), 8000, _Epochs(10, 60)
    ),
    "pseudo-boost": _Paper(
        "Pseudo Boosted Deep Belief Network", _pseudo_boost, 1, _Epochs(50, 50), 5000, _Epochs(2, 2)
    ),
    "hinton": _Paper(
        "The classifier of Hinton and Salakhutdinov (2006)", _hinton, 1, _Epochs(50, 195), 10_000, _Epochs(5, 5)
    ),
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
    """`quick` keeps the networks and the methods, but takes fewer images and steps, and at most two trials."""
    chosen = _PAPERS[paper]
    title, epochs, usual_trials = chosen.title, chosen.epochs, chosen.n_trials
    if data.image_shape is None or data.y is None or data.test is None:
        raise ValueError("The papers' experiments need labelled images with a test split, such as MNIST's IDX files.")
    if quick:
        title, epochs, usual_trials = f"{title} (quick form)", chosen.quick_epochs, min(usual_trials, _QUICK_TRIALS)
        data = replace(data.rows(slice(chosen.quick_rows)), test=data.test.rows(slice(_QUICK_TEST_ROWS)))
    epochs = _Epochs(*(min(length, max_epochs or length) for length in epochs))
    study = chosen.recipe(title, data, range(n_trials or usual_trials), epochs)
    return study.run(folder, replace(workers, n_jobs=1) if study.n_threads > 1 else workers)
