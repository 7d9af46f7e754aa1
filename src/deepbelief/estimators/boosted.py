"""The pseudo-boosted DBN."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils._param_validation import StrOptions
from torch import Tensor

from deepbelief.docstrings import documented
from deepbelief.engine.loop import Run
from deepbelief.estimators.base import Monitor
from deepbelief.estimators.classifier import Classifier
from deepbelief.estimators.regressor import Regressor
from deepbelief.estimators.supervised import Supervised
from deepbelief.finetuning.boosting import Boosting, Stage
from deepbelief.finetuning.committee import Committee
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Predictor
from deepbelief.trainers.base import COUNT


@dataclass(eq=False, repr=False, kw_only=True)
class Boosted(Supervised):
    """The first stage is the committee of the plain estimator. Each later one adds a network for each fold."""

    n_estimators: int = 6

    @property
    def estimator_weights_(self) -> np.ndarray:
        return np.add.reduceat(np.asarray(self.predictor_.votes), self._stage_starts)

    @property
    def estimators_(self) -> list[Network]:
        """The first network of each stage, from scaled inputs to outputs."""
        networks = self.predictor_.networks
        return [networks[start] for start in self._stage_starts]

    @property
    def _stage_starts(self) -> list[int]:
        return [0, *self.stage_ends_[:-1]]

    def _watcher(self, monitor: Monitor | None) -> None:
        return None

    def _note_stages(self, stages: list[Stage], committee: Committee, run: Run, monitor: Monitor | None) -> None:
        self.predictor_ = committee.predictor()
        self.stage_ends_ = [stage.n_candidates * committee.n_folds for stage in stages]
        self.estimator_errors_ = np.array([stage.error for stage in stages])
        if run.history:
            run.history[-1] |= {"weighted_error": stages[-1].error} | (monitor("member", self) if monitor else {})

    def _staged(self, X: Any) -> Iterator[np.ndarray]:
        def result(n_members: int, predictor: Predictor, inputs: Tensor) -> Tensor:
            return predictor.output.result(predictor.vote(inputs, n_members=n_members))

        for end in self.stage_ends_:
            yield self._predict(X, partial(result, end))


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class BoostedDBNClassifier(Classifier, Boosted):
    """A committee of DBNs that share their pre-training, with later members fine-tuned on reweighted rows.

    `monitor` is called with the stage "member" after each stage.

    Parameters
    ----------
    n_estimators : int
        The stages.
    sharing : {"frozen", "warm", "none"}
        "frozen": the first member's lower layers serve all, and the top hidden layer and the head are boosted (the
        head alone if there is one hidden layer). "warm": each stage starts from the last and tunes every layer.
        "none": each stage is pre-trained anew.
    algorithm : {"margin", "paper", "uniform"}
        "margin" stresses the rows that the committee is unsure of out of fold. "paper" is Eqs. 4 to 6 of Duan and
        Srihari. "uniform" is the control: "margin" without the reweighting. "paper" and `sharing="frozen"` train
        one network a stage, with no folds.
    resample : bool
        Draw each later stage's rows by their weights, so that its steps go to the hard rows. False weights the loss.
    voting : {"soft", "hard"}
        Average the members' probabilities, or their decisions as in Eq. 7.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : ndarray of shape (n_estimators,)
        Each stage's vote (alpha) and weighted error (epsilon), which is out of fold where there are folds.
    sample_weights_ : ndarray of shape (n_estimators, n_rows)
        The weights that each stage was trained with; each row of them sums to 1.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = BoostedDBNClassifier(n_estimators=3, preset="fast", random_state=0).fit(X, y)
    >>> len(list(model.staged_predict(X)))
    3
    """

    sharing: str = "warm"
    algorithm: str = "margin"
    resample: bool = True
    voting: str = "soft"

    _parameter_constraints = Classifier._parameter_constraints | {
        "n_estimators": [COUNT],
        "sharing": [StrOptions({"frozen", "warm", "none"})],
        "algorithm": [StrOptions({"margin", "paper", "uniform"})],
        "resample": ["boolean"],
        "voting": [StrOptions({"soft", "hard"})],
    }

    def _one_network_settings(self) -> dict[str, bool]:
        own = {"algorithm='paper'": self.algorithm == "paper", "sharing='frozen'": self.sharing == "frozen"}
        return super()._one_network_settings() | own

    def _boosting(self) -> Boosting:
        if self.algorithm == "paper" and self._is_multilabel:
            raise ValueError("algorithm='paper' needs one class for each row, not a multilabel y.")
        return Boosting(self.n_estimators, self.sharing, self.algorithm, self.resample)

    def _note_stages(self, stages: list[Stage], committee: Committee, run: Run, monitor: Monitor | None) -> None:
        self.sample_weights_ = np.array([stage.row_weights for stage in stages])
        super()._note_stages(stages, committee, run, monitor)

    def as_predictor(self) -> Predictor:
        is_hard = self.voting == "hard" and not self._is_multilabel
        return replace(self.predictor_, output=Classes(is_hard=True)) if is_hard else self.predictor_

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` of the first stage, of the first two, and so on."""
        return self._staged(X)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` of the first stage, of the first two, and so on."""
        return map(self._decide, self._staged(X))


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class BoostedDBNRegressor(Regressor, Boosted):
    """A committee of DBNs that share their pre-training, with later members fine-tuned on out-of-fold residuals.

    `monitor` is called with the stage "member" after each stage.

    Parameters
    ----------
    n_estimators : int
        The stages.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : ndarray of shape (n_estimators,)
        Each stage's factor, and the root mean square of the scaled residuals that are left after it.

    Examples
    --------
    >>> X = np.linspace(-3, 3, 200)[:, None]
    >>> model = BoostedDBNRegressor(n_estimators=2, preset="fast", random_state=0).fit(X, np.sin(X[:, 0]))
    >>> [predictions.shape for predictions in model.staged_predict(X)]
    [(200,), (200,)]
    """

    _parameter_constraints = Regressor._parameter_constraints | {"n_estimators": [COUNT]}

    def _boosting(self) -> Boosting:
        return Boosting(self.n_estimators)

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` of the first stage, of the first two, and so on."""
        return map(self._as_y, self._staged(X))
