"""What the RBM and the DBN share: a stack that can also learn from a stream, or from a mostly empty table."""

from typing import Any, Self

from torch import Tensor

from deepbelief.columns.sparse import SparseEncoding, is_mostly_empty
from deepbelief.engine.loop import Record, Run
from deepbelief.engine.rows import Matrix
from deepbelief.estimators.base import Monitor
from deepbelief.estimators.generative import Start
from deepbelief.estimators.likelihoods import Likelihoods
from deepbelief.estimators.streaming import Chunk, Streaming
from deepbelief.kernels.noise import Noise
from deepbelief.models.belief_net import BeliefNet
from deepbelief.models.layer import Layer, up_through
from deepbelief.trainers.base import is_auto
from deepbelief.trainers.pretrain import LayerPlan, StreamingStack, pretrain
from deepbelief.trainers.sparse import train_on_known_cells


class Greedy(Likelihoods, Streaming):
    @property
    def _is_plain_stack(self) -> bool:
        return True

    def _learn_encoding(self, matrix: Matrix, streams: bool = False) -> None:
        is_automatic = all(map(is_auto, (self.trainer, self.visible_units, self.hidden_units)))
        is_automatic &= self._is_plain_stack and not (streams or self.input_shape_)
        if is_automatic and is_mostly_empty(matrix, self.columns_):
            self.encoding_ = SparseEncoding.of(matrix, self.columns_)
            self.columns_ = self.encoding_.columns
        else:
            super()._learn_encoding(matrix, streams)

    @property
    def _is_sparse(self) -> bool:
        return isinstance(getattr(self, "encoding_", None), SparseEncoding)

    def _refuse_if_sparse(self, what: str) -> None:
        if self._is_sparse:
            raise ValueError(f"{what} is not defined for a model of a mostly empty table's known cells.")

    def _pretrain(self, start: Start, plans: list[LayerPlan], monitor: Monitor | None) -> list[Layer]:
        encoding, matrix, run = self.encoding_, start.matrix, start.run
        if not isinstance(encoding, SparseEncoding):
            return super()._pretrain(start, plans, monitor)
        if start.layers:
            self._refuse_if_sparse("A warm start")
        given = getattr(self, "n_iter", getattr(self, "pretrain_epochs", None))
        shape, epochs = (matrix.shape[0], encoding.width), None if isinstance(given, str) else given
        bottom = train_on_known_cells(encoding.cells(matrix), shape, plans[0].n_hidden, epochs, run)
        codes = encoding.rows(matrix, run.device).map(bottom.up, bottom.n_hidden)
        return [bottom, *pretrain(plans[1:], codes, run, first_number=2)]

    # Each row has an RBM over its known cells alone, so the missing ones have no say in the hidden units.

    def _completed(self, inputs: Tensor, gaps: Tensor, n_steps: int) -> Tensor:
        return super()._completed(inputs, gaps, 1 if self._is_sparse else n_steps)

    def _drawn_states(self, inputs: Tensor, gaps: Tensor, n_steps: int, noise: Noise) -> Tensor:
        return super()._drawn_states(inputs, gaps, 1 if self._is_sparse else n_steps, noise)

    def _binary_net(self) -> BeliefNet:
        self._refuse_if_sparse("A likelihood")
        return super()._binary_net()

    def _gibbs_samples(self, *arguments: Any) -> Any:
        self._refuse_if_sparse("A sample with no cell given")
        return super()._gibbs_samples(*arguments)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Make one pass over a chunk of any size, through every layer."""
        self._refuse_if_sparse("partial_fit")
        with self._fitting():
            return self._partial_fit(X)

    def _start_learner(self, chunk: Chunk, run: Run, is_start: bool, changed: set[str]) -> StreamingStack:
        plans = self._plans(chunk[0].shape[0])
        return StreamingStack(plans, run, None if is_start else self._starts(plans))

    def _learn_chunk(self, learner: StreamingStack, chunk: Chunk, run: Run, is_start: bool) -> list[Record]:
        rows = self.encoding_.rows(chunk[0], run.device)
        records, layers = learner.learn(rows), [fit.layer for fit in learner.fits]
        records[0] |= self._observer(chunk[0], None)(layers[:1])
        self.layers_ = [layer.to("cpu", copy=True) for layer in layers]
        if is_start or len(rows) >= 100:  # fewer say little about the spread of the rows
            self.unrolled_ = None  # it would not know the new rows
            self._keep(layers, up_through(layers[:-1], rows.probe()), run)
            self._learn_anomaly_scale(chunk[0])
        return [{"layer": number} | figures for number, figures in enumerate(records, 1)]
