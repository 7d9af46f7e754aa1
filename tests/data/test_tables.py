import datetime
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

from deepbelief.data.loading import load_dataset
from deepbelief.data.options import ReadOptions
from deepbelief.data.tables import read_table
from deepbelief.data.writing import write_table

CLEAN = "size,day,town,label\n1.5,2024-01-13,Oslo,007\n1200.25,2024-02-01,Bern,yes\n,2024-03-05,Oslo,007\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
ALIGNED = """   size  day         town  label
    1.5  2024-01-13  Oslo  007
1200.25  2024-02-01  Bern  yes
    NaN  2024-03-05  Oslo  007
"""
FROM_R = """"size" "day" "town" "label"
"1" 1.5 2024-01-13 "Oslo" "007"
"2" 1200.25 2024-02-01 "Bern" "yes"
"3" NA 2024-03-05 "Oslo" "007"
"""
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
    "aligned with spaces": ALIGNED,
    "aligned, with a blank": ALIGNED.replace("NaN", "   "),
    "spaces and tabs": CLEAN.replace("\n,", "\nNA,").replace(",O", " \t O").replace(",", "\t"),
    "spaces and decimal commas": SEMICOLONS.replace("\n;", "\nNA;").replace(";", " "),
    "write.table": FROM_R,
    "write.table with tabs": "".join(
        f"{n or ''}{',' * bool(n)}{line}\n" for n, line in enumerate(CLEAN.split())
    ).replace(",", "\t"),
    "a saved index": "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(CLEAN.split())),
    "commented header": "# made by a logger\n# " + CLEAN,
    "joined": "".join(f"\ufeffSurvey\n{CLEAN.split()[0]}\n{line}\n" for line in CLEAN.split()[1:]),
    "units": CLEAN.replace("label\n", "label\nm2,,-,\n"),
    "full-width digits": CLEAN.replace("1.5", "\uff11\uff0e\uff15").replace("2024-01", "\uff12\uff10\uff12\uff14-01"),
    "infinity": CLEAN.replace("\n,", "\n-Infinity,"),
    "month names": CLEAN.replace("2024-01-13", '"Jan 13, 2024"').replace("2024-02-01", "1st February 2024"),
    "a serial number": CLEAN.replace("2024-02-01", "45323"),
}


def read(tmp_path, text, **options):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_dataset(tmp_path / "t.csv", ReadOptions("label", **options))


def assert_is_clean_table(data):
    np.testing.assert_array_equal(data.X.values, [[1.5, 19735, 1], [1200.25, 19754, 0], [np.nan, 19787, 1]])
    assert (data.X.names, data.X.columns[2].levels) == (("size", "day", "town"), ("Bern", "Oslo"))
    assert list(data.y) == ["007", "yes", "007"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(tmp_path, name):
    assert_is_clean_table(read(tmp_path, VARIANTS[name]))


@pytest.mark.parametrize("name", ["t.csv.gz", "t.tsv.gz", "t.xlsx", "t.parquet"])
def test_other_formats(tmp_path, name):
    (tmp_path / "t.csv").write_text(CLEAN)
    write_table(read_table(tmp_path / "t.csv"), tmp_path / name)
    assert_is_clean_table(load_dataset(tmp_path / name, ReadOptions("label")))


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
        (CLEAN + "day,size,town,label\n2024-01-13,1,Oslo,yes\n", "different orders"),
        ("a b label\n1.5 2.5 x\n1.5 y\n10.25 3.5 x\n3.5 4.5 y\n", "'1.5 y' does not have 3 cells"),
        ("a,b\n1,2\n", "no column 'label'.*a, b"),
    ],
)
def test_unclear_files_are_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)


def test_options_and_other_columns_settle_the_decimal_mark(tmp_path):
    assert read(tmp_path, "a;label\n1,234;x\n", decimal=".").X.values[0, 0] == 1234
    assert read(tmp_path, "a;b;c;label\n1,234;1.234;0,5;x\n").X.values[0].tolist() == [1.234, 1234, 0.5]


def test_negative_numbers_as_accountants_write_them(tmp_path):
    data = read(tmp_path, "a;label\n(1,5);x\n2,5-;y\n-3;x\n(€1.200,00);y\n4;x\n")
    assert data.X.values[:, 0].tolist() == [-1.5, -2.5, -3, -1200, 4]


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
    assert list(data.y) == meant.split()
    assert list(data.X.columns.to_user(data.X.values, None)[0]) == meant.split()


def test_strays_and_ids_are_reported(tmp_path):
    rows = "".join(f"{n},user-{n},{'oops' if n == 3 else n / 7},{n % 2}\n" for n in range(40))
    with pytest.warns(UserWarning, match="'oops'|IDs") as notes:
        data = read(tmp_path, "id,name,x,label\n" + rows)
    assert len(notes) == 2
    np.testing.assert_array_equal(data.X.values, [[np.nan if n == 3 else n / 7] for n in range(40)])


@pytest.mark.parametrize(
    ("targets", "is_regression"),
    [([0, 1] * 50, False), (list(range(26)) * 20, False), (np.arange(100) / 3, True), (np.arange(100) * 7, True)],
)
def test_the_task_is_told_from_the_target(tmp_path, targets, is_regression):
    assert read(tmp_path, "a,label\n" + "".join(f"1,{t}\n" for t in targets)).is_regression == is_regression


