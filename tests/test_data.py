import gzip
import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from conftest import idx_bytes

from deepbelief.data import download
from deepbelief.data.dataset import Dataset, load_dataset
from deepbelief.data.idx import read_idx
from deepbelief.data.reading import Reading
from deepbelief.data.writing import write_table
from deepbelief.estimators.schema import Schema

CLEAN = "size,day,town,label\n1.5,2024-01-13,Oslo,007\n1200.25,2024-02-01,Bern,yes\n,2024-03-05,Oslo,007\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": SEMICOLONS,
    "grouped digits": SEMICOLONS.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n  \n"),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Oslo", ', "Oslo"'),
    "empty column": CLEAN.replace("\n", ",\n"),
    "question mark": CLEAN.replace("\n,", "\n?,"),
    "n/a": CLEAN.replace("\n,", "\nN/A,"),
    "upper-case target": CLEAN.replace("label", "LABEL"),
    "day first": CLEAN.replace("2024-01-13", "13/01/2024")
    .replace("2024-02-01", "01/02/2024")
    .replace("2024-03-05", "05/03/2024"),
    "rule under the header": CLEAN.replace("label\n", "label\n---,-,,\n"),
    "total": CLEAN + "Total,,,\n",
}


def read(tmp_path, text, **options):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_dataset(tmp_path / "t.csv", Reading("label", **options))


def assert_is_clean_table(data):
    np.testing.assert_array_equal(data.X[["size", "day"]], [[1.5, 19735], [1200.25, 19754], [np.nan, 19787]])
    assert (list(data.X["town"]), list(data.y), data.X.shape) == (
        ["Oslo", "Bern", "Oslo"],
        ["007", "yes", "007"],
        (3, 3),
    )


@pytest.mark.filterwarnings("ignore:The last row")
@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(tmp_path, name):
    assert_is_clean_table(read(tmp_path, VARIANTS[name]))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.tsv.gz", "t.xlsx", "t.parquet"])
def test_other_formats(tmp_path, name):
    write_table(read(tmp_path, CLEAN).table, tmp_path / name)
    assert_is_clean_table(load_dataset(tmp_path / name, Reading("label")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,label\n", "no rows"),
        ("a,a,label\n1,2,3\n", "more than one column is named 'a'"),
        (CLEAN + "1,2\n", "'1,2' has 2 cells"),
        ("a;label\n1,234;x\n5,678;y\n", "'1,234' may hold a decimal comma.*--decimal"),
        ("a,label\n01/02/2024,x\n03/04/2024,y\n", "day or the month"),
        (CLEAN.replace("Bern", "Zürich").encode("cp1252"), "--encoding"),
        ("a,b\n1,2\n", "no column 'label'.*a, b"),
    ],
)
def test_unclear_files_are_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)


def test_options_and_other_columns_settle_the_decimal_mark(tmp_path):
    assert read(tmp_path, "a;label\n1,234;x\n", decimal=".").X["a"][0] == 1234
    assert read(tmp_path, "a;b;c;label\n1,234;1.234;0,5;x\n").X.iloc[0].tolist() == [1.234, 1234, 0.5]


def test_negative_numbers_as_accountants_write_them(tmp_path):
    data = read(tmp_path, "a;label\n(1,5);x\n2,5-;y\n-3;x\n(€1.200,00);y\n4;x\n")
    assert data.X["a"].tolist() == [-1.5, -2.5, -3, -1200, 4]


@pytest.mark.parametrize(
    ("typed", "meant", "verdict"),
    [
        ("Oslo Oslo OSLO Oslo. no no No", "Oslo Oslo Oslo Oslo no no no", "the same"),
        ("AA AA Aa aa", "AA AA Aa aa", "different"),
        ("AABB aabb AaBb", "AABB aabb AaBb", "different"),
    ],
)
def test_letter_case_splits_codes_but_not_words(tmp_path, typed, meant, verdict):
    with pytest.warns(UserWarning, match=f"count as {verdict}"):
        data = read(tmp_path, "a,b,label\n" + "".join(f"{word},1,{word}\n" for word in typed.split()))
    with pytest.warns(UserWarning, match=f"'a'.*count as {verdict}"):
        schema = Schema.learn(data.X)
    assert list(data.y) == meant.split()
    assert list(schema.to_table(schema.to_matrix(data.X), None)[0]) == meant.split()


