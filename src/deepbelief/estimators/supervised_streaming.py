"""`partial_fit` for the classifier and the regressor."""

from dataclasses import dataclass, replace
from typing import Any

from deepbelief.engine.loop import Record, Run, stream
from deepbelief.engine.rows import Rows
from deepbelief.estimators.streaming import Chunk, Streaming
from deepbelief.estimators.supervised import HELD_OUT_RESULTS, Supervised
from deepbelief.finetuning.committee import RIDGE_ROWS, linear_part
from deepbelief.finetuning.examples import Examples
from deepbelief.finetuning.members import Members, new_members
from deepbelief.finetuning.tuners import TUNERS, Tuner, Tuning


@dataclass(eq=False, repr=False, kw_only=True)
class SupervisedStreaming(Supervised, Streaming):
    """A stream starts one network. After `fit`, it goes on with every member of the committee."""

    _set_by_first_rows = Streaming._set_by_first_rows | {"trainer", "pretrain_epochs", "preset", "cv"}

    def _read_chunk(self, matrix: Any, *labels: Any) -> Chunk:
        return self._weighted(matrix, *labels)[:3]

    def _chunk_examples(self, chunk: Chunk, run: Run) -> Examples:
        """The targets are what the linear part leaves."""
        examples = self._examples(self._behind(self.encoding_.rows(chunk[0], run.device)), chunk[1], chunk[2], run)
        if (linear := self.predictor_.linear) is None:
            return examples
        return replace(
            examples, targets=Rows.of(examples.targets.collect() - examples.inputs.collect(linear.to(run.device)))
        )

    def _start_learner(self, chunk: Chunk, run: Run, is_start: bool, changed: set[str]) -> Tuner:
        """The first rows also pre-train the stack."""
        if is_start:
            self._prepare(*chunk, streams=True)  # type: ignore[misc]
        if is_start and self._takes_front():
            self._behind_front(self._chunk_examples(chunk, run), len(chunk[1]), run)
        examples = self._chunk_examples(chunk, run)
        plan = self._plan(examples, is_big=False, is_single=True, streams=True)
        if is_start:
            sample, layout = examples.sample(RIDGE_ROWS), self._layout(run)
            features, offset = self._pretrained(examples.inputs, plan, run), sample[1].new_zeros(examples.targets.width)
            network = new_members(features, plan.settings, 1, offset, sample[0], layout, run.noise()).plain()
            linear = linear_part(*sample, layout.n_plain) if self._loss.is_additive else None
            self.predictor_ = replace(self.predictor_, shared=network.unstacked()[0], linear=linear)
        else:  # what held-out rows showed, and the range that was seen, no longer hold
            for name in (*HELD_OUT_RESULTS, "feature_importances_"):
                self.__dict__.pop(name, None)
            batch_size = plan.batch_size if changed & {"batch_size", "solver"} else self.recipe_.batch_size
            plan = replace(plan, hidden_layer_sizes=self.recipe_.hidden_layer_sizes, batch_size=batch_size)
            self.predictor_ = replace(self.predictor_, trend=None)
        self.recipe_ = plan.recipe(plan.settings[0])
        members = Members.of(self.predictor_.whole_stack().to(run.device, copy=True))
        return TUNERS[self.solver](
            members, examples, Tuning(self._loss, 1, plan.batch_size, plan.settings, self.solver), run
        )

    def _learn_chunk(self, learner: Tuner, chunk: Chunk, run: Run, is_start: bool) -> list[Record]:
        figures = stream(learner, self._chunk_examples(chunk, run).sources, self.recipe_.batch_size, run.seed())
        stack = learner.members.network.to("cpu", copy=True)
        is_committee = self.predictor_.members is not None
        parts: dict = {"shared": stack[:0], "members": stack} if is_committee else {"shared": stack.unstacked()[0]}
        self.predictor_ = replace(self.predictor_, **parts)
        return [figures]
