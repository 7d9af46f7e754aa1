"""The manual's examples run, its links lead somewhere, and the source has the shape that it describes."""

import re
import shlex
from pathlib import Path

import pytest
import reference

import deepbelief
from deepbelief.storage.schema import ESTIMATORS
from deepbelief.trainers import TRAINERS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.S | re.M)  # long or online commands are in `console` blocks
LEVELS = [
    "files docstrings kernels",
    "models optimizers",
    "engine",
    "trainers finetuning",
    "columns",
    "estimators",
    "storage data",
    "plots experiments cli",
]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, cli, people, tmp_path, monkeypatch):
    if "from skforecast" in page.read_text():
        pytest.importorskip("skforecast")
    monkeypatch.chdir(tmp_path)
    table, labels = people
    table.assign(income=table["income"].mask(table.index % 9 == 0), bought=labels).to_csv("people.csv", index=False)
    names = {}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        else:
            for _, *arguments in map(shlex.split, code.splitlines()):
                cli(*arguments)
                assert "-o" not in arguments or Path(arguments[arguments.index("-o") + 1]).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in [title.lower().replace(" ", "-") for title in re.findall("#+ (.*)", target.read_text())]


@pytest.mark.parametrize("kind", [*ESTIMATORS, *TRAINERS.values()])
def test_each_docstring_describes_every_parameter(kind):
    listed = re.findall(r"^(\w[\w, ]*?)(?: : .*)?\n    \S", kind.__doc__.split("\nAttributes\n")[0], re.MULTILINE)
    assert sorted(", ".join(listed).split(", ")) == sorted(kind().get_params())


def test_the_reference_follows_from_the_docstrings():
    assert reference.PAGE.read_text() == reference.updated(), "run tests/reference.py"


def test_imports_point_one_way():
    package = Path(deepbelief.__file__).parent
    level = {name: number for number, names in enumerate(LEVELS) for name in names.split()}
    imports = set()
    for file in package.glob("*/*.py"):
        imports |= {(file.parent.name, name) for name in re.findall(r"from deepbelief\.(\w+)", file.read_text())}
    for own, imported in imports:
        assert level[imported] <= level[own], f"{own} imports {imported}"
        assert own == imported or (imported, own) not in imports, f"{own} and {imported} import each other"


def test_private_pytorch_calls_and_unit_names_each_live_in_one_file():
    files = {file.name: file.read_text() for file in Path(deepbelief.__file__).parent.rglob("*.py")}
    assert [name for name, text in files.items() if re.search(r"torch\.(ops|_)|ops\.aten", text)] == ["private.py"]
    assert [name for name, text in files.items() if re.search(r'[=!]= "(bernoulli|gaussian|relu)"', text)] == []
