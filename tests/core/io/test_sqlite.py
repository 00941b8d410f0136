"""A table in SQLite means what it does in a CSV file, and the database is left as it was."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mltk
from mltk.core import files
from mltk.core.errors import MltkError, recording
from mltk.core.io.tables import read_table
from mltk.core.runs.loading import load_run
from mltk.core.settings import ReadOptions
from mltk.core.training.reopen import reopen


def database(path="shop.db", script="", **frames):
    with closing(sqlite3.connect(path)) as connection:
        for name, frame in frames.items():
            frame.to_sql(name, connection, index=False)
        connection.executescript(script)
    return Path(path)


def workbook(path="shop.xlsx", **frames):
    with pd.ExcelWriter(path) as book:
        for name, frame in frames.items():
            frame.to_excel(book, sheet_name=name, index=False)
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
        before = files.fingerprint(Path("live.db"))
        writer.executescript("UPDATE t SET a = 8")
        assert cells("live.db") == {"a": ["8"]}
        assert files.fingerprint(Path("live.db")) != before


def test_nothing_is_made_beside_it_in_a_read_only_folder(monkeypatch):
    path = database(script="PRAGMA journal_mode=WAL; CREATE TABLE t(a); INSERT INTO t VALUES (7)")
    monkeypatch.setattr("os.access", lambda *_: False)
    assert cells(path) == {"a": ["7"]} and list(Path().iterdir()) == [path]


def test_binary_cells_other_encodings_and_an_index_on_json():
    script = """
        CREATE TABLE t (doc, photo, town); CREATE INDEX i ON t (json_extract(doc, '$.a'));
        INSERT INTO t VALUES ('{"a": 1}', x'89504e47', CAST(x'4bf66c6e' AS TEXT));
    """
    with recording() as notices:
        found = cells(database(script=script), encoding="cp1252")
    assert (found["photo"], found["town"]) == ([""], ["Köln"])
    assert "'photo' has binary data" in notices[0]


def test_one_of_several_tables_must_be_named():
    rows = pd.DataFrame({"Age": [31, 45], "Churn": ["no", "yes"]})
    path = database(script="CREATE VIEW old AS SELECT Age FROM people WHERE Age > 40", people=rows)
    assert cells(path, table="OLD") == {"Age": ["45"]}
    with pytest.raises(MltkError, match=r"the tables 'old', 'people'\. Name DATA's with --table"):
        cells(path, ["Churn"])
    with pytest.raises(MltkError, match=r"no table 'peple'\. Did you mean 'people'"):
        cells(path, table="peple")


@pytest.mark.parametrize("save", [database, workbook])
def test_the_test_rows_are_never_the_training_table(shop, save):
    path = save(past=shop[:500], later=shop[500:])
    options = {"target": "Churn", "table": "past"}
    with pytest.raises(MltkError, match="with --table and --test-table"):
        mltk.train("linear", path, test=path, **options)
    other = save(path.with_stem("new"), fresh=shop[500:])
    for more in ({"test_table": "later"}, {"test": other}):
        assert mltk.train("linear", path, **options, **more).metrics["test"]["examples"] == 100
    with pytest.raises(MltkError, match=r"has no \w+ 'later'"):
        mltk.train("linear", other, target="Churn", test_table="later")
    shop.to_csv("shop.csv", index=False)
    for data, more in (("shop.csv", {}), (other, {"valid": "shop.csv"})):
        with pytest.raises(MltkError, match=r"shop\.csv is no database"):
            mltk.train("linear", data, target="Churn", valid_table="later", **more)


@pytest.mark.parametrize("test", ["later", "last"])
def test_the_test_rows_are_never_those_that_validate(shop, test):
    path = database(past=shop[:400], later=shop[400:500], last=shop[500:])
    with recording() as notices:
        run = mltk.train(
            "linear", path, target="Churn", table="past", valid_table="later", test_table=test
        )
    assert any("rows of --valid" in notice for notice in notices) == (test == "later")
    assert ("test" in run.metrics) == (test == "last")


def test_a_workbooks_first_sheet_is_known_by_its_name(shop, cli):
    path = workbook(past=shop[:500], later=shop[500:])
    with pytest.raises(MltkError, match="would score the training rows, of the table 'past'"):
        mltk.train("linear", path, target="Churn", test_table="past")
    mltk.export(run := mltk.train("linear", path, target="Churn"))
    assert "was trained on" in cli("evaluate", run, path, "--sheet", "Past").stderr
    result = cli("evaluate", run, path, "--table", "later", "--json")
    assert result.json()["examples"] == 100 and "was trained on" not in result.stderr


def test_the_other_tables_follow_the_data_to_another_file(shop):
    path = database(past=shop[:400], near=shop[400:500], later=shop[500:])
    options = {"target": "Churn", "table": "past", "valid_table": "near", "test_table": "later"}
    run = mltk.train("linear", path, **options)
    config = run.path / "config.toml"
    new = database("new.db", past=shop[:400], near=shop[400:470], later=shop[540:])
    scores = mltk.train("linear", new, config=config).metrics
    assert (scores["valid"]["examples"], scores["test"]["examples"]) == (70, 60)
    shop[:30].to_csv("few.csv", index=False)
    assert mltk.train("linear", config=config, test="few.csv").metrics["test"]["examples"] == 30
    moved = path.rename("moved.db")
    assert reopen(load_run(run), moved)[1].datasets.keys() == {"train", "valid"}
    assert len(reopen(load_run(run), moved, new, "later")[1].datasets["test"]) == 60
    assert mltk.train("linear", moved, config=config, test=new).metrics["test"]["examples"] == 60
    run = mltk.train("linear", moved, test=new, **options)
    assert len(reopen(load_run(run), test_table="later")[1].datasets["test"]) == 100


def test_a_workbook_beside_a_database(shop):
    path = database(past=shop[:400], later=shop[400:470])
    book = workbook(past=shop[:300], later=shop[300:])
    lone = workbook("lone.xlsx", Sheet1=shop[500:], Sheet2=pd.DataFrame())

    def validated(*data, **options):
        run = mltk.train("linear", *data, target="Churn", **options)
        return run, run.metrics["valid"]["examples"]

    assert validated(path, table="past", valid=lone)[1] == 100
    run, count = validated(book, sheet="past", valid=path, table="later")
    assert count == 70
    again, _ = validated(config=run.path / "config.toml", table="later", valid=lone)
    assert '\nsheet = "past"' not in (again.path / "config.toml").read_text()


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
    train = ["train", "linear", path, "--table", "customers", "--target", "again"]
    refusal = cli(*train, "--events", path, fails=True).stderr
    assert "each other with --valid-table, --test-table or --event-table" in refusal
    book = workbook(orders=log, customers=rows)
    mltk.train("linear", book, sheet="customers", events=book, target="again")
    with pytest.raises(MltkError, match="Name with --event-table"):
        mltk.train("linear", workbook(customers=rows, orders=log), events=book, target="again")
    alone = ["train", "linear", database("one.db", customers=rows), "--target", "again"]
    assert "has no table 'orders'" in cli(*alone, "--event-table", "orders", fails=True).stderr
    said = cli(*train, "--event-table", "orders", "--out", "run", "--onnx").stdout
    assert said.endswith("--table customers --event-table orders\n")
    log.to_csv("orders.csv", index=False)
    predict = ["predict", "run", path, "--table", "later", "--events", "orders.csv"]
    assert "overwrite an input" in cli(*predict, "-o", "orders.csv", fails=True).stderr
    evaluate = ["evaluate", "run", path, "--event-table", "orders", "--json"]
    assert "was trained on" in cli(*evaluate, "--table", "Customers").stderr
    result = cli(*evaluate, "--table", "later")
    assert result.json()["accuracy"] == 1 and "was trained on" not in result.stderr


def test_answers_never_replace_a_database(cli, shop, shop_run):
    before = (path := database(customers=shop)).read_bytes()
    shop.to_csv("new.csv", index=False)
    refusal = cli("predict", shop_run, "new.csv", "-o", path, fails=True).stderr
    assert "Cannot write shop.db" in refusal
    Path("log.csv").write_text("id,date\n1,2024-01-31\n")
    unread = ["predict", shop_run, "new.csv", "--events", "log.csv", "-o", "log.csv"]
    assert "overwrite an input" in cli(*unread, fails=True).stderr
    assert path.read_bytes() == before