def test_arrays(tmp_path):
    matrix = np.arange(12.0).reshape(4, 3) / 5
    np.save(tmp_path / "a.npy", matrix)
    np.savez(tmp_path / "a.npz", X=matrix[:, :2], y=matrix[:, 2])
    for data in load_dataset(tmp_path / "a.npy", ReadOptions("-1")), load_dataset(tmp_path / "a.npz"):
        np.testing.assert_array_equal(np.column_stack([data.X, data.y]), matrix)
    np.save(tmp_path / "a.npy", np.array([[{}]]))
    with pytest.raises(ValueError, match="never loaded"):
        load_dataset(tmp_path / "a.npy")


NUMBERS = np.array([[0.25, -3.5, 0], [1.75, 2.5, 1], [2.5, 0.5, 1], [-4.5, 1.5, 0]])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.txt", lambda path: np.savetxt(path, NUMBERS)),
        ("t.csv", lambda path: np.savetxt(path, NUMBERS)),
        ("t.data", lambda path: np.savetxt(path, NUMBERS, "%8g", header="0 1 2")),
        ("t.csv", lambda path: np.savetxt(path, NUMBERS, delimiter=",", header="made by a logger")),
        ("t.csv", lambda path: pd.DataFrame(NUMBERS).to_csv(path)),
        ("t.csv", lambda path: pd.DataFrame(NUMBERS).to_csv(path, index=False)),
        ("t.dat", lambda path: path.write_text(pd.DataFrame(NUMBERS).to_string())),
        ("t.xlsx", lambda path: pd.DataFrame(NUMBERS).to_excel(path)),
    ],
)
def test_matrices_as_programs_save_them(tmp_path, name, write):
    write(tmp_path / name)
    data = load_dataset(tmp_path / name, ReadOptions("2"))
    np.testing.assert_array_equal(np.column_stack([data.X.values, data.y.astype(float)]), NUMBERS)


def test_arff(tmp_path):
    (tmp_path / "t.arff").write_text(
        "% a remark\n@RELATION r\n@attribute 'the size' REAL\n@ATTRIBUTE line { 1, 2}\n@attribute town string\n"
        "@attribute class {0,1.5,7}\n@DATA\n% another\n1.5, 2, 'Zürich, CH', 7\n?,1,Bern,1.5\n2.5,?,Bern,0\n",
        "utf-8",
    )
    data = load_dataset(tmp_path / "t.arff", ReadOptions(guess_target=True))
    np.testing.assert_array_equal(data.X.values, [[1.5, 1, 1], [np.nan, 0, 0], [2.5, np.nan, 0]])
    assert (data.X.names[0], data.X.columns[2].levels) == ("the size", ("Bern", "Zürich, CH"))
    assert (list(data.y), data.is_regression) == (["7", "1.5", "0"], False)


@pytest.mark.parametrize("labels", [np.array([[0, 1, 1, 0]]).T, np.array(["a", "bb", "bb", "a"], object)])
def test_matlab(tmp_path, labels):
    for content in {"X": NUMBERS, "y": labels}, {"trial": {"signals": NUMBERS, "labels": labels}}:
        scipy.io.savemat(tmp_path / "t.mat", content)
        data = load_dataset(tmp_path / "t.mat")
        np.testing.assert_array_equal(data.X, NUMBERS)
        assert list(data.y) == list(labels.ravel())
    (tmp_path / "t.mat").write_bytes(b"no MATLAB file" * 20)
    with pytest.raises(ValueError, match="t.mat is damaged"):
        load_dataset(tmp_path / "t.mat")


def test_a_parquet_folder_with_lists(tmp_path):
    table = pd.DataFrame(
        {"v": [[0.5, np.inf], None, [2.5, 3.5], [4.5, 5.5]], "site": list("aabb"), "label": list("xyxy")}
    )
    table.to_parquet(tmp_path / "t", partition_cols=["site"])
    with pytest.warns(UserWarning, match="'v_1' holds infinity"):
        data = load_dataset(tmp_path / "t", ReadOptions("label"))
    np.testing.assert_array_equal(data.X.values, [[0.5, np.nan, 0], [np.nan, np.nan, 0], [2.5, 3.5, 1], [4.5, 5.5, 1]])
    table.assign(v=[[1], [1, 2], [], []]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="'v' have from 0 to 2 entries"):
        load_dataset(tmp_path / "t.parquet")


def test_the_first_visible_sheet_keeps_its_types(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["not", "this"])
    book.active.sheet_state, sheet = "hidden", book.create_sheet()
    for row in (
        ["Survey"],
        [],
        ["size", "day", "label"],
        [6.125, datetime.date(2024, 2, 1), 1],
        ["1.200,5", 45324, "one"],
    ):
        sheet.append(row)
    book.active = 1
    book.save(tmp_path / "t.xlsx")
    data = load_dataset(tmp_path / "t.xlsx", ReadOptions("label"))
    assert (data.X.values.tolist(), list(data.y)) == ([[6.125, 19754], [1200.5, 19755]], [1, "one"])


@pytest.mark.parametrize(
    ("others", "is_missing"),
    [("DE FR US", False), ("EU APAC", False), ("yes no", True), ("1 2", True), ("CA NY TX", True)],
)
def test_na_is_missing_except_among_countries(tmp_path, others, is_missing):
    data = read(tmp_path, "a,label\n" + "".join(f"{word},{word}\n" for word in [*others.split(), "NA"]))
    assert (np.isnan(data.X.values[-1, 0]), data.y[-1]) == (is_missing, None if is_missing else "NA")


def test_a_small_file_takes_little_memory(tmp_path):
    tracemalloc.start()
    read(tmp_path, CLEAN)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26
