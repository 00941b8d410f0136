"""Photos beside a table's columns, through a tiny encoder."""

import base64
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from starlette.testclient import TestClient

import mltk
from mltk.core.errors import recording
from mltk.core.runs.loading import load_run
from mltk.plugins.kinds.image.in_table import vectors
from mltk.plugins.kinds.table.inputs import featurizer_runner


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The price follows the area, the redness of one photo and the blueness of another."""
    folder, random = tmp_path_factory.mktemp("flats"), np.random.default_rng(0)
    frame = pd.DataFrame({"area": random.uniform(0, 1, 150).round(3)})
    frame["price"] = frame["area"].copy()
    for name, channel in (("front", 0), ("garden", 2), ("street", 1)):
        frame[name] = [f"{name} {row}.png" for row in frame.index]
        levels = random.uniform(0, 1, len(frame))
        if name == "street":  # Random levels could follow the price by chance.
            levels = frame["price"].rank() % 5 / 4
        for row, level in enumerate(levels):
            pixels = random.integers(0, 40, (*random.integers(20, 50, 2), 3), np.uint8)
            pixels[..., channel] += int(200 * level)
            Image.fromarray(pixels).save(folder / frame[name][row])
            frame.loc[row, "price"] += level * (name != "street")
    frame.loc[::10, "garden"] = ""
    frame.to_csv(folder / "flats.csv", index=False)
    return folder / "flats.csv"


@pytest.fixture(scope="module")
def run(table, image_model):
    with recording() as notices:
        options = {"member": "linear", "pretrained": str(image_model("vit"))}
        run = mltk.train("auto", table, target="price", out=table.parent / "run", **options)
    assert "Left out the photos of 'street', which did not help in validation." in notices
    mltk.export(run)
    return run


def pixels(path):
    return (
        np.asarray(Image.open(path))[None] if path.is_file() else np.zeros((1, 1, 1, 3), np.uint8)
    )


def test_the_photos_that_help_are_inputs_of_one_encoder(run):
    assert list(mltk.load(run).ports("inputs")) == ["area", "front", "garden"]
    assert run.metrics["valid"]["r2"] > 0.75  # The area alone gives a third.
    assert (
        sum(node.op_type == "Conv" for node in onnx.load(run.path / "model.onnx").graph.node) == 1
    )


def test_the_vectors_are_those_of_transformers(run, table, image_model):
    import transformers

    photos = load_run(run).spec.preprocessor.further[0].featurizer
    images = [Image.open(table.parent / f"front {n}.png").resize((32, 32)) for n in (0, 0, 1)]
    batch = np.stack([*images, np.zeros((32, 32, 3), np.uint8)])
    run = featurizer_runner(
        photos, lambda v: vectors.add_vectors(photos.resizing, photos.encoder, [*v.values()])
    )
    front, garden = run({"front": batch, "garden": batch[::-1].copy()})
    scaled = torch.tensor((batch[:3] / 255 - [0.4, 0.5, 0.6]) / [0.2, 0.25, 0.3]).float()
    network = transformers.AutoModel.from_pretrained(image_model("vit"))
    expected = network(scaled.permute(0, 3, 1, 2)).last_hidden_state[:, 0].detach()
    expected = np.pad(torch.nn.functional.normalize(expected), ((0, 1), (0, 0)))
    np.testing.assert_allclose(np.stack([front, garden[::-1]]), [expected] * 2, atol=1e-5)


def test_predict_the_server_and_onnxruntime_agree(run, table):
    frame, session = (
        pd.read_csv(table, keep_default_na=False)[:3],
        onnxruntime.InferenceSession(run.path / "model.onnx"),
    )
    expected, sent = mltk.load(run).predict(table)["prediction"][:3], []
    for row, answer in zip(frame.itertuples(), expected, strict=True):
        paths = {name: table.parent / getattr(row, name) for name in ("front", "garden")}
        feeds = {name: pixels(path) for name, path in paths.items()}
        feeds["area"] = np.float32([row.area])
        np.testing.assert_allclose(session.run(None, feeds)[0], answer, atol=1e-5)
        files = {
            n: base64.b64encode(p.read_bytes()).decode() if p.is_file() else None
            for n, p in paths.items()
        }
        sent.append(files | {"area": row.area})
    none = [
        session.run(None, feeds | dict.fromkeys(paths, np.zeros((1, n, n, 3), np.uint8)))
        for n in (0, 5)
    ]
    assert none[0] == none[1]
    with TestClient(mltk.make_app(run)) as client:
        reply = client.post("/explain", json=sent).json()
        refusal = client.post("/predict", json=sent[1] | {"front": str(paths["front"])})
    np.testing.assert_allclose([answer["prediction"] for answer in reply], expected, atol=1e-5)
    for answer in reply:
        assert answer["effect_base"] + sum(answer["effects"].values()) == pytest.approx(
            answer["prediction"], abs=1e-4
        )
    assert reply[0]["effects"]["garden"] == 0 != reply[1]["effects"]["garden"]
    assert refusal.status_code == 422 and "'front'" in refusal.text  # A path is never opened.


def test_a_photo_that_cannot_be_opened_is_named_and_counts_as_missing(run, table, cli):
    Path("cut.png").write_bytes((table.parent / "front 1.png").read_bytes()[:200])
    frame = pd.DataFrame(
        {"area": 0.5, "front": table.parent / "front 1.png", "garden": ["", "cut.png", "gone.png"]}
    )
    frame.to_csv("new.csv", index=False)
    result = cli("predict", run, "new.csv")
    assert result.table()["prediction"].nunique() == 1
    assert "'cut.png' in row 3: it cannot be read" in result.stderr
    assert "'gone.png' in row 4: it does not exist" in result.stderr


def test_drift_sees_photos_go_missing(run, table, monkeypatch):
    monkeypatch.chdir(table.parent)
    frame = pd.read_csv(table).assign(garden="")
    drifted = {row["column"] for row in mltk.load(run).drift(frame) if row["drifted"]}
    assert "garden" in drifted and "front" not in drifted


def test_the_page_takes_a_photo_and_a_missing_one(run, table, serving, page):
    frame = pd.DataFrame({"area": 0.5, "front": [str(table.parent / "front 1.png")], "garden": ""})
    expected = mltk.load(run).predict(frame)["prediction"][0]
    with serving(run) as server, page.expect_response("**/explain") as response:
        page.goto(server.url)
        page.get_by_label("area").fill("0.5")
        page.get_by_label("front").set_input_files(frame["front"][0])
        page.get_by_role("button", name="Predict").click()
        page.get_by_role("heading", name="Why").wait_for()
    assert response.value.json()["prediction"] == pytest.approx(expected, abs=1e-5)
    assert "data:" not in page.locator("#example .outcome").inner_text()


def test_a_caller_gives_grey_or_rgba_pixels(run, table, programs_run):
    programs_run(run)
    random, session = (
        np.random.default_rng(0),
        onnxruntime.InferenceSession(run.path / "model.onnx"),
    )
    Image.fromarray(random.integers(0, 256, (30, 40, 4), np.uint8)).save("front.png")
    Image.fromarray(random.integers(0, 256, (20, 20), np.uint8)).save("garden.png")
    row = {"area": 0.5, "front": "front.png", "garden": "garden.png"}
    feeds = {name: np.atleast_3d(Image.open(row[name]))[None] for name in ("front", "garden")}
    [found] = session.run(None, feeds | {"area": np.float32([0.5])})
    np.testing.assert_allclose(
        found, mltk.load(run).predict(pd.DataFrame([row]))["prediction"], 1e-5
    )
