"""Run this file to write the tables of parameters in docs/reference.md from the docstrings."""

import re
from dataclasses import MISSING, fields
from pathlib import Path

from deepbelief import DBM, DBN, RBM, Conv, DBNAutoencoder
from deepbelief.docstrings import entries
from deepbelief.estimators.base import Estimator
from deepbelief.storage.schema import ESTIMATORS
from deepbelief.trainers import TRAINERS, Evolution

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
UNSUPERVISED = [RBM, DBN, DBM, DBNAutoencoder]
FAMILIES = {
    "every": [Estimator],
    "supervised": [kind for kind in ESTIMATORS if kind not in UNSUPERVISED],
    "unsupervised": UNSUPERVISED,
    "conv": [Conv],
    "trainers": [*dict.fromkeys(TRAINERS.values()), Evolution],
}


def table(kinds):
    owners = {}
    for kind in kinds:
        defaults = {field.name: field.default for field in fields(kind) if field.default is not MISSING}
        for entry in entries(kind):
            if kind is Estimator or not issubclass(kind, Estimator) or entry not in entries(Estimator):
                shown = ", ".join(
                    f"`{name}={defaults[name]!r}`" if name in defaults else f"`{name}`" for name in entry.names
                )
                owners.setdefault(entry, {}).setdefault(shown.replace("'", '"'), []).append(kind.__name__)
    rows = ["| parameter and default | of | takes | meaning |", "|---|---|---|---|"]
    for entry, by_default in owners.items():
        for place, (shown, names) in enumerate(by_default.items()):
            meaning = "the same" if place else " ".join(entry.text.split())
            of = "all" if len(names) == len(kinds) else ", ".join(names)
            rows.append(f"| {shown} | {of} | {re.sub('[{}]', '', entry.kind)} | {meaning} |")
    return "\n".join(rows)


def updated():
    return re.sub(
        r"<!-- (\w+) -->\n(\|.*\n)*", lambda at: f"<!-- {at[1]} -->\n{table(FAMILIES[at[1]])}\n", PAGE.read_text()
    )


if __name__ == "__main__":
    PAGE.write_text(updated())
