"""Deep Belief Networks as scikit-learn estimators, pre-trained by contrastive divergence or by evolution."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepbelief.engine.loop import DivergenceError
    from deepbelief.estimators.autoencoder import DBNAutoencoder
    from deepbelief.estimators.boosted import BoostedDBNClassifier, BoostedDBNRegressor
    from deepbelief.estimators.classifier import DBNClassifier
    from deepbelief.estimators.dbm import DBM
    from deepbelief.estimators.dbn import DBN
    from deepbelief.estimators.rbm import RBM
    from deepbelief.estimators.regressor import DBNRegressor
    from deepbelief.experiments.comparison import compare
    from deepbelief.models.conv import Conv
    from deepbelief.storage.model_file import load, save

__version__ = "0.2.0"
__all__ = [
    "DBM",
    "DBN",
    "RBM",
    "BoostedDBNClassifier",
    "BoostedDBNRegressor",
    "Conv",
    "DBNAutoencoder",
    "DBNClassifier",
    "DBNRegressor",
    "DivergenceError",
    "compare",
    "load",
    "save",
]

# Imported on first use, so that `deepbelief --help` does not wait for PyTorch.
_MODULES = {
    "RBM": "estimators.rbm",
    "DBM": "estimators.dbm",
    "DBN": "estimators.dbn",
    "DBNClassifier": "estimators.classifier",
    "DBNRegressor": "estimators.regressor",
    "BoostedDBNClassifier": "estimators.boosted",
    "BoostedDBNRegressor": "estimators.boosted",
    "DBNAutoencoder": "estimators.autoencoder",
    "Conv": "models.conv",
    "DivergenceError": "engine.loop",
    "compare": "experiments.comparison",
    "load": "storage.model_file",
    "save": "storage.model_file",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'deepbelief' has no attribute {name!r}")
    return getattr(import_module(f"deepbelief.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
