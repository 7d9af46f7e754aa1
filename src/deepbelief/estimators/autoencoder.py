"""The deep autoencoder of Hinton and Salakhutdinov (2006)."""

from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self

import torch
from sklearn.utils._param_validation import StrOptions

from deepbelief.docstrings import documented
from deepbelief.engine.loop import check_not_worse, epochs_for
from deepbelief.engine.rows import Rows
from deepbelief.estimators.base import Monitor, layer_sizes
from deepbelief.estimators.unsupervised import Mapping, Unsupervised
from deepbelief.finetuning.examples import Examples
from deepbelief.finetuning.members import Members
from deepbelief.finetuning.recipe import Setting
from deepbelief.finetuning.tuners import Tuning, finetune
from deepbelief.models.network import Network
from deepbelief.models.predictor import Output, Predictor
from deepbelief.models.units import BERNOULLI, LINEAR
from deepbelief.trainers.base import AUTO, COUNT_OR_ZERO, NON_NEGATIVE, POSITIVE
from deepbelief.trainers.pretrain import pretrain


@documented
@dataclass(eq=False, repr=False)
class DBNAutoencoder(Unsupervised):
    """A pre-trained stack with a linear code on top, unrolled into an encoder and a decoder, untied and fine-tuned.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int
        The encoder's layers. The last is the code.
    pretrain_epochs, finetune_epochs : int or "auto"
        "auto" makes about 3,000 steps for each layer and then 5,000, but at most 30 and 100 passes.
    solver : {"whitened", "adamw", "cg"}
        "whitened" is AdamW along the principal axes of each layer's inputs, which suits deep stacks far better.
    learning_rate, weight_decay : float
        Of fine-tuning. "cg" finds its own step sizes, and takes the decay as an L2 penalty on the summed loss.
    batch_size : int or "auto"
        "auto" is a hundredth of the rows: from 10 to 100 in pre-training, and from 64 to 500 in fine-tuning.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = DBNAutoencoder((16, 2), random_state=0)
    >>> codes = model.fit_transform(load_iris().data)
    >>> codes.shape, model.inverse_transform(codes).shape
    ((150, 2), (150, 4))
    """

    hidden_layer_sizes: Any = (256, 30)
    _: KW_ONLY
    pretrain_epochs: int | str = "auto"
    finetune_epochs: int | str = "auto"
    solver: str = "whitened"
    learning_rate: float = 0.008
    weight_decay: float = 0.1

    _keeps_numbers = True
    _parameter_constraints = Unsupervised._parameter_constraints | {
        "hidden_layer_sizes": ["array-like", Integral],
        "pretrain_epochs": [COUNT_OR_ZERO, AUTO],
        "finetune_epochs": [COUNT_OR_ZERO, AUTO],
        "solver": [StrOptions({"whitened", "adamw", "cg"})],
        "learning_rate": [POSITIVE],
        "weight_decay": [NON_NEGATIVE],
    }

    @property
    def _n_features_out(self) -> int:
        return len(self.network_.biases[len(self.network_) // 2 - 1])

    def as_predictor(self) -> Predictor:
        return Predictor(Output(), self.network_[: len(self.network_) // 2])

    def _up_and_down(self) -> tuple[Mapping, Mapping]:
        network, depth = self.network_.to(self._device()), len(self.network_) // 2
        return network[:depth], network[depth:]

    def fit(self, X: Any, y: Any = None, monitor: Monitor | None = None, sample_weight: Any = None) -> Self:
        """Train. `monitor("finetune", self)` runs after each fine-tuning epoch, and its dict joins `history_`."""
        with self._fitting():
            matrix = self._weighted(self._read(X, reset=True), sample_weight)[0]
            run = self._start_run(matrix)
            self._learn_encoding(matrix)
            rows = self.encoding_.rows(matrix, run.device).cached()
            batch_size, sizes = self._batch_size(len(rows)), layer_sizes(self.hidden_layer_sizes, False)
            automatic = min(epochs_for(3000, len(rows), batch_size), 30)
            plans = self._layer_plans(sizes, self.pretrain_epochs, automatic, batch_size, BERNOULLI)
            plans[-1] = replace(plans[-1], hidden_units=LINEAR)
            layers = pretrain(plans, rows, run, gaps=self.encoding_.gaps(matrix, run.device))

            self.network_ = Network.upward(layers).to(run.device, copy=True) + Network.downward(layers)
            logits = replace(self.network_, units=[*self.network_.units[:-1], LINEAR])
            batch_size = self._batch_size(len(rows), 64, 500)
            automatic = min(epochs_for(5000, len(rows), batch_size), 100)
            tuning = Tuning(
                self.encoding_.visible_units.loss,
                automatic if isinstance(self.finetune_epochs, str) else self.finetune_epochs,
                batch_size,
                (Setting(learning_rate=self.learning_rate, weight_decay=self.weight_decay),),
                self.solver,
            )
            examples = Examples(rows, rows, Rows.of(torch.ones(len(rows), 1, dtype=torch.float32, device=run.device)))
            probe = rows.probe()
            errors = [(rebuilt - probe).square().mean().item() for rebuilt in (self.network_(probe), probe.mean(0))]
            finetune(
                Members.of(logits), examples, tuning, run, observer=lambda: monitor("finetune", self) if monitor else {}
            )
            check_not_worse(max(*errors, 0.01), (self.network_(probe) - probe).square().mean().item(), "fine-tuning")
            self.network_ = self.network_.to("cpu")
            self._learn_anomaly_scale(matrix)
        return self
