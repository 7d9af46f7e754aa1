import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from deepbelief import (
    DBM,
    DBN,
    RBM,
    BoostedDBNClassifier,
    BoostedDBNRegressor,
    DBNAutoencoder,
    DBNClassifier,
    DBNRegressor,
)

SMALL = {
    "hidden_layer_sizes": (24,),
    "pretrain_epochs": 1,
    "finetune_epochs": 25,
    "weight_decay": 0.1,
    "preset": "fast",
}
ESTIMATORS = [
    RBM(8, n_iter=2, unroll_steps=0),
    DBN((8, 4), pretrain_epochs=2, trainer="cd"),
    DBM((8, 4), pretrain_epochs=1, joint_epochs=1),
    DBNAutoencoder((8, 2), pretrain_epochs=1, finetune_epochs=2),
    DBNClassifier(**SMALL),
    DBNRegressor(**SMALL),
    BoostedDBNClassifier(n_estimators=2, **SMALL),
    BoostedDBNRegressor(n_estimators=2, **SMALL),
]
# scikit-learn's SGDClassifier and forests fail the same two: repeating a row changes the random batches.
STOCHASTIC = {f"check_sample_weight_equivalence_on_{kind}_data": "stochastic" for kind in ("dense", "sparse")}
SCORED = ("_train", "_classes", "_one_label", "class_weight_classifiers")  # the other checks need no good fit


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=lambda _: STOCHASTIC)
def test_scikit_learn_checks(estimator, check):
    if "finetune_epochs" in estimator.get_params() and not check.func.__name__.endswith(SCORED):
        estimator = clone(estimator).set_params(finetune_epochs=2)
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_feature_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_stands_in_for_bernoulli_rbm(digits):
    X = digits[0].astype(float)
    arguments = BernoulliRBM(20, learning_rate=0.05, random_state=0).get_params()
    theirs, ours = BernoulliRBM(**arguments).fit(X), RBM(**arguments).fit(X)
    for name in "components_", "intercept_hidden_", "intercept_visible_", "h_samples_":
        assert getattr(ours, name).shape == getattr(theirs, name).shape
    assert (ours.gibbs(X).dtype, ours.gibbs(X).shape) == (theirs.gibbs(X).dtype, X.shape)
    assert not np.array_equal(ours.gibbs(X), ours.gibbs(X))
    np.testing.assert_allclose(ours.transform(X), expit(X @ ours.components_.T + ours.intercept_hidden_), atol=1e-5)
    for name in "components_", "intercept_hidden_", "intercept_visible_":
        setattr(ours, name, getattr(theirs, name))
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-5)
    assert ours.score_samples(X.round()).mean() == pytest.approx(theirs.score_samples(X.round()).mean(), rel=0.15)


def test_grid_search_reaches_the_trainer_in_parallel(digits):
    pipeline = make_pipeline(RBM(30, random_state=0), LogisticRegression(max_iter=500))
    search = GridSearchCV(pipeline, {"rbm__trainer__k": [1, 2]}, cv=2, n_jobs=2).fit(*digits)
    assert search.best_score_ > 0.8
    assert len(set(search.cv_results_["mean_test_score"])) == 2


def test_pandas_output_and_pickling_in_mid_stream(people):
    table = people[0].set_axis(np.arange(400) + 7)
    model = DBN((6, 2), random_state=0).set_output(transform="pandas").partial_fit(table).partial_fit(table)
    twin = pickle.loads(pickle.dumps(model))
    codes = model.partial_fit(table).transform(table)
    assert (list(codes.columns), codes.index[0]) == (["dbn0", "dbn1"], 7)
    pd.testing.assert_frame_equal(twin.partial_fit(table).transform(table), codes)


def test_the_rest_of_bernoulli_rbms_interface(digits):
    X = digits[0][:100]
    ours, theirs = (kind(5, n_iter=1, random_state=0).fit(X) for kind in (RBM, BernoulliRBM))
    assert (ours.gibbs(X[0]).shape, ours.gibbs(X[0]).dtype) == (theirs.gibbs(X[0]).shape, bool)
    np.testing.assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    draws = []
    for _ in range(2):
        ours.random_state_ = np.random.RandomState(3)
        draws.append(ours.gibbs(X))
    np.testing.assert_array_equal(*draws)
    assert isinstance(RBM(5).partial_fit(X).random_state_, np.random.RandomState)
    assert not hasattr(RBM(), "random_state_")


def test_without_a_seed_numpys_own_decides(digits):
    fits = []
    for seed in 1, None, 1:
        if seed:
            np.random.seed(seed)
        fits.append(RBM(3, n_iter=1).fit(digits[0][:50]).components_)
    np.testing.assert_array_equal(fits[0], fits[2])
    assert not np.array_equal(fits[0], fits[1])
