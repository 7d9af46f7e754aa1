"""Pseudo boosting (Duan and Srihari): a committee of networks, each trained on reweighted rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from deepbelief.engine.loop import Run
from deepbelief.engine.rows import Rows
from deepbelief.finetuning.finetune import Examples, Tuning, finetune, for_features
from deepbelief.models.network import Network
from deepbelief.models.predictor import Classes, Predictor


@dataclass(frozen=True)
class Boosting:
    n_members: int
    sharing: str
    algorithm: str
    resample: bool

    @property
    def refines(self) -> bool:
        """Later members have trained longer, so they take smaller steps and get larger votes."""
        return self.sharing != "none" and self.algorithm != "paper"


@dataclass(frozen=True)
class Round:
    """The committee so far, and the rows' weights and the weighted error (Eq. 5) of its last member."""

    committee: Predictor
    row_weights: np.ndarray
    error: float


def member_weight(error: float, n_classes: int, n_rows: int) -> float:
    """Eq. 6, with the term of Zhu et al. (2009) that puts its zero at chance for any number of classes.

    A perfect member counts as wrong on half a row, and one worse than chance gets no vote.
    """
    error = min(max(error, 0.5 / n_rows), 1 - 1e-12)
    return max(0.5 * math.log((1 - error) / error * (n_classes - 1)), 0.0)


def boost(
    network: Network, new_network: Callable[[], Network], examples: Examples, tuning: Tuning, plan: Boosting, run: Run
) -> Iterator[Round]:
    """Yield after each member. `network` starts the first; `new_network` pre-trains another like it."""
    labels = examples.targets.collect(lambda one_hot: one_hot.argmax(1), "cpu").numpy()
    given = examples.weights.collect(device="cpu")[:, 0].double().numpy()
    n_rows, weights = len(labels), given / given.sum()
    shared, members, votes, belief = network[:0], [], [], np.zeros(n_rows)
    for index in range(plan.n_members):
        if index:
            network = network.to(run.device, copy=True) if plan.sharing != "none" else new_network()
        emphasised = _emphasised(examples, weights, plan, run, is_first=index == 0)
        rate = tuning.learning_rate * (1 - 0.5 * plan.refines * index / plan.n_members)
        finetune(network, emphasised, replace(tuning, learning_rate=rate), run, {"member": index + 1})
        if index == 0:
            tuning = replace(tuning, head_epochs=tuning.head_epochs if plan.sharing == "none" else 0)
        if index == 0 and plan.sharing == "frozen":
            n_shared = max(len(network) - 2, 1)
            shared, network = network[:n_shared], network[n_shared:]
            examples, tuning = examples.through(shared), for_features(tuning, tuning.epochs)

        is_wrong = examples.inputs.collect(network, "cpu").argmax(1).numpy() != labels
        error = float(weights @ is_wrong)
        is_paper = plan.algorithm == "paper"
        alpha = member_weight(error, examples.targets.width, n_rows) if is_paper else 1.0 + plan.refines * index
        members.append(network)
        votes.append(alpha)
        committee = Predictor(Classes(), shared, Network.stack(members), torch.tensor(votes, dtype=torch.float64))
        yield Round(committee, weights, error)

        if is_paper:
            weights = weights * np.exp(alpha * is_wrong) if alpha else given  # Eq. 4
        elif plan.algorithm == "margin" and index + 1 < plan.n_members:
            belief += (_noisy_belief(network, examples.inputs, labels, run) - belief) / (index + 1)
            doubt = belief * (1 - belief)  # near zero also where the label is plainly wrong
            stress = 0.7 if plan.refines else 0.3  # a new network has still to learn the easy rows
            weights = given * (1 - stress + stress * doubt / max(doubt.mean(), 0.01))
        weights = weights / weights.sum()


def _emphasised(examples: Examples, weights: np.ndarray, plan: Boosting, run: Run, is_first: bool) -> Examples:
    """The examples drawn by their weights, or else carrying them into the loss."""
    n_rows, resample = len(weights), plan.resample and not is_first
    column = torch.tensor(np.ones(n_rows) if resample else weights * n_rows, dtype=torch.float32, device=run.device)
    examples = replace(examples, weights=Rows.of(column.unsqueeze(1)))
    if not resample:
        return examples
    # The paper's draws are independent. Evenly spaced ones never miss a row of more than average weight.
    random = np.random.default_rng(run.seed()).random
    positions = random(n_rows) if plan.algorithm == "paper" else (np.arange(n_rows) + random()) / n_rows
    return examples.subset(np.searchsorted(np.cumsum(weights)[:-1], positions, side="right"))


def _noisy_belief(network: Network, inputs: Rows, labels: np.ndarray, run: Run) -> np.ndarray:
    """The probability given to each row's label when half of the hidden units are dropped.

    A network fits its own rows, so its plain predictions no longer show which of them are near a boundary.
    """
    noise = run.noise()
    outputs = inputs.collect(lambda rows: network.forward(rows, network.dropout_masks(len(rows), 0.5, noise)).outputs)
    return outputs.softmax(1).cpu().numpy()[np.arange(len(labels)), labels]
