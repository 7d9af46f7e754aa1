"""Ways to pre-train an RBM. A trainer holds settings only."""

from deepbelief.models.fitness import Fitness
from deepbelief.trainers.base import Trainer, is_auto
from deepbelief.trainers.contrastive import CD, PCD
from deepbelief.trainers.es import ES
from deepbelief.trainers.gradient import Gradient
from deepbelief.trainers.population import CMAES, GA, Evolution

__all__ = ["CD", "CMAES", "ES", "GA", "PCD", "Evolution", "Fitness", "Gradient", "Trainer", "as_trainer"]

TRAINERS: dict[str, type[Trainer]] = {kind.__name__.lower(): kind for kind in (CD, PCD, CMAES, GA, ES, Gradient)}


def as_trainer(trainer: str | Trainer) -> Trainer:
    """A trainer from its name; a trainer object is returned as it is. An estimator may refine "auto"."""
    if is_auto(trainer):
        return CD()
    if isinstance(trainer, Trainer):
        return trainer
    if isinstance(trainer, str) and trainer.lower() in TRAINERS:
        return TRAINERS[trainer.lower()]()
    raise ValueError(f"Unknown trainer {trainer!r}. Use a trainer object, or one of: {', '.join(TRAINERS)}.")
