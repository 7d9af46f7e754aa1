"""Pseudo boosting (Duan and Srihari): more members for a committee, each aimed at what it gets wrong."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from deepbelief.engine.rows import Rows
from deepbelief.finetuning.committee import Committee, Trained
from deepbelief.finetuning.examples import Examples
from deepbelief.finetuning.members import Members
from deepbelief.finetuning.tuners import for_features
from deepbelief.finetuning.voting import Candidate, Judge
from deepbelief.models.network import Network


@dataclass(frozen=True)
class Boosting:
    n_stages: int = 0  # 0 is the elected committee alone, with no record of stages
    sharing: str = "warm"
    algorithm: str = "margin"
    resample: bool = True

    @property
    def refines(self) -> bool:
        """Later members have trained longer, so they take smaller steps."""
        return self.sharing != "none" and self.algorithm != "paper"


@dataclass(frozen=True)
class Stage:
    """What one stage added to the committee."""

    n_candidates: int  # in the vote so far
    row_weights: np.ndarray
    error: float  # Eq. 5: weighted, and out of fold where there are folds


def member_weight(error: float, n_classes: int, n_rows: int) -> float:
    """Eq. 6, with the term of Zhu et al. (2009) that puts its zero at chance for any number of classes.

    A perfect member counts as wrong on half a row, and one worse than chance gets no vote.
    """
    error = min(max(error, 0.5 / n_rows), 1 - 1e-12)
    return max(0.5 * math.log((1 - error) / error * (n_classes - 1)), 0.0)


def boost(committee: Committee, pretrain: Callable[[], Network], plan: Boosting) -> Iterator[Stage]:
    """Elect the committee, and then add to it. Yield after each stage."""
    features = pretrain()

    def emphasise(committee: Committee) -> Examples:
        """Only where most rows have been held out is there an error to weigh them by."""
        if committee.problem.loss.is_additive or len(committee.held_rows) < len(committee.given_weights) / 2:
            return committee.examples()
        return _emphasised(committee, _stressed(committee, plan), plan)

    trained = committee.elect(features, emphasise, {"member": 1} if plan.n_stages else {})
    if not plan.n_stages:
        return
    stages = _on_residuals if committee.problem.loss.is_additive else _on_reweighted_rows
    yield from stages(committee, trained, features, pretrain, plan)


def _on_reweighted_rows(
    committee: Committee, trained: Trained, features: Network, pretrain: Callable[[], Network], plan: Boosting
) -> Iterator[Stage]:
    given = weights = committee.given_weights / committee.given_weights.sum()
    setting, is_paper = trained.best.setting, plan.algorithm == "paper"
    tuning = committee.tuning((setting,), committee.plan.stage_length)
    tuning = replace(tuning, head_epochs=tuning.head_epochs if plan.sharing == "none" else 0)
    for index in range(plan.n_stages):
        if index:
            members = committee.start(pretrain(), (setting,)) if plan.sharing == "none" else trained.members.copy()
            rate = setting.learning_rate * (1 - 0.5 * plan.refines * index / plan.n_stages)
            own = replace(tuning, settings=(replace(tuning.settings[0], learning_rate=rate),))
            (trained,) = committee.train(
                members, _emphasised(committee, weights, plan), own, {"member": index + 1}, committee.judge
            )
        elif plan.sharing == "frozen":
            trained, tuning = _freeze(committee, trained), for_features(tuning, tuning.epochs)
        is_wrong = _wrong_rows(committee, trained.best)
        is_judged = ~np.isnan(is_wrong)
        error = float(np.average(is_wrong[is_judged], weights=weights[is_judged]))
        alpha = (
            member_weight(error, committee.problem.examples.targets.width, len(given))
            if is_paper
            else 1.0 + plan.refines * index
        )
        if committee.plan.is_single:
            committee.vote[trained.best] = alpha
        elif index:
            _mix_in(committee, trained)
        yield Stage(len(committee.vote), weights, error)

        if is_paper:
            weights = weights * np.exp(alpha * is_wrong) if alpha else given  # Eq. 4
            weights = weights / weights.sum()
        elif index + 1 < plan.n_stages:
            weights = _stressed(committee, plan)


def _freeze(committee: Committee, trained: Trained) -> Trained:
    """From now on the first network's lower layers serve all, and their features are computed once."""
    first = trained.best
    n_shared = max(len(first.networks) - 2, 1)
    committee.shared = first.networks[:n_shared].unstacked()[0]
    examples = committee.problem.examples.through(committee.shared, committee.shared.widths[-1])
    committee.problem = replace(committee.problem, examples=examples)
    committee.judge = committee.judge and committee.judge_for(committee.targets)
    upper = replace(first, networks=first.networks[n_shared:])
    committee.vote = {upper: 1.0}
    return Trained(Members.of(upper.networks), [upper])


def _mix_in(committee: Committee, trained: Trained) -> None:
    """Give the share that does best out of fold to the moment that does best. Earlier shares keep their ratios."""
    assert committee.judge is not None
    total = sum(committee.vote.values())
    shares, before = torch.linspace(0, 0.9, 10, dtype=torch.float32).view(-1, 1, 1), committee.opinions() / total
    losses = torch.stack([committee.judge.losses(before.lerp(one.opinions, shares)) for one in trained.candidates])
    moment, place = divmod(int(losses.argmin()), len(shares))
    committee.vote[trained.candidates[moment]] = total * float(shares[place] / (1 - shares[place]))


