"""`/upload`, against `predict` on the same file."""

import csv
import gzip
import io
import json
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import mltk


def upload(client, name, content, **options):
    return client.post(f"/models/{name}/upload", files={"file": content}, data=options)


def as_frame(reply, **marks):
    assert reply.status_code == 200, reply.text
    return pd.read_csv(io.BytesIO(reply.content), keep_default_na=False, **marks)


def workbook(cells):
    book = openpyxl.Workbook()
    for place, value in cells.items():
        book.active[place] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_every_kind_answers_as_predict_does(client, cli, stored, subtests):
    for about in client.get("/models").json()[:-1]:
        with subtests.test(name := about["name"]):
            data = stored / name / "example.csv"
            if name in ("image", "nodes", "graphs"):  # A table of images may name any file.
                reply = upload(client, name, f"file\n{stored}/cat.png\n".encode())
                assert reply.status_code == 415 and not about["uploads"]
                continue
            wanted = cli("predict", stored / name, data).table()
            answered = as_frame(upload(client, name, data.read_bytes()))
            pd.testing.assert_frame_equal(answered[list(wanted)], wanted)
            if name not in ("words", "series"):
                assert set(pd.read_csv(data)) <= set(answered)


def test_files_as_users_save_them(client, stored, penguins):
    rows = penguins[:20].assign(note="Müller", prediction="mine")
    wanted = mltk.load(stored / "table").predict(rows)["prediction"].tolist()
    rows.to_excel("rows.xlsx", index=False, startrow=2)
    german = rows.to_csv(index=False, sep=";", decimal=",").encode("cp1252")
    route, packed = "/models/table/upload", {"Content-Encoding": "gzip"}
    zipped = client.post(f"{route}?encoding=cp1252", content=gzip.compress(german), headers=packed)
    for reply, (sep, decimal) in (
        (upload(client, "table", Path("rows.xlsx").read_bytes()), ",."),
        (upload(client, "table", german, encoding="cp1252"), ";,"),
        (zipped, ";,"),
        (upload(client, "table", rows.to_csv(index=False, sep=";").encode()), ";."),
        (upload(client, "table", rows.to_csv(index=False, sep="\t").encode("utf-8-sig")), "\t."),
    ):
        answered = as_frame(reply, sep=sep, decimal=decimal)
        assert answered["probability_Adelie"].between(0, 1).all()
        assert answered["prediction"].tolist() == wanted
        assert set(answered["note"] + answered["input_prediction"]) == {"Müllermine"}
    headless = penguins[:20].to_csv(index=False, header=False).encode()
    assert (
        list(as_frame(upload(client, "table", headless, no_header="true"))["prediction"]) == wanted
    )


def test_errors_name_only_what_an_upload_can_mend(client, penguins):
    rows = penguins[:5].astype(str)
    unread = upload(client, "table", rows.assign(year="x").to_csv(index=False).encode())
    assert unread.json()["error"].endswith("'x' is not a number.")
    cut = upload(client, "table", workbook({"A1": 1})[:200])
    assert "The workbook is damaged" in cut.json()["error"]


def test_formulas_stay_text_and_decisions_are_said(client, penguins):
    rows = penguins[:2].assign(island="Atlantis", **{"=head()": ["=1+1", "@SUM(A1)"]})
    reply = upload(client, "table", rows.to_csv(index=False).encode())
    cells = [row[len(penguins.columns)] for row in csv.reader(io.StringIO(reply.text))]
    assert cells == ["'=head()", "'=1+1", "'@SUM(A1)"]
    notes = " ".join(json.loads(reply.headers["mltk-notes"]))
    assert "'Atlantis'" in notes and "apostrophe" in notes


def zipped(size):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * size)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "options", "status", "message"),
    [
        ("table", b"", {}, 422, "The file has no rows"),
        ("table", b"a,b\n1,2\n", {}, 422, "The file lacks 7 columns"),
        ("table", b"M\xfcller\n1\n", {}, 422, "`encoding`"),
        ("table", b"a\n1\n", {"colour": "red"}, 422, "no option 'colour'"),
        ("table", b"a\n1\n", {"": "", "colour": "red"}, 422, "no option ''"),
        ("table", b"a\n1\n", {"decimal": "x"}, 422, "`decimal`"),
        ("table", b"\xd0\xcf\x11\xe0 old Excel", {}, 415, "Save the table"),
        ("table", zipped(10), {}, 422, "Cannot read the file"),
        ("table", zipped(2**21), {}, 413, "over the limit of 1 MB"),
        ("table", b"a" * 2**21, {}, 413, "over the limit of 1 MB"),
        ("series", b"x,y\n" + b"1,2\n" * 701, {}, 413, "the limit is 700"),
        ("series", workbook({"XFD1": 1, "A9999": 1}), {}, 413, "cells"),
        ("series", b"x,y\n1,2\n1,soon\n", {}, 422, "The file, row 3, column 'y'"),
        ("molecules", b"smiles\n" + (b"C" * 5000 + b"\n") * 101, {}, 413, "characters in 'smiles'"),
        ("words", b"text\n" + b"a " * 5000, {}, 413, "words or steps"),
    ],
    ids=lambda value: repr(value)[:12] if not isinstance(value, bytes) else "file",
)
def test_bad_files(client, name, content, options, status, message):
    reply = upload(client, name, content, **options)
    assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text
    assert "mltk-" not in reply.text  # The folder that the server keeps it in.


def test_a_file_at_the_limit(client):
    assert len(as_frame(upload(client, "steps", b"x,y\n" + b"1,2\n" * 700))) == 700
