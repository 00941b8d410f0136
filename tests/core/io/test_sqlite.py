"""A table in SQLite means what it does in a CSV file, and the database is left as it was."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core.errors import MltkError, recording
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions


def database(path="shop.db", script="", **frames):
    with closing(sqlite3.connect(path)) as connection:
        for name, frame in frames.items():
            frame.to_sql(name, connection, index=False)
        connection.executescript(script)
    return Path(path)


def cells(path, expected=(), **reading):
    table = read_table(path, ReadOptions(**reading), expected)
    return {name: list(table[name].texts()) for name in table.cells}


@pytest.mark.parametrize("name", ["shop.db", "Shop.SQLITE", "50% #1 é.sqlite3"])
def test_it_gives_the_answers_of_the_same_rows_in_csv(shop, shop_run, name):
    path, model = database(name, customers=shop), mltk.load(shop_run)
    before = path.read_bytes()
    shop.to_csv("shop.csv", index=False)
    pd.testing.assert_frame_equal(model.predict(path), model.predict("shop.csv"))
    assert path.read_bytes() == before


def test_values_of_any_type_come_in_stored_order(monkeypatch):
    monkeypatch.setattr("mltk.core.io.sqlite.block_rows", lambda columns: 2)
    name = '"a ""b""; --"'
    script = f"""
        CREATE TABLE {name} (id INTEGER PRIMARY KEY AUTOINCREMENT, v, pad TEXT(9999));
        CREATE INDEX covering ON {name} (v, pad);
        INSERT INTO {name} (v) VALUES (9007199254740993), (NULL), (0.5), ('007'), (x'c3a9');
    """
    path = database(script=script)
    assert cells(path)["v"] == ["9007199254740993", "", "0.5", "007", "é"]


def test_rows_that_are_still_in_the_log_of_a_writer():
    with closing(sqlite3.connect("live.db")) as writer:
        writer.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t(a); INSERT INTO t VALUES (7)")
        assert cells("live.db") == {"a": ["7"]}


def test_one_of_several_tables_is_chosen():
    rows = pd.DataFrame({"Age": [31, 45], "Churn": ["no", "yes"]})
    views = "CREATE VIEW old AS SELECT Age FROM people WHERE Age > 40;"
    views += "CREATE VIEW broken AS SELECT * FROM gone"
    path = database(script=views, people=rows, orders=pd.DataFrame({"total": [5]}))
    assert cells(path, table="OLD") == {"Age": ["45"]}
    with recording() as notices:
        assert cells(path, ["churn"])["Churn"] == ["no", "yes"]
    assert "reading the table 'people'" in notices[0]
    with pytest.raises(MltkError, match=r"the tables 'old', 'people'\. Name one with --table"):
        cells(path, ["age"])
    with pytest.raises(MltkError, match=r"no table 'peple'\. Did you mean 'people'"):
        cells(path, table="peple")


def test_what_is_no_readable_table(shop):
    whole = database(customers=shop).read_bytes()
    Path("cut.db").write_bytes(whole[:6000])
    Path("text.db").write_text("a,b\n1,2\n")
    Path("shop.db.gz").write_bytes(gzip.compress(whole))
    Path("shop.dat").write_bytes(whole)
    for path, cause in {
        "cut.db": "Cannot read cut.db.*malformed",
        "text.db": "is no SQLite database",
        "shop.db.gz": "Unpack it",
        "shop.dat": r"is an SQLite database\. Give it a name that ends in \.sqlite",
        database("none.db", "CREATE TABLE t(a); DROP TABLE t"): "has no tables",
        database("empty.db", "CREATE TABLE t(a)"): "has no rows",
    }.items():
        with pytest.raises(MltkError, match=cause):
            cells(path)


def test_rows_and_their_events_in_one_database(cli):
    counts = np.arange(80) % 4
    rows = pd.DataFrame({"id": range(80), "as_of": "2024-06-01", "again": counts > 1})
    log = pd.DataFrame({"id": np.repeat(range(80), counts), "date": "2024-05-01"})
    path = database(customers=rows, later=rows[:20], orders=log)
    train = ["train", "linear", path, "--table", "customers", "--target", "again", "--events", path]
    assert "Name with --event-table" in cli(*train, fails=True).stderr
    said = cli(*train, "--event-table", "orders", "--out", "run", "--onnx").stdout
    assert said.endswith("--table customers --events shop.db --event-table orders\n")
    evaluate = ["evaluate", "run", path, "--events", path, "--event-table", "orders", "--json"]
    assert "was trained on" in cli(*evaluate, "--table", "customers").stderr
    result = cli(*evaluate, "--table", "later")
    assert result.json()["accuracy"] == 1 and "was trained on" not in result.stderr


def test_answers_never_replace_a_database(cli, shop, shop_run):
    before = (path := database(customers=shop)).read_bytes()
    shop.to_csv("new.csv", index=False)
    refusal = cli("predict", shop_run, "new.csv", "-o", path, fails=True).stderr
    assert "Cannot write shop.db" in refusal
    assert path.read_bytes() == before
