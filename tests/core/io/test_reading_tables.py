"""A table means the same however it was saved."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies as st

from mltk import MltkError
from mltk.core.io import source, table, tables
from mltk.core.io.numbers import read_numbers
from mltk.core.io.tables import read_blocks, read_table
from mltk.core.settings import ReadOptions

CLEAN = "zip,price,plan\n01234,1.5,None\n98765,20.25,Café\n00501,,Gold plus\n"
FRAME = pd.DataFrame(
    {
        "zip": ["01234", "98765", "00501"],
        "price": [1.5, 20.25, None],
        "plan": ["None", "Café", "Gold plus"],
    }
)


def read(text, name="table.csv", expected=(), **reading):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(name, ReadOptions(**reading), expected)


def assert_is_the_table(found):
    assert list(found.cells) == ["zip", "price", "plan"]
    assert list(found["zip"].texts()) == ["01234", "98765", "00501"]
    assert list(found["plan"].texts()) == ["None", "Café", "Gold plus"]
    assert found["plan"].present().all()
    np.testing.assert_array_equal(read_numbers(found["price"]).checked(), [1.5, 20.25, np.nan])


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("20.25", '"20,25"'),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Customers\n\n" + CLEAN,
    "padded title": "Customers,,\n,,\n" + CLEAN,
    "title with a comma": "Customers, March 2024\n" + CLEAN,
    "comments": "# made by a script\n# version 2\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on data alone": CLEAN.replace("\n", ",\n").replace("plan,", "plan"),
    "empty first column": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "stray spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace(",Café", ', "Café" '),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "NA": CLEAN.replace(",,", ",NA,"),
    "question mark": CLEAN.replace(",,", ",?,"),
    "space as a cell": CLEAN.replace(",,", ", ,"),
    "dash": CLEAN.replace(",,", ",-,"),
    "footnote": CLEAN + "\nSource: the shop\n",
    "footnote with a comma": CLEAN + "\nSource: the shop, 2024\n",
    "padded footnote": CLEAN + "Source: the shop,,\n",
    "joined files with marks": "\ufeff" + CLEAN.replace("00501", "\ufeffzip,price,plan\n00501"),
    "units": CLEAN.replace("plan\n", "plan\n-,[EUR],\n"),
    "total": CLEAN + "Total,21.75,\n",
    "header again": CLEAN.replace("00501", "zip,price,plan\n00501"),
}


@pytest.mark.parametrize("expected", [(), ["PLAN"]])
@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(form, expected):
    assert_is_the_table(read(SAVED[form], expected=expected))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.csv.gz", lambda path: FRAME.to_csv(path, index=False)),
        ("T.TSV.GZ", lambda path: FRAME.to_csv(path, index=False, sep="\t")),
        ("t.txt", lambda path: FRAME.to_csv(path, index=False, sep="\t")),
        ("t.parquet", FRAME.to_parquet),
        ("t.parquet", FRAME.set_axis([7, 2, 5]).to_parquet),
        ("t.parquet", FRAME.astype({"plan": "category", "price": "Float32"}).to_parquet),
        ("t.jsonl", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("t.json", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("t.json", lambda path: FRAME.to_json(path, orient="records", indent=2)),
        ("t.json", FRAME.to_json),
        ("t.jsonl", lambda path: FRAME.to_json(path, orient="records", indent=2)),
        ("t.xlsx", lambda path: FRAME.to_excel(path, index=False)),
        ("t.xlsx", lambda path: FRAME.to_excel(path, index=False, startrow=3, startcol=2)),
    ],
)
def test_every_format(name, save):
    save(name)
    assert_is_the_table(read_table(name, ReadOptions()))


@pytest.mark.parametrize("data", [FRAME, FRAME.to_dict("list"), FRAME.to_dict("records")])
def test_data_in_memory(data):
    assert_is_the_table(read_table(data, ReadOptions()))


def test_a_workbook_with_notes_on_its_first_sheet():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for title, rows in (("Data", FRAME.replace(np.nan, None).values), ("Old", [[1, 2, 3]])):
        sheet = book.create_sheet(title)
        for row in [FRAME.columns, *rows]:
            sheet.append(list(row))
    book.save("book.xlsx")
    assert_is_the_table(read_table("book.xlsx", ReadOptions()))
    assert len(read_table("book.xlsx", ReadOptions(sheet="old"))) == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(encoding):
    with pytest.raises(MltkError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert_is_the_table(read(CLEAN.encode(encoding), encoding=encoding))


def test_stray_quotes_lose_no_rows():
    messages = ['"Hi, he said', "plain", 'and left"', '"Yes" she said', 'a 5" nail', '"open']
    found = read("".join(f"ham\t{message}\n" for message in messages), no_header=True)
    assert list(found["2"].texts()) == messages


def test_a_cell_of_two_lines_that_each_look_like_a_row():
    address = "12 High St, Flat 2\nLondon, UK"
    assert list(read(f'id,address,y\n1,"{address}",a\n2,Leeds,b\n')["address"].texts()) == [
        address,
        "Leeds",
    ]


def test_total_as_a_category_is_no_footer():
    assert len(read("loss,cost\nPartial,1\nTotal,9\nPartial,2\nTotal,8\n")) == 4


def test_row_names_as_r_writes_them():
    assert list(read('"a","b"\n"1",5,6\n"2",7,8\n')["b"].texts()) == ["6", "8"]


def test_a_note_beside_a_workbooks_table():
    book = openpyxl.Workbook()
    for row in [FRAME.columns, *FRAME.replace(np.nan, None).values]:
        book.active.append(list(row))
    book.active["F3"] = "check this"
    book.save("book.xlsx")
    assert_is_the_table(read_table("book.xlsx", ReadOptions()))


def test_long_codes_with_gaps_keep_their_digits():
    found = read_table(pd.DataFrame({"code": [12345678902, None]}), ReadOptions())
    assert list(found["code"].texts()) == ["12345678902", ""]


def test_one_column_with_decimal_commas():
    assert list(read_numbers(read("x\n1,5\n2\n3,25\n")["x"]).checked()) == [1.5, 2, 3.25]


def test_rows_are_numbered_as_a_spreadsheet_shows_them():
    found = read('Title\n\na,b,c\n1,"two\nlines",3\n\n4,5,6\n')
    assert list(found.rows) == [4, 6]


def test_repeated_and_empty_names():
    assert list(read(",a,a\n0,1,2\n").cells) == ["Unnamed: 0", "a", "a.1"]


def test_a_repeated_heading_is_named_and_never_chosen_from(caplog):
    text = "a,b,a\n1,2,3\n4,5,6\n"
    assert list(read(text, expected=["b"])["b"].texts()) == ["2", "5"]
    assert "the header repeats 'a'" in caplog.text
    for name in "aA":
        with pytest.raises(MltkError, match="heading 'a' more than once"):
            read(text, expected=[name])[name]
    assert list(read(text, expected=["a", "a.1"])["a"].texts()) == ["1", "4"]  # As in training.
    assert list(read("a,b,a\n1,2,1\n", expected=["a"])["a"].texts()) == ["1"]
    twins = pd.DataFrame([[1, 2]], columns=["a", "a"])
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), "t.parquet")
    for data in (twins, "t.parquet"):
        with pytest.raises(MltkError, match="heading 'a' more than once"):
            read_table(data, ReadOptions(), ["a"])["a"]


def test_formulas_with_no_saved_value_are_named(caplog):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [2, "=A3*2"], [3, "=A4*2"]):
        book.active.append(row)
    book.save("book.xlsx")
    assert list(read_table("book.xlsx", ReadOptions())["b"].texts()) == ["2", "", ""]
    assert "no value was saved for 2 formulas, as in B3" in caplog.text


def test_a_json_key_that_is_left_out_is_missing():
    found = read('{"a": 1}\n\n{"a": 2, "b": true}\n', "t.jsonl")
    assert list(found["b"].texts()) == ["", "true"]
    assert list(found.rows) == [1, 3]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "no rows"),
        ("t.csv", "a,b\n", "no rows"),
        ("t.csv", "a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ("t.csv", 'a,b,c\n1,2,3\n4,"x, y,6\n7,8,9\n', "row 3: a quote"),
        ("t.csv", "a,b\n" + "1,2\n" * 300 + 'x","y\n' * 5000, "many above it open a quote"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-12], "not a whole gzip"),
        ("t.parquet", CLEAN, "Cannot read t.parquet"),
        ("t.xlsx", CLEAN, "Cannot read t.xlsx"),
        ("t.xls", CLEAN, "Save the table as"),
        ("t.jsonl", '{"a": 1}\n{oops\n', "line 2 is not JSON"),
        ("t.jsonl", '{"a": 1}\n{"a": 1, "a": 2}\n', "line 2 gives 'a' two values"),
        ("t.jsonl", "[1, 2]\n", "not an object"),
        ("t.jsonl", "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_named(name, content, message):
    with pytest.raises(MltkError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("module", "limit"), [(source, "MAX_LINE"), (table, "MAX_COLUMNS"), (tables, "MAX_CELLS")]
)
def test_limits(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(MltkError, match=r"over 2 |limit is 2"):
        read(CLEAN)


def test_blocks_are_read_one_at_a_time():
    Path("long.csv").write_text("a,b\n" + "1,2\n" * 40_000 + "1,2,3\n")
    blocks = read_blocks("long.csv", ReadOptions())
    assert len(next(blocks)) < 20_000
    with pytest.raises(MltkError, match="row 40002"):
        list(blocks)


cells = st.text("ab1,;\t\"'\n é", max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_reads_back(tmp_path_factory, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("p", "q", "r"), *rows])
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    found = read(text.getvalue(), path, ["p"])
    assert list(zip(*(found[name].texts() for name in "pqr"), strict=True)) == rows
