"""Optimisers that know nothing of RBMs. The ask/tell ones minimise any objective.

>>> import torch
>>> search = FullCMA(torch.ones(5), sigma=0.5, seed=0)
>>> for _ in range(150):
...     search.tell(search.ask().square().sum(1))
>>> bool(search.best.norm() < 1e-3)
True
"""

from deepbelief.optimizers.ask_tell import AskTell
from deepbelief.optimizers.diagonal_cma import DiagonalCMA
from deepbelief.optimizers.full_cma import FullCMA
from deepbelief.optimizers.genetic import Genetic
from deepbelief.optimizers.limited_cma import LimitedCMA
from deepbelief.optimizers.restarts import Restarts

__all__ = ["AskTell", "DiagonalCMA", "FullCMA", "Genetic", "LimitedCMA", "Restarts"]
