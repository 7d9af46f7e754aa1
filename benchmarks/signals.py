"""Default settings on four sets of signals beside aeon's MiniRocket, and what pre-training adds."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from common import DEVICE, SEEDS, error, main, row, timed

from deepbelief import DBNClassifier

SETS = ("appliances", "arrowheads", "bearings", "motions")


def measure(label, make):
    """Each set's mean test error in %, their mean, and the longest fit's seconds."""
    errors, times = [], []
    for name in SETS:
        data = np.load(Path(os.environ["TABLES"]).parent / "more" / f"{name}.npz")
        X, X_test = (data[key].astype(np.float32) for key in ("X", "X_test"))
        fits = [timed(partial(make(random_state=seed).fit, X, data["y"])) for seed in SEEDS]
        errors.append(np.mean([error(model, X_test, data["y_test"]) for model, _ in fits]))
        times.append(np.median([seconds for _, seconds in fits]))
    row(label, *errors, np.mean(errors), max(times))


def ours():
    measure("DBNClassifier()", partial(DBNClassifier, device=DEVICE))


def pretrained():
    measure("with filters pre-trained by CD", partial(DBNClassifier, trainer="cd", device=DEVICE))


def minirocket():
    from aeon.classification.convolution_based import MiniRocketClassifier

    measure("MiniRocket", MiniRocketClassifier)


if __name__ == "__main__":
    main(ours, pretrained, minirocket)
