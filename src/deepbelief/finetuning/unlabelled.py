"""What fine-tuning learns from the inputs alone, and so from rows without labels too."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from deepbelief.engine.ranks import Ranks
from deepbelief.engine.rows import Rows, fixed_sample
from deepbelief.finetuning.decoder import Decoder
from deepbelief.finetuning.examples import Examples, Split
from deepbelief.finetuning.neighbours import balanced, class_shares, lie_in_clusters, neighbour_graph, spread_labels
from deepbelief.finetuning.recipe import Setting, Teaching
from deepbelief.finetuning.regularisers import Regularisers
from deepbelief.kernels.state import Fixed, Stateful
from deepbelief.models.network import Network

_MOST_ROWS = 60_000  # the graph's cost grows with their square
_MOST_CELLS = 2**26
_MOST_GRAPH_LABELS = 5000


@dataclass(frozen=True)
class Pool(Fixed):
    """The rows that teach without labels, on the device, and what is known of them beforehand."""

    rows: Tensor
    teaching: Teaching
    owners: Tensor  # the table's column behind each input
    shares: Tensor | None = None  # of the classes
    guesses: Tensor | None = None  # folds x rows x classes

    @classmethod
    def of(
        cls, examples: Examples, splits: list[Split], teaching: Teaching, owners: Tensor, has_classes: bool
    ) -> "Pool":
        """Each fold's guesses come from its own training labels alone.

        Labelled rows join only to be denoised: taught their own classes, the held-out ones would flatter a member.
        """
        source = examples.unlabelled if teaching.weight else examples.all_inputs
        assert source is not None
        width = max(examples.inputs.width, 20 * examples.targets.width * len(splits))  # a row has about 20 links
        rows = source.subset(fixed_sample(len(source), min(_MOST_ROWS, _MOST_CELLS // width))).collect()
        if not (has_classes and teaching.weight):
            return cls(rows, teaching, owners)
        chosen = fixed_sample(len(examples.inputs), _MOST_GRAPH_LABELS)
        known = examples.subset(chosen)
        targets = known.targets.collect()
        labels, shares = targets * known.weights.collect(), class_shares(targets.sum(0))
        graph, guesses = neighbour_graph(known.inputs + Rows.of(rows)), []
        if teaching.otherwise and not lie_in_clusters(graph, known, shares):
            teaching = teaching.otherwise
        for split in splits:
            is_training = torch.isin(torch.from_numpy(chosen), torch.from_numpy(split.train)).to(labels.device)
            guesses.append(spread_labels(graph, labels * is_training.unsqueeze(1), shares)[len(labels) :])
        return cls(rows, teaching, owners, shares, torch.stack(guesses))


class UnlabelledLoss(Stateful):
    """A corrupted row should get the clean row's prediction, and the decoder should restore it.

    It serves the members in `span`.
    """

    unsaved = ("regularisers", "weights")

    def __init__(
        self, pool: Pool, settings: Sequence[Setting], regularisers: Regularisers, span: slice, ranks: Ranks
    ) -> None:
        self.pool, self.regularisers, self.span, self.ranks = pool, regularisers, span, ranks
        pairs = pool.rows.new_tensor([[one.unlabelled_weight, one.denoising_weight] for one in settings])
        self.weights = regularisers.for_members(pairs)[span].view(-1, 2, 1).split(1, 1)
        self.n_columns, self.decoder = int(pool.owners.max()) + 1, None
        if decoding := [one for one in settings if one.denoising_weight]:
            probe, self.rate = Rows.of(pool.rows).probe(500), decoding[0].learning_rate
            lower = regularisers.members.network.take(span)[:-1]
            self.decoder = Decoder(lower, probe, regularisers.gated(probe[None], probe.dtype)[span])

    def gradients(self, network: Network, progress: float, pace: float) -> list[Tensor]:
        """Of the members' parameters, on a random batch. The decoder takes its own step."""
        span, regularisers, teaching, dtype = self.span, self.regularisers, self.pool.teaching, network.dtype
        network, loss, offset = network.take(span), regularisers.loss, regularisers.members.offset
        index = regularisers.noise.integers(len(self.pool.rows), (teaching.batch_size,))
        rows = self.pool.rows.index_select(0, index)
        inputs = regularisers.gated(rows[None], dtype)[span]
        clean = network.forward(inputs)
        predictions, corrupted = loss.mean(clean.outputs.float() + offset), self._corrupted(rows)
        noisy = inputs if corrupted is rows else regularisers.gated(corrupted[None], dtype)[span]
        if teaching.push and "adversarial_radius" in regularisers.strengths:  # Miyato et al. 2018
            radius = regularisers.for_members(regularisers.strengths["adversarial_radius"])[span]
            nudge = (normalize(regularisers.noise.jitter(rows.shape)) * (0.1 * radius)).to(dtype)
            noisy = regularisers.push(network, inputs + nudge, predictions, span).mul_(teaching.push).add_(noisy)
        trace, more = network.forward(noisy), None
        gradient = loss.gradient(trace.outputs.float() + offset, self._targets(predictions, index, progress))
        gradient.mul_(self.weights[0] * (teaching.weight / len(rows)))
        if self.decoder:
            states = [rows.to(dtype), *clean.means[:-1]], [corrupted.to(dtype), *trace.means[:-1]]
            more, own = self.decoder.gradients(*states, self.weights[1])
            self.decoder.step(self.ranks.average_(own), self.rate * pace)
        return network.gradients(trace, network.deltas(trace, gradient.to(dtype), more))

    def _corrupted(self, rows: Tensor) -> Tensor:
        teaching, noise = self.pool.teaching, self.regularisers.noise
        if teaching.swapped:
            is_swapped = noise.uniform((len(rows), self.n_columns)).lt_(teaching.swapped)
            rows = rows.lerp(rows.roll(1, 0), is_swapped.index_select(1, self.pool.owners))
        if teaching.shift:
            rows = self.regularisers.shifted(rows, teaching.shift)
        return rows * noise.keep_mask(rows.shape, teaching.dropped) if teaching.dropped else rows

    def _targets(self, predictions: Tensor, index: Tensor, progress: float) -> Tensor:
        """No opinion at all is consistent, and so is one class for all rows. So they are sharpened and balanced."""
        pool, teaching = self.pool, self.pool.teaching
        if pool.shares is None:
            return predictions
        targets = balanced(predictions**teaching.sharpness, pool.shares, 1)
        if pool.guesses is not None and progress < teaching.trusted_until:
            guesses = pool.guesses.index_select(1, index).repeat(len(targets) // len(pool.guesses), 1, 1)
            targets.lerp_(guesses, teaching.trust * (1 - progress / teaching.trusted_until))
        return targets
