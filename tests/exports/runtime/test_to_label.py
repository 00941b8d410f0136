"""`predict --to-label`, and the way back through `train --labels`."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

import mltk
from mltk.core.contract.family import load_family
from mltk.core.errors import MltkError, recording
from mltk.core.io import labelling
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare


@pytest.fixture(scope="module")
def pile(shop):
    return shop.assign(Churn=shop["Churn"].where(shop.index < 100))


def test_the_rows_are_unsure_and_have_no_label(shop_run, pile):
    model = mltk.load(shop_run)
    chosen, margins = (
        model.predict(pile, to_label=20),
        model.predict(pile)["probability_Left"] - 0.5,
    )
    assert list(chosen) == ["row", "Age", "Monthly Fee", "Plan", "Joined", "Churn", "prediction"]
    assert chosen["row"].is_unique and chosen["row"].min() >= 100 and (chosen["Churn"] == "").all()
    assert (
        chosen["Monthly Fee"].astype(float).tolist() == pile["Monthly Fee"][chosen["row"]].tolist()
    )
    assert chosen["row"][0] == margins[100:].abs().idxmin()
    assert margins[chosen["row"]].abs().max() <= margins[100:].abs().nsmallest(200).max()


def test_copies_and_near_copies_are_asked_for_once(shop_run, pile):
    model = mltk.load(shop_run)
    hardest = pile.loc[model.predict(pile, to_label=1)["row"].repeat(150)]
    near = hardest.assign(**{"Monthly Fee": hardest["Monthly Fee"] + np.arange(150) / 1000})
    chosen = model.predict(pd.concat([hardest, hardest, near, pile[100:]]), to_label=10)
    assert len(chosen) == 10 and (chosen["row"] < 450).sum() <= 1


def test_rows_are_counted_across_blocks_and_a_number_gets_variety(mass_run, penguins):
    many = pd.concat([penguins.dropna()] * 60, ignore_index=True)
    many.loc[[5, 19_000], "body_mass_g"] = None
    assert sorted(mltk.load(mass_run).predict(many, to_label=9)["row"]) == [5, 19_000]
    with pytest.raises(MltkError, match="Every row has its 'body_mass_g'"):
        mltk.load(mass_run).predict(penguins.dropna(), to_label=3)


def test_the_loop(shop, pile, cli):
    pile.to_csv("pile.csv", index=False)
    train = (
        "train",
        "linear",
        "pile.csv",
        "--target",
        "Churn",
        "--onnx",
        "--out",
        "run",
        "--overwrite",
    )
    cli(*train)
    cli("predict", "run", "pile.csv", "--to-label", 30, "-o", "first.csv")
    first = pd.read_csv("first.csv")
    first["Churn"] = shop["Churn"][first["row"]].to_numpy()
    first.loc[:4, "Churn"] = None
    first.rename(columns=str.upper).iloc[:, ::-1].to_csv("first.csv", index=False, sep=";")
    assert "Skipped 475 rows" in cli(*train, "--labels", "first.csv").stderr
    held = json.loads(Path("run/split.json").read_text("utf-8"))[
        "valid_rows"
    ]  # The header is row 1.
    assert 20 <= len(held) <= 50 and max(held) < 102
    second = cli("predict", "run", "pile.csv", "--to-label", 500).table()
    assert set(second["row"]) == set(range(100, 600)) - set(first["row"][5:])
    for data in ("pile.csv", shutil.copy("pile.csv", "other.csv")):
        again = cli("predict", "run", data, "--to-label", 5, "-o", "first.csv", fails=True)
        assert "would overwrite an input" in again.stderr

    unexported = mltk.train("linear", "pile.csv", target="Churn", labels=["first.csv"])
    assert set(unexported.predict("pile.csv", to_label=500)["row"]) == set(second["row"])


def test_no_output_replaces_a_file_that_is_read_from_a_folder(cli, shop):
    (folder := Path("parts")).mkdir()
    for n in range(2):
        shop[n::2].to_csv(folder / f"{n}.csv", index=False)
    before = (folder / "1.csv").read_bytes()
    mltk.export(run := mltk.train("linear", folder, target="Churn"))
    for command in (["predict", run, folder], ["review", run]):
        assert "overwrite an input" in cli(*command, "-o", "parts/1.csv", fails=True).stderr
        assert (folder / "1.csv").read_bytes() == before
        cli(*command, "-o", "parts/_answers.csv")  # It is no part, so it may be replaced.


def test_labels_find_their_rows_after_a_sort_or_by_an_id(cli):
    texts = [f"message {n}" for n in range(30)]
    data = pd.DataFrame({"Ticket ID": [f"{n:03}" for n in range(30)], "text": texts, "by": "web"})
    pd.DataFrame(
        {"row": [2, 29], "text": texts[2::27], "by": "web", "y": "fee", "prediction": "a"}
    ).to_excel("my next.xlsx", index=False)
    Path("by id.csv").write_text("ticket id;Y\n7;card_arrival\n2;card_arival\n")
    for frame in (data, data[::-1], data.drop(index=20)):
        table = read_table(frame, ReadOptions())
        merged, _, chosen = labelling.with_labels(
            table, [Path("my next.xlsx"), Path("by id.csv")], "y"
        )
        found = {t: y for t, y in zip(frame.text, merged["y"].texts(), strict=True) if y}
        assert found == {texts[2]: "card_arival", texts[7]: "card_arrival", texts[29]: "fee"}
        assert sorted(frame.text[chosen]) == texts[2::27]
    data.assign(y=["card_arrival", "fee"] * 15).to_csv("data.csv", index=False)
    both = "--labels", "my next.xlsx", "--labels", "by id.csv"
    said = cli("train", "rnn", "data.csv", "--target", "y", *both, "--epochs", 1).stderr
    assert "new label 'card_arival'. If that is 'card_arrival'" in said
    with pytest.raises(MltkError, match="'message 29' is in no row"):
        labelling.with_labels(read_table(data[:29], ReadOptions()), [Path("my next.xlsx")], "y")


@pytest.mark.parametrize("split", [{"order": "Monthly Fee"}, {"group": "Plan"}], ids=str)
def test_chosen_rows_never_bend_a_split_by_time_or_group(shop, shop_run, pile, split):
    chosen = mltk.load(shop_run).predict(pile, to_label=80)
    chosen.assign(Churn=shop["Churn"][chosen["row"]].to_numpy()).to_csv("next.csv", index=False)
    given = {"data": pile, "target": "Churn", "labels": ["next.csv"], **split}
    with recording() as said:
        found = prepare(resolve_config(load_family("mlp"), given, None)).split
    assert "the score will be too low" in " ".join(said)
    [column] = split.values()
    train, valid = (
        found.examples.table[column].texts()[found.places[p]] for p in ("train", "valid")
    )
    assert not {*train} & {*valid}
    assert "group" in split or train.astype(float).max() < valid.astype(float).min()


def test_the_file_trains_by_itself_and_by_way_of_label_studio(shop, shop_run, pile, cli):
    chosen = mltk.load(shop_run).predict(pile, to_label=60)
    truth = shop["Churn"][chosen["row"]].tolist()
    tasks = [
        {
            "id": n,
            "data": data,
            "annotations": [{"result": [{"from_name": "Churn", "value": {"choices": [label]}}]}],
        }
        for n, (data, label) in enumerate(zip(chosen.to_dict("records"), truth, strict=True))
    ]
    Path("export.json").write_text(json.dumps(tasks))
    for data in (chosen.assign(Churn=truth), "export.json"):
        model = mltk.load(mltk.export(mltk.train("linear", data, target="Churn")))
        assert set(model.ports("inputs")) == {"Age", "Monthly Fee", "Plan", "Joined"}
    shop.drop(columns="Churn").to_csv("bare.csv", index=False)
    assert "Took 60 labels" in cli("train", "linear", "bare.csv", "--labels", "export.json").stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Size,Churn\n1,Left", "has no column 'row'"),
        ("row,Churn\n600,Left", "'600' is not the number of a row"),
        ("row,Churn\n1.5,Left", "is not the number of a row"),
        ("row,Churn\n200,", "has no label in 'Churn'"),
    ],
)
def test_bad_labels(pile, content, cause):
    Path("labels.csv").write_text(content)
    with pytest.raises(MltkError, match=cause):
        mltk.train("linear", pile, target="Churn", labels=["labels.csv"])


def test_the_server_and_its_page_choose_the_same(shop_run, pile, stored, serving, page):
    pile.to_csv("pile.csv", index=False)
    wanted = mltk.load(shop_run).predict("pile.csv", to_label=7)["row"].tolist()
    with TestClient(mltk.make_app(shop_run)) as client:
        reply = client.post("/upload?to_label=7", content=Path("pile.csv").read_bytes())
        assert pd.read_csv(io.StringIO(reply.text))["row"].tolist() == wanted
        assert client.post("/upload?to_label=-1", content="Age\n1").status_code == 422
    with pytest.raises(MltkError, match="one answer for each row"):
        mltk.load(stored / "words").predict(["a b"], to_label=1)
    with serving(shop_run.path) as process:
        page.goto(process.url)
        page.get_by_text("Choose rows to label").click()
        page.get_by_label("how many").fill("7")
        page.locator("#upload input[type=file]").set_input_files("pile.csv")
        expect(page.get_by_text("7 rows to label in pile.csv")).to_be_visible()
