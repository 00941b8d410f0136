"""Boxes, masks and defects, from a folder to the file, the server and its page."""

import base64
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from playwright.sync_api import expect
from safetensors.numpy import load_file
from sklearn.metrics import jaccard_score, roc_auc_score
from starlette.testclient import TestClient

import mltk
from mltk.core.analysis.report import page as report_page
from mltk.core.errors import recording
from mltk.core.runs import store
from mltk.exports.unexported import UnexportedModel
from mltk.plugins import Task, records
from mltk.plugins.heads.defects import AlarmOptions, Defects
from mltk.plugins.kinds.image.dense import canvas
from mltk.plugins.kinds.image.dense.crops import Crops

SIZES = [(96, 64), (120, 90), (64, 80)]


@pytest.fixture(scope="module")
def home(scenes, tmp_path_factory):
    home = tmp_path_factory.mktemp("dense")
    for part, made in {"train": scenes(30, 0, SIZES), "test": scenes(9, 1, SIZES)}.items():
        made.photos(home / f"boxes/{part}/images").voc(home / f"boxes/{part}/annotations")
        made.photos(home / f"masks/{part}/images")
        made.masks(home / f"masks/{part}/masks", lambda mask: Image.fromarray(mask * 5))
    good, bad = scenes(40), scenes(10, 1)
    for _, pixels, _ in bad:
        pixels[20:36, 60:76] = np.random.default_rng(0).integers(0, 255, (16, 16, 3)) * (0, 1, 0)
    good.photos(home / "defects/train/good")
    bad.photos(home / "defects/test/mould")
    scenes(10, 2).photos(home / "defects/test/good")
    return home


@pytest.fixture(scope="module")
def runs(home, image_model, write_report):
    """Each head on another backbone: from scratch, a Transformer and a ResNet."""
    options = {
        "boxes": {"epochs": 2, "image_size": (64, 96), "widths": (8, 16, 32, 32), "device": "cpu"},
        "masks": {"epochs": 1, "image_size": (96, 128), "pretrained": str(image_model("dinov2"))},
        "defects": {"image_size": (64, 96), "pretrained": str(image_model("resnet"))},
    }
    runs = {}
    with pytest.MonkeyPatch.context() as patched, recording() as said:
        patched.setattr(report_page, "write", write_report)
        for name, own in options.items():
            runs[name] = mltk.train("cnn", home / name, out=home / "runs" / name, **own)
            mltk.export(runs[name])
    return runs | {"said": " ".join(said)}


def stock(run, pixels):
    session = onnxruntime.InferenceSession(run.path / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"image": np.stack(pixels)}), strict=True))


@pytest.mark.parametrize("name", ["boxes", "masks", "defects"])
def test_the_file_scores_as_training_said(runs, home, name):
    said, scores = runs[name].metrics["test"], mltk.load(runs[name]).evaluate(home / name)
    assert {n: scores[n] for n in said["baseline"]} == pytest.approx(
        {n: said[n] for n in said["baseline"]}, abs=1e-3
    )
    assert scores[next(iter(said["baseline"]))] > 0.4
    mistakes = runs[name].path / "mistakes.html"
    if runs[name].metrics["valid"].get("recall") != 1:  # The detector may make none.
        assert "data:image/jpeg" in mistakes.read_text("utf-8")
    assert "image/jpeg" not in (runs[name].path / "report.html").read_text("utf-8")
    assert "could not be" not in runs["said"]


@pytest.mark.parametrize("name", ["boxes", "masks", "defects"])
def test_the_file_splits_for_a_gpu(runs, splits_alike, name):
    splits_alike(runs[name].path)


def test_a_frozen_encoder_keeps_its_published_statistics(home, image_model):
    published = load_file(image_model("resnet") / "model.safetensors")
    options = {"epochs": 1, "image_size": (32, 48), "pretrained": str(image_model("resnet"))}
    run = mltk.train("cnn", home / "masks/test", **options)
    [first] = (
        own for name, own in published.items() if name.endswith("r.normalization.running_mean")
    )
    assert (load_file(run.path / store.WEIGHTS)["encoder.bn1.running_mean"] == first).all()