def test_strays_and_ids_are_reported(tmp_path):
    rows = "".join(f"{n},user-{n},{'oops' if n == 3 else n / 7},{n % 2}\n" for n in range(40))
    with pytest.warns(UserWarning, match="'oops'|IDs") as notes:
        data = read(tmp_path, "id,name,x,label\n" + rows)
    assert len(notes) == 2
    np.testing.assert_array_equal(data.X, [[np.nan if n == 3 else n / 7] for n in range(40)])


@pytest.mark.parametrize(
    ("targets", "is_regression"),
    [([0, 1] * 50, False), (list(range(26)) * 20, False), (np.arange(100) / 3, True), (np.arange(100) * 7, True)],
)
def test_the_task_is_told_from_the_target(tmp_path, targets, is_regression):
    assert read(tmp_path, "a,label\n" + "".join(f"1,{t}\n" for t in targets)).is_regression == is_regression


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_formulas_are_written_as_text(tmp_path, name):
    write_table(pd.DataFrame({"=a": ["=1+1", "-1", "+", "@SUM(1)"], "label": list("wxyz")}), tmp_path / name)
    quote = "'" if name == "t.csv" else ""
    assert list(load_dataset(tmp_path / name).table[f"{quote}=a"]) == [f"{quote}=1+1", "-1", "+", f"{quote}@SUM(1)"]


def test_arrays(tmp_path):
    matrix = np.arange(12.0).reshape(4, 3) / 5
    np.save(tmp_path / "a.npy", matrix)
    np.savez(tmp_path / "a.npz", X=matrix[:, :2], y=matrix[:, 2])
    for data in load_dataset(tmp_path / "a.npy", Reading("-1")), load_dataset(tmp_path / "a.npz"):
        np.testing.assert_array_equal(np.column_stack([data.X, data.y]), matrix)
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="never loaded"):
        load_dataset(tmp_path / "a.npy")


def test_shrinking_averages_areas():
    images = np.random.default_rng(0).random((3, 28, 28))
    small = Dataset(images.reshape(3, -1), image_shape=(28, 28)).shrunk(7)
    np.testing.assert_allclose(small.X, images.reshape(3, 7, 4, 7, 4).mean((2, 4)).reshape(3, 49), atol=1e-6)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_damaged_idx_file_gives_a_clear_error(tmp_path, suffix):
    rng, path = np.random.default_rng(0), tmp_path / f"images{suffix}"
    images = rng.integers(256, size=(5, 4, 3))
    content = gzip.compress(idx_bytes(images), mtime=0) if suffix else idx_bytes(images)
    path.write_bytes(content)
    np.testing.assert_array_equal(read_idx(path), images)
    for trial in range(300):
        damaged = bytearray(content)
        damaged[rng.integers(10, len(content) - 1) if suffix else rng.choice([0, 1, *range(3, 16)])] ^= (
            rng.integers(1, 128) * 2 + 1
        )
        path.write_bytes(damaged if trial % 3 else content[: rng.integers(len(content))])
        with pytest.raises(ValueError, match="images"):
            read_idx(path)


def test_downloads_are_checked_and_cached(idx_folder, tmp_path, monkeypatch):
    sums = tuple(hashlib.md5((idx_folder / name).read_bytes()).hexdigest() for name in download.FILES)
    monkeypatch.setenv("DEEPBELIEF_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=idx_folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(download.REMOTES, "mnist", download.Remote((url,), ("0" * 32,) * 4))
        with pytest.raises(OSError, match="Could not download mnist.*MD5"):
            load_dataset("mnist")
        monkeypatch.setitem(download.REMOTES, "mnist", download.Remote((url + "absent/", url), sums))
        fetched = load_dataset("mnist")
        server.shutdown()
    np.testing.assert_array_equal(load_dataset("mnist").X, fetched.X)
    assert (fetched.X.shape, len(fetched.test), fetched.X.max()) == ((900, 64), 300, 1)