def _wrong_rows(committee: Committee, candidate: Candidate) -> np.ndarray:
    """1 or 0 for each row: out of fold, where there are folds, and then NaN for a row that none held out."""
    examples, loss = committee.problem.examples, committee.problem.loss
    if committee.judge is None or committee.plan.is_single:
        rows, outputs = (
            np.arange(len(examples.inputs)),
            examples.inputs.collect(candidate.networks.unstacked()[0], "cpu"),
        )
    else:
        rows, outputs = committee.held_rows, committee.judge.outputs(candidate.networks)[:, 0]
    is_wrong = np.full(len(examples.inputs), np.nan)
    is_wrong[rows] = loss.is_wrong(outputs, examples.targets.take(rows).cpu()).numpy()
    return is_wrong


def _stressed(committee: Committee, plan: Boosting) -> np.ndarray:
    """Row weights by p (1 - p), for the probability p that the committee gives to a row's label out of fold.

    That is high near a boundary, and low both for easy rows and for plainly wrong labels.
    """
    weights = committee.given_weights
    if plan.algorithm == "margin":
        belief = np.full(len(weights), np.nan)
        if committee.judge is not None:
            belief[committee.held_rows] = (committee.opinions().mean(1) / sum(committee.vote.values())).numpy()
        unjudged = np.flatnonzero(np.isnan(belief))
        belief[unjudged] = _noisy_belief(committee, unjudged) if len(unjudged) else ()
        doubt = (belief * (1 - belief)).clip(0)
        stress = 0.7 if plan.refines else 0.3  # a new network has still to learn the easy rows
        weights = weights * (1 - stress + stress * doubt / max(doubt.mean(), 0.01))
    return weights / weights.sum()


def _noisy_belief(committee: Committee, rows: np.ndarray) -> np.ndarray:
    """For rows that every network trained on: the label's probability with half of the hidden units dropped."""
    examples, noise = committee.problem.examples.subset(rows), committee.run.noise()
    network = list(committee.vote)[-1].networks.unstacked()[0]
    outputs = examples.inputs.collect(
        lambda rows: network.forward(rows, network.masks(lambda n: noise.keep_mask((len(rows), n), 0.5))).outputs
    )
    return committee.problem.loss.opinion(outputs, examples.targets.collect()).mean(1).cpu().numpy()


def _emphasised(committee: Committee, weights: np.ndarray, plan: Boosting) -> Examples:
    """The examples drawn by their weights, or else carrying them into the loss."""
    if not plan.resample:
        return committee.examples(weights)
    # The paper's draws are independent. Evenly spaced ones never miss a row of more than average weight.
    random, n_rows = np.random.default_rng(committee.run.seed()).random, len(weights)
    positions = random(n_rows) if plan.algorithm == "paper" else (np.arange(n_rows) + random()) / n_rows
    return committee.examples(drawn=np.searchsorted(np.cumsum(weights)[:-1], positions, side="right"))


def _on_residuals(
    committee: Committee, trained: Trained, features: Network, pretrain: Callable[[], Network], plan: Boosting
) -> Iterator[Stage]:
    """Each later stage learns what the committee leaves out of fold, and is added by the factor that does best."""
    weights = committee.given_weights / committee.given_weights.sum()
    settings = sorted(committee.plan.settings, key=lambda setting: setting != trained.best.setting)
    for index in range(plan.n_stages):
        residuals = _residuals(committee)
        yield Stage(
            len(committee.vote),
            weights,
            float(weights @ residuals.square().mean(1).cpu().numpy()) ** 0.5 * committee.gain,
        )
        if index + 1 == plan.n_stages:
            return
        size = float(residuals.square().mean().sqrt().clamp(min=1e-6))
        committee.targets, whole = Rows.of(residuals / size), committee.targets
        judge, setting = committee.judge and committee.judge_for(committee.targets), (settings[index % len(settings)],)
        tuning, data = committee.tuning(setting, committee.plan.stage_length), committee.examples()
        data = replace(data, validation=None)
        (trained,) = committee.train(committee.start(features, setting), data, tuning, {"member": index + 2}, judge)
        committee.targets = whole
        candidate, factor = _best_step(judge, trained) if judge else (trained.best, 0.5)  # unjudged, it is shrunk
        committee.vote[candidate] = factor * size


def _residuals(committee: Committee) -> torch.Tensor:
    """Out of fold, or for a row that no fold held out, by the first fold's networks."""
    examples, width = committee.problem.examples, committee.problem.examples.targets.width
    stack = Network.joined([candidate.networks for candidate in committee.vote])
    shares = committee.offset.new_tensor(list(committee.vote.values())).view(-1, 1)
    residuals = committee.targets.collect()[:, :width].clone()
    unjudged = np.setdiff1d(np.arange(len(residuals)), committee.held_rows)
    if len(unjudged):
        first = stack.take(slice(0, None, committee.n_folds))
        residuals[unjudged] -= examples.inputs.subset(unjudged).collect(
            lambda rows: (first(rows).transpose(0, 1) * shares).sum(1)
        )
    if judge := committee.judge:
        targets = torch.cat([fold.targets.collect() for fold in judge.held_out])
        residuals[committee.held_rows] = targets - (judge.outputs(stack).to(shares) * shares).sum(1)
    return residuals


def _best_step(judge: Judge, trained: Trained) -> tuple[Candidate, float]:
    targets = torch.cat([fold.targets.collect(device="cpu") for fold in judge.held_out])
    factors = torch.linspace(0, 1, 11, dtype=torch.float32).view(-1, 1, 1)
    losses = torch.stack([judge.losses(factors * (one.opinions + targets) - targets) for one in trained.candidates])
    moment, place = divmod(int(losses.argmin()), len(factors))
    return trained.candidates[moment], float(factors[place])
