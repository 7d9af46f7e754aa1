"""The pseudo-boosted DBN."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils._param_validation import StrOptions

from deepbelief.engine.loop import Run
from deepbelief.estimators.base import Monitor
from deepbelief.estimators.classifier import Classifier
from deepbelief.finetuning.boosting import Boosting, boost
from deepbelief.finetuning.finetune import Examples
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Predictor
from deepbelief.trainers.base import COUNT


@dataclass(eq=False, repr=False, kw_only=True)
class BoostedDBNClassifier(Classifier):
    """A committee of DBNs that share their pre-training, each fine-tuned on reweighted rows.

    Parameters
    ----------
    n_estimators : int
        The members. Each is fine-tuned for `finetune_epochs`.
    sharing : {"frozen", "warm", "none"}
        "frozen": the first member's lower layers serve all, and the top hidden layer and the head are boosted (the
        head alone if there is one hidden layer). "warm": each member starts from the last and tunes every layer.
        "none": each member is a DBN of its own.
    algorithm : {"margin", "paper", "uniform"}
        "margin" stresses the rows that the committee is unsure of, and gives later members larger votes. "paper"
        is Eqs. 4 to 6 of Duan and Srihari. "uniform" is the control: "margin" without the reweighting.
    resample : bool
        Draw each later member's rows by their weights, so that its steps go to the hard rows. False weights the loss.
    voting : {"soft", "hard"}
        Average the members' probabilities, or their decisions as in Eq. 7.

    Also takes the parameters of `DBNClassifier`. `monitor` is called with the stage "member" after each member.

    Attributes
    ----------
    estimator_weights_, estimator_errors_ : ndarray of shape (n_estimators,)
        Each member's vote (alpha) and weighted training error (epsilon).
    sample_weights_ : ndarray of shape (n_estimators, n_rows)
        The weights that each member was trained with; each row of them sums to 1.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = BoostedDBNClassifier(n_estimators=3, preset="fast", random_state=0).fit(X, y)
    >>> len(list(model.staged_predict(X)))
    3
    """

    n_estimators: int = 6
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

    @property
    def estimator_weights_(self) -> np.ndarray:
        return np.asarray(self.predictor_.votes)

    @property
    def estimators_(self) -> list[Network]:
        """Each member's whole network, from scaled inputs to logits."""
        return self.predictor_.networks

    def _train(self, examples: Examples, run: Run, monitor: Monitor | None) -> None:
        plan = Boosting(self.n_estimators, self.sharing, self.algorithm, self.resample)
        new_network = partial(self._pretrained_network, examples, run, monitor)
        errors, row_weights = [], []
        for result in boost(new_network(), new_network, examples, self._tuning(), plan, run):
            self.predictor_ = result.committee.to("cpu")
            errors.append(result.error)
            row_weights.append(result.row_weights)
            if run.history:
                run.history[-1] |= {"weighted_error": result.error} | (monitor("member", self) if monitor else {})
        self.estimator_errors_, self.sample_weights_ = np.array(errors), np.array(row_weights)

    def as_predictor(self) -> Predictor:
        return replace(self.predictor_, output=Classes(is_hard=self.voting == "hard"))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """`predict_proba` of the first member, of the first two, and so on."""
        rows, predictor = self._rows(X), self.as_predictor().to(self._device())
        outputs = rows.collect(lambda inputs: predictor.outputs(inputs).transpose(0, 1), "cpu").transpose(0, 1)
        for n_members in range(1, len(outputs) + 1):
            yield predictor.vote(outputs, n_members).numpy()

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """`predict` of the first member, of the first two, and so on."""
        for probabilities in self.staged_predict_proba(X):
            yield self.classes_[probabilities.argmax(1)]
