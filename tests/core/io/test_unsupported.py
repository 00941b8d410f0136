"""Data that is not supported is named, and is not trained as something else."""

import gzip
import io
import pickle
import tarfile
import wave
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mltk
from mltk.core.contract.family import load_family
from mltk.core.errors import MltkError, recording
from mltk.core.io.tables import read_table
from mltk.core.io.unsupported import check_folder
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.delegation import delegate
from mltk.core.training.reading import read_data

FRAME = pd.DataFrame({"a": [1, 2], "y": [3, 4]})


def sound(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(100))


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("rows.csv", FRAME.to_csv())


def tarred(path):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("rows.csv"), io.BytesIO())


def array(path):
    with path.open("wb") as file:
        np.save(file, np.eye(2))


def workbook(path):
    FRAME.to_excel("rows.xlsx")
    Path("rows.xlsx").rename(path)


WRITERS = {
    "sound": sound,
    "an archive. Unpack": zipped,
    "an archive": tarred,
    "a NumPy array": array,
    "a workbook": workbook,
    "a Parquet file": FRAME.to_parquet,
    "an Arrow": FRAME.to_feather,
    "a file of SPSS, Stata": lambda path: FRAME.to_stata(path, version=117),
    "a pickle": lambda path: path.write_bytes(pickle.dumps(FRAME)),
    "a PDF": lambda path: Image.new("L", (4, 4)).save(path, "PDF"),
    "compressed by gzip": lambda path: path.write_bytes(gzip.compress(b"a,y\n1,2\n")),
}


@pytest.mark.parametrize("what", WRITERS)
def test_a_binary_file_is_named_by_its_content(what):
    WRITERS[what](Path("rows.db"))
    with pytest.raises(MltkError, match=rf"rows\.db is {what}"):
        mltk.train("auto", "rows.db", target="y")


def test_an_old_workbook_is_named_under_any_name():
    for name in ("a.xls", "a.xlsx", "a.csv"):
        Path(name).write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(600))
        with pytest.raises(MltkError, match="is an old or encrypted Office file"):
            read_table(name, ReadOptions())


@pytest.mark.parametrize("heading", ["ID3", "PAR1", "OggS", "RIFF", "PK", "CDF", "ARROW1"])
def test_a_heading_is_no_signature(heading):
    Path("a.csv").write_text(f"{heading},y\n1,2\n")
    assert list(read_table("a.csv", ReadOptions()).cells) == [heading, "y"]


def folder(*patterns, **texts):
    """Make four files of each pattern. `texts` gives the content of those with a suffix."""
    for path in (Path("data", pattern.format(n)) for pattern in patterns for n in range(4)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".wav":
            sound(path)
        elif path.suffix[1:] in texts:
            path.write_text(texts[path.suffix[1:]])
        else:
            Image.new("L", (8, 8)).save(path)
    return Path("data")


VOC = {"xml": "<annotation><object><bndbox></bndbox></object></annotation>"}


@pytest.mark.parametrize(("family", "suffix"), [("auto", "mp4"), ("cnn", "mp4"), ("mlp", "wav")])
def test_a_folder_that_the_family_cannot_read_is_named(family, suffix):
    data = folder(f"yes/{{}}.{suffix}", f"no/{{}}.{suffix}", "list.csv", csv="a,b", mp4="")
    with (
        recording() as notices,
        pytest.raises(MltkError, match=rf"9 files \(8 \.{suffix}, 1 \.csv\).* is (sound|video)"),
    ):
        mltk.train(family, data)
    assert not notices


@pytest.mark.parametrize(
    "patterns",
    [
        ["mask/{}.png", "no_mask/{}.png"],
        ["masks/{}_mask.png", "gloves/{}_glove.png"],
        ["cat/{}.png", "dog/{}.png", "cat/{}.xml", "dog/{}.xml"],
    ],
)
def test_class_folders_that_resemble_those_pass(patterns):
    check_folder(data := folder(*patterns, **VOC))
    config = resolve_config(load_family("cnn"), {"data": data}, None)
    assert len(read_data(config, fresh=True).examples) == 8


@pytest.mark.parametrize(("family", "run"), [("auto", "table"), ("cnn", "image"), ("gnn", "nodes")])
def test_a_folder_of_an_unknown_format_has_its_types_named(stored, family, run):
    data = folder("a/{}.ply", "b/{}.ply", "b/{}.obj", ply="", obj="")
    for use in (lambda: mltk.train(family, data), lambda: mltk.load(stored / run).predict(data)):
        with pytest.raises(MltkError, match=r"12 files \(8 \.ply, 4 \.obj\)"):
            use()


def test_a_folder_of_texts_is_not_taken_for_a_graph():
    with recording() as notices, pytest.raises(MltkError, match="Texts in a file each"):
        mltk.train("auto", folder("pos/{}.txt", "neg/{}.txt", txt="Good."))
    assert not notices


def test_tables_that_list_images_beside_columns_or_masks_or_video():
    folder("{}.png")
    names = {suffix: [f"{n}.{suffix}" for n in range(4)] for suffix in ("png", "mp4")}
    rows = pd.DataFrame({"id": range(4), "file": names["png"], "y": list("abab")})

    def read(family, frame, **options):
        frame.to_csv("data/rows.csv", index=False)
        given = {"data": "data/rows.csv", "target": "y"} | options
        return read_data(resolve_config(load_family(family), given, None), fresh=True)

    assert len(read("cnn", rows).examples) == 4
    with recording() as notices:
        read("cnn", aged := rows.assign(age=range(4)), image_column="file")
    assert "Learning from the images alone, and not from 'age'." in notices
    assert len(read("cnn", aged, drop="age").examples) == 4
    with pytest.raises(MltkError, match=r"images in 'file', and also 'age'.*--image-column"):
        read("cnn", aged)
    with pytest.raises(MltkError, match=r"names images in 'file', 'back'\. This model takes one"):
        read("cnn", aged.assign(back=names["png"]))
    for frame, named, kind in [
        (rows, {}, "image"),
        (aged, {}, "table"),
        (aged, {"weight": "age"}, "image"),
        (rows.assign(back=names["png"]), {}, "table"),
    ]:
        frame.to_csv("data/rows.csv", index=False)
        given = {"data": "data/rows.csv", "target": "y"} | named
        other = delegate(load_family("auto"), given, None)
        assert (other[1]["kind"] if other else "table") == kind
    with pytest.raises(MltkError, match="'y' names an image as each answer"):
        read("cnn", rows.assign(y=names["png"]), image_column="file")
    with pytest.raises(MltkError, match=r"'file' names files of video.*--drop file"):
        read("trees", aged.assign(file=names["mp4"]))
    assert len(read("trees", aged.assign(file=names["mp4"]), drop="file").examples) == 4
