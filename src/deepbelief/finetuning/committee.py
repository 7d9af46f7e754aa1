"""The committee: many networks, fine-tuned as one stack over folds and settings, and chosen out of fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from deepbelief.engine.loop import Record, Run
from deepbelief.engine.rows import Rows
from deepbelief.finetuning.examples import Examples, InputLayout, Split
from deepbelief.finetuning.members import Members, new_members
from deepbelief.finetuning.recipe import Plan, Setting
from deepbelief.finetuning.search import SettingSearch
from deepbelief.finetuning.signals import linear_member
from deepbelief.finetuning.tuners import Tuning, finetune
from deepbelief.finetuning.unlabelled import Pool
from deepbelief.finetuning.voting import Candidate, Judge
from deepbelief.models.losses import SOFTMAX, Loss
from deepbelief.models.network import Network
from deepbelief.models.predictor import Predictor
from deepbelief.models.ridge import Ridge

MARKS = (0.04, 0.11, 0.25, 0.45, 0.7, 1.0)  # noisy tables peak early, so the early ones lie closer together
_MOST_WEIGHTS = 3_300_000  # in the vote: 13 MB
_MOST_VOTERS = 8
_FEWEST_FOR_A_VOTE = 200  # on one split of fewer held-out rows, the best moment is mostly the luckiest
RIDGE_ROWS = 5000

Observer = Callable[[Predictor], dict[str, float]]


@dataclass(frozen=True)
class Problem:
    examples: Examples
    splits: list[Split]  # one with nothing held out if there is no validation
    layout: InputLayout
    loss: Loss
    blank: Predictor  # all that the fitted model holds but its networks


@dataclass(frozen=True, eq=False)
class Trained:
    """One setting after a round."""

    members: Members  # as they ended, to go on from
    candidates: list[Candidate]  # by their moment

    @property
    def best(self) -> Candidate:
        return min(reversed(self.candidates), key=lambda candidate: candidate.loss)


class Committee:
    """`vote` is the result so far. For numeric targets, each fold's networks learn what its ridge regression leaves."""

    def __init__(self, problem: Problem, plan: Plan, run: Run, observer: Observer | None = None) -> None:
        self.problem, self.plan, self.run, self.observer = problem, plan, run, observer
        examples, splits = problem.examples, problem.splits
        self.n_folds, self.shared = len(splits), problem.blank.shared
        self.vote: dict[Candidate, float] = {}
        self.given_weights = examples.weights.collect(device="cpu")[:, 0].double().numpy()
        self.linear: Network | None = None
        self.gain, self.targets = 1.0, examples.targets
        if problem.loss.is_additive:
            self._take_linear_part()
        self.held_rows = np.concatenate([split.held_out for split in splits])
        self.judge = self.judge_for(self.targets) if len(self.held_rows) else None
        self.probe = examples.inputs.probe()
        totals = (examples.weights.take(chunk).T @ examples.targets.take(chunk) for chunk in examples.targets.chunks())
        means = torch.cat(list(totals)).sum(0) / len(examples.inputs)
        self.offset = problem.loss.resting_output(means, len(examples.inputs)) * (plan.solver != "cg")

    def _take_linear_part(self) -> None:
        examples, n_plain, fits = self.problem.examples, self.problem.layout.n_plain, []
        for split in self.problem.splits:
            inputs, targets, weights = examples.subset(split.train).sample(RIDGE_ROWS)
            fits.append(linear_part(inputs, targets, weights, n_plain))
        self.linear = linear = Network.stack(fits).to(self.run.device)
        errors = examples.targets.collect().unsqueeze(1) - examples.inputs.collect(
            lambda rows: linear(rows).transpose(0, 1)
        )
        self.gain = max(float((errors.square().mean((1, 2)) @ examples.weights.collect() / len(errors)).sqrt()), 1e-6)
        self.targets = Rows.of(errors.flatten(1) / self.gain)

    def judge_for(self, targets: Rows) -> Judge:
        """`targets` are for all folds alike, or for each."""
        examples, folds, width = self.problem.examples, [], self.problem.examples.targets.width
        for number, split in enumerate(self.problem.splits):
            own = slice(number * width, (number + 1) * width) if targets.width > width else slice(None)
            own_targets = targets.map(itemgetter((slice(None), own)), width)
            fold = replace(examples, targets=own_targets).subset(split.held_out)
            folds.append(replace(fold, inputs=fold.inputs.cached()))
        return Judge(folds, self.problem.loss)

    def examples(self, emphasis: np.ndarray | None = None, drawn: np.ndarray | None = None) -> Examples:
        """The training rows, with a column of weights for each fold.

        `emphasis` takes the place of the user's weights. If rows are `drawn` by it, each of those counts once.
        """
        weights = np.zeros((len(self.given_weights), self.n_folds), np.float32)
        for number, split in enumerate(self.problem.splits):
            weights[split.train, number] = (
                1 if drawn is not None else (self.given_weights if emphasis is None else emphasis)[split.train]
            )
        rows = np.flatnonzero(weights.any(1)) if drawn is None else drawn[weights[drawn].any(1)]
        weights = weights / np.maximum(weights[rows].mean(0), 1e-30)
        examples = replace(
            self.problem.examples, targets=self.targets, weights=Rows.of(torch.from_numpy(weights).to(self.run.device))
        )
        if self.plan.is_single and self.judge:
            examples = replace(examples, validation=self.judge.held_out[0])
        return examples if drawn is None and len(rows) == len(weights) else examples.subset(rows)

    def start(self, features: Network, settings: tuple[Setting, ...]) -> Members:
        return new_members(
            features, settings, self.n_folds, self.offset, self.probe, self.problem.layout, self.run.noise()
        )

    @cached_property
    def pool(self) -> Pool:
        problem, teaching = self.problem, self.plan.teaching
        assert teaching is not None
        return Pool.of(problem.examples, problem.splits, teaching, problem.layout.owners, problem.loss is SOFTMAX)

    def tuning(self, settings: tuple[Setting, ...], length: float = 1.0) -> Tuning:
        plan = self.plan
        steps = None if plan.steps is None else max(round(plan.steps * length), 1)
        marks = () if plan.is_single else MARKS
        return Tuning(
            self.problem.loss,
            plan.epochs,
            plan.batch_size,
            settings,
            plan.solver,
            plan.head_epochs,
            plan.patience,
            steps,
            marks,
            True,
            self.pool if any(one.uses_unlabelled for one in settings) else None,
            plan.push_every,
        )

    def train(
        self, members: Members, examples: Examples, tuning: Tuning, label: Record, judge: Judge | None
    ) -> list[Trained]:
        """One round, for each of the tuning's settings."""

        def observe() -> dict[str, float]:
            return self.observer(self._predictor([members.plain()], [1.0])) if self.observer else {}

        stacks, settings = finetune(members, examples, tuning, self.run, label, observe), tuning.settings
        if judge is None:
            return [Trained(members, [Candidate(stacks[-1], settings[0], torch.zeros(0), 0.0)])]
        by_setting = zip(*(judge.candidates(stack, settings) for stack in stacks), strict=True)
        spans = (list(range(place * self.n_folds, (place + 1) * self.n_folds)) for place in range(len(settings)))
        return [Trained(members.copy(span), list(own)) for span, own in zip(spans, by_setting, strict=True)]

    def elect(self, features: Network, emphasise: Callable[["Committee"], Examples], label: Record) -> Trained:
        """Try the plan's settings, evolve more, train on with the best, and choose the vote. Return the best."""
        plan, rounds = self.plan, 0

        def run_round(
            members: Members, settings: tuple[Setting, ...], examples: Examples, length: float
        ) -> list[Trained]:
            nonlocal rounds
            rounds += 1
            name = label if plan.is_single else label | {"round": rounds}
            trained = self.train(members, examples, self.tuning(settings, length), name, self.judge)
            self._admit([candidate for one in trained for candidate in one.candidates])
            return trained

        def by_loss(trained: list[Trained]) -> list[Trained]:
            return sorted(trained, key=lambda one: one.best.loss)

        examples = self.examples()
        first = run_round(self.start(features, plan.settings), plan.settings, examples, 1.0)
        self._admit_linear(first[0].best)
        leaders = [self._winner(first)] if plan.is_race else by_loss(first)
        if plan.pupil:  # a trial would not show what it learns from the unlabelled rows
            (pupil,) = run_round(self.start(features, (plan.pupil,)), (plan.pupil,), examples, plan.stage_length)
            return self._winner([pupil, *leaders])
        if plan.n_generations:
            search = SettingSearch(leaders[0].best.setting, plan.fixed, plan.population, self.run.seed())
            for _ in range(plan.n_generations):
                settings = search.ask()
                trained = run_round(self.start(features, settings), settings, examples, 1.0)
                search.tell([one.best.loss for one in trained])
                leaders = by_loss(leaders + trained)[: len(plan.settings)]
        for n_going_on, length in plan.continuations:
            # One whose best moment lies in its first half has only begun to learn its rows by heart.
            rising = [one for one in leaders[:n_going_on] if one.best in one.candidates[-2:] or plan.is_race]
            if not rising:
                break
            settings = tuple(one.best.setting for one in rising)
            trained = run_round(_joined([one.members for one in rising]), settings, emphasise(self), length)
            leaders = by_loss(trained + [one for one in leaders if one not in rising])
        return leaders[0]

    def _admit_linear(self, like: Candidate) -> None:
        """Behind a front, a linear classifier stands for the vote too."""
        problem, network = self.problem, like.networks.unstacked()[0]
        if problem.blank.front and problem.loss is SOFTMAX and self.judge and not self.plan.is_single:
            members = [linear_member(problem.examples.subset(split.train), network) for split in problem.splits]
            if all(members):
                self._admit(self.judge.candidates(Network.stack(list(filter(None, members))), (like.setting,)))

    def _winner(self, trials: list[Trained]) -> Trained:
        """A short trial on one split says little."""
        best = self._favourite([trial.best for trial in trials])
        return next(trial for trial in trials if trial.best is best)

    def _favourite(self, candidates: list[Candidate]) -> Candidate:
        """The first, unless a later one is clearly better."""
        favourite = candidates[0]
        for rival in candidates[1:]:
            if self.judge and self.judge.is_clearly_better(rival, favourite):
                favourite = rival
        return favourite

    def _admit(self, candidates: list[Candidate]) -> None:
        """Choose the vote anew, from its present members and these."""
        if self.judge is None or self.plan.is_single:
            self.vote = {candidates[-1]: 1.0}
            return
        if self.plan.is_race and len(self.held_rows) < _FEWEST_FOR_A_VOTE:
            self.vote = {self._favourite([*reversed(candidates), *self.vote]): 1.0}
            return
        size = sum(weights.numel() for weights in candidates[0].networks.weights)
        self.vote = self.judge.vote(
            [*self.vote, *reversed(candidates)], int(np.clip(_MOST_WEIGHTS // size, 1, _MOST_VOTERS))
        )

    def opinions(self) -> Tensor:
        """The vote's, of each held-out row."""
        return torch.stack([share * candidate.opinions for candidate, share in self.vote.items()]).sum(0)

    def out_of_fold(self, predictor: Predictor) -> Tensor:
        """The predictor's vote on each held-out row, cast by the networks that did not train on it."""
        assert self.judge is not None
        outputs = self.judge.outputs(Network.joined([candidate.networks for candidate in self.vote])) * self.gain
        shares = predictor.output.shares(torch.tensor(list(self.vote.values()), dtype=torch.float64))
        vote = (predictor.output.ballots(outputs).double() * shares.unsqueeze(1)).sum(1)
        return predictor.output.within_range(
            vote if self.linear is None else vote + self.judge.outputs(self.linear)[:, 0]
        )

    def predictor(self) -> Predictor:
        return self._predictor([candidate.networks for candidate in self.vote], list(self.vote.values()))

    def _predictor(self, stacks: list[Network], shares: list[float]) -> Predictor:
        members, linear = Network.joined(stacks).to("cpu"), None
        members.weights[-1].mul_(self.gain)
        members.biases[-1].mul_(self.gain)
        if self.linear is not None:
            linear = self.linear.with_parameters([part.mean(0).cpu() for part in self.linear.parameters])
        size = len(stacks[0].biases[0])
        votes = torch.tensor(shares, dtype=torch.float64).repeat_interleave(size) / size
        return replace(self.problem.blank, shared=self.shared.to("cpu"), members=members, votes=votes, linear=linear)


def linear_part(inputs: Tensor, targets: Tensor, weights: Tensor, n_plain: int) -> Network:
    """A ridge regression on all inputs but the ramps."""
    network = Ridge(inputs[:, :n_plain], weights).fit(targets).network
    network.weights[0] = torch.nn.functional.pad(network.weights[0], (0, 0, 0, inputs.shape[1] - n_plain))
    return network


def _joined(parts: list[Members]) -> Members:
    first, gates = parts[0], [part.gates for part in parts if part.gates]
    joined = {name: torch.cat([getattr(one, name) for one in gates]) for name in ("values", "gains") if gates}
    return Members(
        Network.joined([part.network for part in parts]), first.offset, first.gates and replace(first.gates, **joined)
    )
