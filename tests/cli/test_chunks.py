import numpy as np
import pandas as pd
import pytest

from deepbelief import DBNClassifier, save
from deepbelief.cli import applying
from deepbelief.data import loading
from deepbelief.data.tables import read_chunks, read_table

ROWS = "".join(f"{n},{n / 8},{['a', 'sum', 'b'][n % 3]}\n" for n in range(60))
HEADER = "n,x,word\n"
TEXTS = {
    "joined": ("Title\n" + HEADER + "-,-,-\nm,kg,\n" + ROWS) * 2 + "Total,1,\n",
    "no header": ROWS,
    "spaces": (HEADER + ROWS).replace(",", "  "),
    "quotes": HEADER + ROWS.replace("a", '"one,\n""two""\nthree"').replace("b", '5" pipe') + "60,1,'=A1\n",
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_the_chunks_of_a_text_are_the_whole_table(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    chunks = list(read_chunks(tmp_path / "t.csv", "utf-8", 150))
    assert len(chunks) > 2
    pd.testing.assert_frame_equal(
        pd.concat(chunks, ignore_index=True), read_table(tmp_path / "t.csv"), check_dtype=False
    )


@pytest.mark.parametrize("partitions", [None, ["job"]])
def test_the_chunks_of_parquet_are_the_whole_table(tmp_path, people, partitions):
    people[0].rename_axis(None if partitions else "n").to_parquet(tmp_path / "t.parquet", partition_cols=partitions)
    chunks = list(read_chunks(tmp_path / "t.parquet", "utf-8", 1000))
    assert len(chunks) > 3
    assert pd.concat(chunks).to_dict("list") == read_table(tmp_path / "t.parquet").to_dict("list")


@pytest.mark.parametrize(("output", "has_names"), [("p.csv.gz", True), ("p.parquet", False)])
def test_predict_gives_the_same_in_chunks_and_nothing_on_an_error(
    cli, people, tmp_path, monkeypatch, output, has_names
):
    monkeypatch.chdir(tmp_path)
    X, y = people[0][["age", "income"]], np.array([1, "old"], object)[(people[0]["age"] > 45).astype(int)]
    model = DBNClassifier((8,), cv=None, pretrain_epochs=0, finetune_epochs=5, random_state=0)
    save(model.fit(X if has_names else X.to_numpy(), y), "m")
    X.sort_values("age", ignore_index=True).to_csv("t.csv")
    cli("predict", "m", "t.csv", "--proba", "-o", output)
    read = pd.read_csv if has_names else pd.read_parquet
    whole = read(output)
    monkeypatch.setattr(loading, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(applying, "_RESULT_CELLS", 140)
    cli("predict", "m", "t.csv", "--proba", "-o", output)
    pd.testing.assert_frame_equal(read(output), whole, atol=1e-6)
    with open("t.csv", "a") as file:
        file.write("1,2,3,4\n")
    assert "'1,2,3,4' has 4 cells" in cli("predict", "m", "t.csv", "-o", output, ok=False).stderr
    assert len(read(output)) == len(X)