@pytest.mark.parametrize("zoom", [1, 7])
def test_boxes_are_in_the_photos_own_pixels(runs, scenes, zoom):
    made = scenes(4, 5).scenes
    photos = [pixels.repeat(zoom, 0).repeat(zoom, 1) for _, pixels, _ in made]
    together = stock(runs["boxes"], photos)
    for row, (_, _, boxes) in enumerate(made):
        best = sorted(
            zip(together["boxes"][row, :2].tolist(), together["prediction"][row], strict=False)
        )
        assert [name for _, name in best] == [name for name, *_ in boxes]
        assert np.abs(np.divide([box for box, _ in best], zoom) - [b[1:] for b in boxes]).max() < 6
    alone = stock(runs["boxes"], photos[2:3])
    assert np.allclose(alone["boxes"][0], together["boxes"][2], atol=1e-2)
    assert not together["boxes"][together["prediction"] == ""].any()


def test_predict_gives_a_row_a_box_and_draws_them(runs, home, cli):
    shutil.copytree(home / "boxes/test/images", "photos")
    Path("photos/broken.png").write_bytes(b"\x89PNG")
    rows = cli("predict", runs["boxes"].path, "photos", "--draw", "drawn").table()
    assert list(rows)[:7] == ["file", "prediction", "score", "x1", "y1", "x2", "y2"]
    assert "damaged" in rows["error"][0]
    answer = stock(runs["boxes"], [np.asarray(Image.open("photos/shot001.png"))])
    own = rows[rows["file"].str.endswith("shot001.png")]
    assert np.allclose(
        own.iloc[:, 3:7].astype(float), answer["boxes"][answer["prediction"] != ""], atol=1e-3
    )
    assert Image.open("drawn/shot001.jpg").size == (120, 90)
    assert len(list(Path("drawn").iterdir())) == 9


@pytest.mark.parametrize("size", [(120, 90), (1001, 333), (7, 50), (1, 1)])
def test_a_mask_has_its_photos_size_and_the_datas_numbers(runs, scenes, size):
    [(_, pixels, _)] = scenes(1, 5, SIZES)
    pixels = np.asarray(Image.fromarray(pixels).resize(size))
    answer = stock(runs["masks"], [pixels])
    assert answer["mask"].shape == (1, *size[::-1])
    assert np.allclose(answer["shares"], [(answer["mask"] == n).mean() for n in (0, 5, 10)])
    by_torch = UnexportedModel(runs["masks"].path).call({"image": pixels[None]})
    assert (by_torch["mask"] != answer["mask"]).mean() < 1e-4


def test_written_masks_give_the_printed_score_and_replace_no_label(runs, home, scenes, cli):
    shutil.copytree(home / "masks/test", "test")
    rows = cli("predict", runs["masks"].path, "test", "--masks", "found").table()
    assert list(rows)[:4] == ["file", "share_0", "share_5", "share_10"]
    found = [np.ravel(Image.open(path)) for path in sorted(Path("found/images").iterdir())]
    true = np.concatenate([5 * mask.ravel() for mask in scenes(9, 1, SIZES).numbers()])
    wanted = jaccard_score(true, np.concatenate(found), average="macro")
    assert runs["masks"].metrics["test"]["miou"] == pytest.approx(wanted, abs=1e-4)
    assert wanted > 0.8

    cli("predict", runs["masks"].path, "test", "--masks", "found")
    refused = cli("predict", runs["masks"].path, "test/images", "--masks", "test/masks", fails=True)
    assert "would overwrite" in refused.stderr


