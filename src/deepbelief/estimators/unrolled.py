"""What a default fit on a table adds to its RBM: the unrolled network, and its blend with the linear relations."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deepbelief.columns.levels import LevelEncoding
from deepbelief.engine.loop import Run
from deepbelief.engine.rows import Matrix, Rows, dense_block
from deepbelief.kernels.noise import Noise
from deepbelief.models.blend import blend_weights
from deepbelief.models.completion import Completion
from deepbelief.models.layer import Layer
from deepbelief.models.relations import Relations
from deepbelief.trainers.unrolling import unroll

FEWEST_ROWS = 20
_HIDDEN_SHARE = 5  # one cell in this many is hidden to weigh the guesses


def held_out_rows(origins: np.ndarray, run: Run) -> np.ndarray:
    """A mask of a tenth of the rows, or about 1,000. Copies of one row of X, by their `origins`, stay together."""
    distinct = np.unique(origins)
    chosen = np.random.default_rng(run.seed()).choice(distinct, np.clip(len(distinct) // 10, 1, 1000), replace=False)
    return np.isin(origins, chosen)


def _centre(encoding: LevelEncoding) -> Tensor:
    """The mean of the plain inputs."""
    return encoding.as_plain(encoding.visible_units.resting_state[None])


@dataclass(eq=False)
class Unrolled:
    completion: Completion
    blend: Tensor  # the network's and the relations' weight for each plain input; the rest is the mean's

    @classmethod
    def of(
        cls, layer: Layer, encoding: LevelEncoding, matrix: Matrix, is_held_out: np.ndarray, steps: int | None, run: Run
    ) -> "Unrolled":
        layer, encoding = encoding.curved_layer(layer), encoding.curved
        units = encoding.visible_units
        rows = Rows(
            matrix.shape[0], encoding.width, lambda index: encoding.states(dense_block(matrix, index)).to(run.device)
        )
        gaps = Rows(
            len(rows),
            len(units.n_inputs),
            lambda index: encoding.missing_units(dense_block(matrix, index)).to(run.device),
        )
        completion = unroll(Completion.of(layer, units), [rows.cached(), gaps.cached()], is_held_out, steps, run)
        plain, unrolled = encoding.plain, cls(completion, torch.zeros(0))
        relations = plain.relations(matrix, np.flatnonzero(~is_held_out))
        block = dense_block(matrix, np.flatnonzero(is_held_out)[:1000]).astype(np.float64)
        turns = np.random.default_rng(run.seed()).integers(_HIDDEN_SHARE, size=block.shape)
        can_hide = np.repeat([column.can_be_filled for column in plain.columns.kinds], np.diff(plain.columns.starts))
        gappy = np.concatenate([np.where((turns == turn) & can_hide, np.nan, block) for turn in range(_HIDDEN_SHARE)])
        centre, whole = _centre(encoding), np.tile(block, (_HIDDEN_SHARE, 1))
        owners, cell_weights = torch.from_numpy(plain.owners), (plain.missing(gappy) & ~plain.missing(whole)).float()
        if relations:  # or the few cells whose close relative is hidden too would rule the squared error
            cell_weights *= relations.support(cell_weights, owners)
        guesses = unrolled._guesses(encoding, relations, gappy, run.device)
        unrolled.blend = blend_weights(guesses, plain.encode(whole) - centre, cell_weights, owners)
        return unrolled

    def _guesses(
        self, encoding: LevelEncoding, relations: Relations | None, block: np.ndarray, device: torch.device
    ) -> Tensor:
        """The network's and the relations' plain inputs, less the mean."""
        states, gaps, plain = (
            encoding.states(block).to(device),
            encoding.missing_units(block).to(device),
            encoding.plain,
        )
        own = encoding.as_plain(self.completion.to(device).means(states, gaps).cpu())
        linear = relations.completed(plain.encode(block), plain.missing(block).float()) if relations else own
        return torch.stack([own, linear]) - _centre(encoding)

    def likeliest(
        self, encoding: LevelEncoding, relations: Relations | None, block: np.ndarray, device: torch.device
    ) -> np.ndarray:
        guesses = self._guesses(encoding, relations, block, device)
        return encoding.plain.decode((guesses * self.blend.unsqueeze(1)).sum(0) + _centre(encoding))

    def drawn(self, encoding: LevelEncoding, block: np.ndarray, noise: Noise) -> np.ndarray:
        states, gaps = (part(block).to(noise.device) for part in (encoding.states, encoding.missing_units))
        return encoding.drawn(
            self.completion.to(noise.device).draw(states, gaps, encoding.drawable_units, noise), noise.numpy()
        )

    def surprise(self, encoding: LevelEncoding, block: np.ndarray, device: torch.device) -> Tensor:
        """Minus the log density of each cell given the rest of its row, or NaN if it is missing."""
        states, gaps, owners = encoding.states(block), encoding.missing_units(block), encoding.unit_owners
        by_unit = self.completion.to(device).cross_surprise(states.to(device), gaps.to(device), owners).cpu()
        total = torch.from_numpy(-encoding.log_base(block, blurs=True)).float().index_add_(1, owners, by_unit)
        return total.masked_fill_(torch.from_numpy(encoding.columns.missing(block)), torch.nan)
