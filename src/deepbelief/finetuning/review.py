"""What is learnt about a fitted predictor from a sample of its rows: whether it is sound, and what it relies on."""

import numpy as np
import torch
from torch import Tensor

from deepbelief.engine.loop import DivergenceError, check_not_worse
from deepbelief.finetuning.committee import Problem
from deepbelief.models.predictor import Predictor
from deepbelief.models.ridge import Ridge

_CLEAR_SIGNAL = 0.1  # a leave-one-out R squared that chance does not give from `_FEWEST_ROWS`
_FEWEST_ROWS = 50
_NEXT_TO_NONE = 0.1  # of what the linear model explains


def check_sound(predictor: Predictor, problem: Problem, could_learn: bool) -> None:
    """Raise if it does far worse than a constant, or no better where a linear model does."""
    inputs, targets, weights = (part.cpu() for part in problem.examples.sample(500))
    outputs = predictor.output.as_outputs(predictor.vote(inputs)).float()
    means, loss = (weights * targets).sum(0) / weights.sum(), problem.loss
    constant = loss.resting_output(means, len(inputs)) + loss.is_additive * means
    before, after = (
        float(loss.per_row(guess, targets) @ weights[:, 0]) for guess in (constant.expand_as(outputs), outputs)
    )
    check_not_worse(before + 0.01 * float(weights.sum()), after, "fine-tuning")
    predictions = loss.mean(outputs)
    spread, wanted = (
        (weights * (values - (weights * values).sum(0) / weights.sum()).square()).sum()
        for values in (predictions, targets)
    )
    if could_learn and len(inputs) >= _FEWEST_ROWS and spread < _NEXT_TO_NONE * wanted:
        linear = Ridge(inputs[:, : problem.layout.n_plain], weights).explained_share(targets)
        if linear > _CLEAR_SIGNAL and spread < _NEXT_TO_NONE * linear * wanted:
            raise DivergenceError(
                f"Training collapsed: the model predicts nearly a constant, while a linear one explains {linear:.0%} "
                "of the targets. Lower the learning rate or the regularisation."
            )


def importances(predictor: Predictor, problem: Problem, n_columns: int, seed: int) -> np.ndarray:
    """Each column's share of the change in the predictions when its cells are swapped between rows, to first order."""
    stack = predictor.whole_stack()
    is_dense = stack.wirings[0].is_dense
    inputs, targets, weights = (part.cpu() for part in problem.examples.sample(300 if is_dense else 32))
    shares = predictor.output.shares(torch.ones(1).double() if predictor.votes is None else predictor.votes).float()
    trace = stack.forward(inputs.expand(len(shares), -1, -1))
    slopes = problem.loss.sensitivity(trace.outputs, targets)
    gradient = stack.input_gradient(stack.deltas(trace, slopes * shares.view(-1, 1, 1))).sum(0)
    if predictor.linear is not None:
        gradient += slopes[0] @ predictor.linear.weights[0].T
    totals, rng = torch.zeros(n_columns, dtype=torch.float32), np.random.default_rng(seed)
    for _ in range(4):  # several partners for each row, so that a rare value is met
        changes: Tensor = gradient * (inputs[rng.permutation(len(inputs))] - inputs)
        by_column = changes.new_zeros(len(inputs), n_columns).index_add_(1, problem.layout.owners.cpu(), changes)
        totals += weights[:, 0] @ by_column.abs_()
    found = totals.double().numpy()
    return found / found.sum() if found.sum() > 0 else found
