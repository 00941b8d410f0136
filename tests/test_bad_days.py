"""Every reader on files that hold too little or the wrong thing, and a disk that is full."""

import csv
import errno
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import mltk
from mltk.core.io.tables import read_table
from mltk.core.runs import store
from mltk.core.settings import ReadOptions

FILES = {
    "empty.csv": b"",
    "empty.txt": b"\n\n",
    "empty.jsonl": b"",
    "empty.xlsx": b"",
    "empty.parquet": b"",
    "empty.conllu": b"",
    "header.csv": b"id,x,smiles,text,label\n",
    "row.csv": b"id,x,smiles,text,label\n1,2,CO,a b,yes\n",
    "picture.csv": b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
    "broken.png": b"\x89PNG\r\n\x1a\n",
    "cut.csv.gz": b"\x1f\x8b\x08\x00",
    "model.onnx": b"\x08\x0a\x00\x80",
    "graph/nodes.csv": b"id,label\n",
    "graph/edges.csv": b"",
    "tu/X_A.txt": b"",
    "tu/X_graph_indicator.txt": b"",
    "nothing/.keep": b"",
}
ONE_CLASS = "id,x,smiles,text,label\n" + "".join(
    f"{n // 2},{n * n % 7},{'C' * (n + 1)},a b{n},yes\n" for n in range(20)
)
READERS = {
    "table": ("mlp", {}),
    "no target": ("vae", {}),
    "image": ("cnn", {}),
    "text": ("rnn", {}),
    "words": ("rnn", {"task": "tag"}),
    "pairs": ("nat", {}),
    "language": ("transformer", {"task": "language"}),
    "series": ("rnn", {"id": "id"}),
    "graph": ("gnn", {}),
}


@pytest.fixture
def bad_files():
    for name, content in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)
    return list(dict.fromkeys(name.split("/")[0] for name in FILES))


@pytest.mark.parametrize("reader", READERS)
def test_training_names_the_file_and_leaves_nothing(bad_files, reader):
    family, options = READERS[reader]
    for name in bad_files:
        with pytest.raises(mltk.MltkError) as refused:
            mltk.train(family, name, epochs=1, **options)
        assert name in str(refused.value) or "'label'" in str(refused.value), name
    assert not Path("runs").exists()


@pytest.mark.parametrize("reader", ["table", "text", "series", "graph"])
def test_one_class(reader):
    Path("one.csv").write_text(ONE_CLASS)
    with pytest.raises(mltk.MltkError, match="'yes' throughout"):
        mltk.train(READERS[reader][0], "one.csv", **READERS[reader][1])


def test_every_model_answers_or_names_the_file(bad_files, stored, subtests):
    for run in sorted(stored.iterdir()):
        model = mltk.load(run)
        for name in bad_files:
            with subtests.test(f"{run.name}, {name}"):
                try:
                    assert len(model.predict(name)) and name in ("row.csv", "header.csv")
                except mltk.MltkError as error:
                    assert (
                        name in str(error)
                        or "can be read" in str(error)
                        or "nodes lack" in str(error)
                    )


def test_a_full_disk_loses_nothing(cli, stored, monkeypatch):
    run = Path(shutil.copytree(stored / "table", "rün 1"))
    Path("answers.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    commands = [["predict", run, run / store.EXAMPLE, "-o", "answers.csv"], ["export", run]]
    for words in (*commands, ["train", "linear", "--out", run, "--overwrite"]):
        assert "No space left" in cli(*words, fails=True).stderr
    after = {p: p.read_bytes() for p in Path().rglob("*") if p.is_file() and p.name != ".lock"}
    assert after == before


@given(
    st.lists(
        st.lists(
            st.text("ab é,;\"'\n\t1", min_size=1).map(lambda t: f"x{t}x"), min_size=3, max_size=3
        ),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, separator, ending):
    path = tmp_path_factory.mktemp("csv") / "ünï code.csv"
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=ending).writerows([list("uvw"), *rows])
    table = read_table(path, ReadOptions(), "uvw")
    assert list(map(list, zip(*(table[name].texts() for name in "uvw"), strict=True))) == rows