def test_the_heat_is_on_the_defect(runs, home, scenes):
    model = mltk.load(runs["defects"])
    rows = model.predict(home / "defects/test")
    wanted = roc_auc_score(rows["file"].str.contains("mould"), rows["prediction"])
    assert runs["defects"].metrics["test"]["auc"] == pytest.approx(wanted)
    assert wanted > 0.7  # The encoder's weights are random.
    # The same scenes without their mould say where the heat has risen.
    heats = [
        stock(runs["defects"], [pixels.repeat(2, 0).repeat(2, 1) for pixels in photos])["heatmap"]
        for photos in (
            [np.asarray(Image.open(path)) for path in sorted(home.glob("defects/test/mould/*"))],
            [pixels for _, pixels, _ in scenes(10, 1)],
        )
    ]
    rise = (heats[0] - heats[1]).mean(0)
    y, x = np.unravel_index(rise.argmax(), rise.shape)
    assert rise.shape == (128, 192)
    assert abs(y - 56) < 32 and abs(x - 136) < 32  # The defect, and a cell around it.
    assert "features of small patches of the training photos" in runs["said"]


@pytest.mark.parametrize("name", ["boxes", "masks"])
def test_drift_sees_darker_photos(runs, scenes, name):
    model, photos = mltk.load(runs[name]), [pixels for _, pixels, _ in scenes(40, 7, SIZES)]
    assert not any(row["drifted"] for row in model.drift(photos))
    scores = {row["column"]: row["score"] for row in model.drift([own // 3 for own in photos])}
    assert scores["brightness"] > 0.7
    assert model.predict({"image": photos[0]}).equals(model.predict(photos[0]))


def test_going_on_with_defects_keeps_the_features_and_half_the_patches(home):
    first = mltk.train("cnn", home / "defects", image_size=(32, 64), widths=(8, 8), out="first")
    second = mltk.train("cnn", home / "defects/test/good", from_=first, out="second")
    old, new = (load_file(run.path / store.WEIGHTS) for run in (first, second))
    assert (old.pop("decoder.bank") == new["decoder.bank"]).all(1).mean() == pytest.approx(
        0.5, 0.05
    )
    assert all((own == new[name]).all() for name, own in old.items())


def test_what_needs_a_loss_says_so(runs, home):
    with pytest.raises(mltk.MltkError, match="say little of the task 'detect'"):
        mltk.diagnose(runs["boxes"])
    with pytest.raises(mltk.MltkError, match="no loss by which to rank"):
        mltk.tune("cnn", home / "defects")
    with pytest.raises(mltk.MltkError, match="no loss by which to rank"):
        mltk.compare(home / "defects", family="cnn")


def test_the_alarm_holds_its_rate_on_new_good_photos():
    random, rates, head = np.random.default_rng(0), [], Defects("label")
    for _ in range(400):
        validation = {"outputs": records(score=random.random((39, 1))), "truth": np.zeros(39)}
        rates.append(1 - head.for_export(AlarmOptions(0.1), validation).threshold)
    assert np.mean(rates) == pytest.approx(0.1, abs=0.007)
    with pytest.raises(mltk.MltkError, match=r"It takes 99 good photos held out .* Ask for 0.025"):
        head.for_export(AlarmOptions(0.01), validation)


@pytest.mark.parametrize("name", ["boxes", "masks", "defects"])
def test_the_server_answers_photos_of_several_sizes_as_the_file_does(runs, scenes, name):
    photos, sent = [pixels for _, pixels, _ in scenes(3, 5, SIZES)], []
    for pixels in photos:
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        sent.append({"image": base64.b64encode(file.getvalue()).decode()})
    with TestClient(mltk.make_app(runs[name])) as client:
        answers = client.post("/predict", content=json.dumps(sent)).json()
    for pixels, answer in zip(photos, answers, strict=True):
        wanted = {key: own[0] for key, own in stock(runs[name], [pixels]).items()}
        assert answer.keys() == wanted.keys() - {"candidates"}
        if name == "boxes":
            wanted["boxes"] = wanted["boxes"][wanted["prediction"] != ""]
        key = {"boxes": "boxes", "masks": "mask", "defects": "heatmap"}[name]
        assert np.allclose(answer[key], wanted[key], atol=1e-3)


def test_the_page_draws_over_the_photo(runs, home, serving, page):
    shown = {"boxes": "Each box", "masks": "%", "defects": "Alarm"}
    with serving(*(runs[name].path for name in shown)) as process:
        for name, text in shown.items():
            page.goto(f"{process.url}/#{name}")
            expect(page).to_have_title(name)
            page.locator("input[type=file]").set_input_files(
                home / "defects/test/mould/shot000.png"
            )
            page.get_by_role("button", name="Predict").click()
            expect(page.locator(".outcome canvas[data-drawn]")).to_be_visible(timeout=30_000)
            expect(page.locator(".outcome")).to_contain_text(text)
            assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_size_follows_the_objects_and_the_limits(image_model, monkeypatch):
    def shape(side, **limits):
        cells = np.array([json.dumps([["a", 0, 0, side, side, 0]])], object)
        wanted = canvas.Wanted.of("box", np.array([[600, 800]]), cells)
        task = replace(Task(pretrained=str(image_model("dinov2")), device="cpu"), **limits)
        return canvas.for_encoder(wanted, 100, (), task)

    def seconds(shape):
        return shape.height * shape.width / 1e6

    monkeypatch.setattr(canvas, "_seconds", seconds)
    monkeypatch.setattr(canvas, "_latency", lambda shape: 1000 * seconds(shape))
    assert shape(20).width > 1.5 * shape(300).width
    assert shape(20).width / shape(20).height == pytest.approx(4 / 3, abs=0.05)
    assert 0.05 < seconds(shape(20, max_latency=100)) < 0.1
    assert 0.15 < seconds(shape(20, max_time=40)) <= 0.2
    with pytest.raises(mltk.MltkError, match="cannot answer a photo in 5 ms"):
        shape(20, max_latency=5)


def test_a_stopped_run_keeps_the_size_that_the_clock_chose(home, image_model, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    options = {"epochs": 1, "max_time": 60, "pretrained": str(image_model("dinov2")), "out": "run"}
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(canvas, "_seconds", lambda shape: 100.0)
        patched.setattr(Crops, "fill", stop)
        mltk.train("cnn", home / "masks/test", **options)
    before = store.read_json(store.training_folder(Path("run")) / store.SCHEMA)["schema"]
    run = mltk.train("cnn", out="run", resume=True)
    assert store.read_json(run.path / store.SCHEMA)["schema"] == before


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["boxes", "masks", "defects"])
@pytest.mark.parametrize("encoder", ["resnet", "vit", "convnext", "swin", "deit", "clip"])
def test_any_encoder_will_do(home, image_model, name, encoder):
    options = {"epochs": 1, "image_size": (64, 128), "pretrained": str(image_model(encoder))}
    run = mltk.train("cnn", home / name, **options)
    scores = mltk.load(mltk.export(run)).evaluate(home / name)
    metric = next(iter(scores["baseline"]))
    assert scores[metric] == pytest.approx(run.metrics["test"][metric], abs=0.01)


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["boxes", "masks"])
def test_training_splits_between_processes(home, image_model, torchrun, name):
    words = ["--pretrained", image_model("dinov2"), "--image-size", "64x96", "--epochs", 3]
    torchrun("-m", "mltk", "train", "cnn", home / name, *words, "--out", "run")
    scores = json.loads(Path("run/run.json").read_text("utf-8"))["metrics"]["test"]
    assert scores[next(iter(scores["baseline"]))] > 0.4


@pytest.mark.parametrize("name", ["boxes", "masks", "defects"])
def test_a_caller_needs_no_mltk(runs, name, programs_run, takes_every_mode):
    takes_every_mode(runs[name].path / "model.onnx")
    wanted = {"boxes": "choices of prediction", "masks": "palette of mask", "defects": "alarm"}
    assert all(wanted[name] in printed for printed in programs_run(runs[name]))
