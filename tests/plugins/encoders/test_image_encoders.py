"""Published image encoders, held to `transformers` and to Pillow."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

import mltk
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run
from mltk.plugins import build_encoder, fetch_encoder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Smooth pictures of many sizes, each with more of the colour that its folder is named for."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for channel, name in enumerate(["red", "green"]):
        (folder / name).mkdir()
        for number in range(12):
            coarse = random.integers(40, 140, (6, 6, 3)) + 80 * np.eye(3, dtype=int)[channel]
            picture = Image.fromarray(coarse.astype(np.uint8))
            picture.resize(random.integers(25, 90, 2).tolist()).save(
                folder / name / f"{number}.png"
            )
    return folder


def prepared(picture, cubic):
    pixels = np.asarray(picture.resize((32, 32), Image.BICUBIC if cubic else Image.BILINEAR)) / 255
    scaled = (pixels - [0.4, 0.5, 0.6]) / [0.2, 0.25, 0.3]
    return torch.tensor(scaled, dtype=torch.float32).permute(2, 0, 1)[None]


@pytest.mark.parametrize("kind", ["resnet", "resnet-basic", "vit", "dinov2", "convnext"])
def test_images_are_resized_whole_and_encoded_as_published(image_model, photos, kind):
    trained = load_run(mltk.train("cnn", photos, pretrained=str(image_model(kind)), freeze=True))
    session = Session(trained.spec.preprocessor.to_onnx().SerializeToString())
    library = transformers.AutoModel.from_pretrained(image_model(kind))
    for path in sorted(photos.glob("red/*")):
        picture = Image.open(path)
        [image] = session.run({"image": np.asarray(picture)[None]}).values()
        expected = prepared(picture, cubic=kind != "vit")
        np.testing.assert_allclose(image, expected, atol=1.5 / 255 / 0.2)
        with torch.no_grad():
            result, vector = library(expected), trained.model.vectors(expected)
        pooled = result.last_hidden_state[:, 0] if kind == "vit" else result.pooler_output
        np.testing.assert_allclose(vector, pooled.flatten(1), atol=1e-4)
    [strip] = session.run({"image": np.zeros((1, 1, 100_000, 3), np.uint8)}).values()
    assert strip.shape == (1, 3, 32, 32)
    wide = np.zeros((2, 40, 400, 3), np.uint8)
    wide[1, :3, -10:] = 255  # A defect in a corner.
    [[clean, marked]] = session.run({"image": wide}).values()
    assert (marked - clean)[:, 0, -1].min() > 1


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["dinov2", "resnet", "vit", "convnext", "deit", "clip", "swin"])
def test_a_tuned_encoder_exports(image_model, photos, kind):
    run = mltk.train(
        "cnn",
        photos,
        pretrained=str(image_model(kind)),
        epochs=1,
        image_size=32 if kind == "swin" else 24,
    )
    assert mltk.load(mltk.export(run)).evaluate(photos)["accuracy"] > 0.9


def save_resnet18(path, **changes):
    """Writes random weights under the names and shapes of the stored run's, which are timm's."""
    listed = Path(__file__).parents[2] / "stored/resnet18/format-2/tensors.json"
    weights = {
        name.removeprefix("backbone."): torch.rand(shape) / np.prod(shape[1:])
        for name, (shape, _) in json.loads(listed.read_text("utf-8")).items()
        if name.startswith("backbone.") and shape
    }
    safetensors.torch.save_file(weights | {"fc.bias": torch.zeros(1000)} | changes, path)
    return weights


def test_a_file_of_resnet18s_weights_needs_no_extra(photos, monkeypatch):
    weights = save_resnet18("start.safetensors")
    for module in ("transformers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    run = mltk.train("cnn", photos, pretrained="start.safetensors", freeze=True, image_size=32)
    Path("start.safetensors").unlink()
    assert torch.equal(load_run(run).model.encoder.conv1.weight, weights["conv1.weight"])


def test_files_of_other_weights_are_refused(photos):
    safetensors.torch.save_file({"bn1.bias": torch.zeros(64)}, "other.safetensors")
    save_resnet18("deeper.safetensors", **{"layer1.2.bn1.bias": torch.zeros(64)})
    Path("cut.safetensors").write_bytes(b"junk")
    for name, message in (
        ("other.safetensors", "lack .*weight"),
        ("deeper.safetensors", "layer1.2.bn1.bias"),
        ("cut.safetensors", "Cannot load cut"),
        ("absent.safetensors", "neither"),
        ("pickled.pth", "Pickled weights"),
    ):
        with pytest.raises(mltk.MltkError, match=message):
            mltk.train("cnn", photos, pretrained=name, image_size=32)


@pytest.mark.matrix
def test_the_published_resnet18_knows_a_flower(photos, published):
    """With ImageNet's own last layer, our network must name scikit-learn's sample photo."""
    weights = safetensors.torch.load_file(published("timm/resnet18.a1_in1k", "model.safetensors"))
    trained = load_run(mltk.train("cnn", photos, pretrained="resnet18", freeze=True))
    session = Session(trained.spec.preprocessor.to_onnx().SerializeToString())
    [image] = session.run({"image": load_sample_image("flower.jpg")[None]}).values()
    scores = trained.model.vectors(torch.from_numpy(image)) @ weights["fc.weight"].T
    assert 985 in (scores + weights["fc.bias"]).topk(5).indices  # "daisy"


@pytest.mark.parametrize(
    ("kind", "plugin", "maps"),
    [
        ("resnet", "resnet", [(16, 4), (32, 8)]),
        ("dinov2", "vit", [(16, 8)] * 2),
        ("convnext", "transformers-image", [(8, 4), (8, 4), (16, 8)]),
        ("swin", "transformers-image", [(8, 4), (16, 8), (16, 8)]),
        ("deit", "transformers-image", [(16, 8)] * 3),
    ],
)
def test_feature_maps_are_the_librarys_with_their_strides(image_model, kind, plugin, maps):
    checkpoint, spec = fetch_encoder(str(image_model(kind)), "image", "")
    encoder = build_encoder(spec.changed(size=(32, 64))).eval()
    encoder.load(checkpoint)
    image = torch.randn(2, 3, 32, 64, generator=torch.Generator().manual_seed(0))
    found = encoder.features(image)
    assert (spec.plugin, encoder.feature_info) == (plugin, maps)
    assert [each.shape for each in found] == [(2, c, 32 // s, 64 // s) for c, s in maps]
    library = transformers.AutoModel.from_pretrained(image_model(kind))
    options = {"interpolate_pos_encoding": True} if kind == "deit" else {}
    result = library(image, output_hidden_states=True, **options)
    last = result.last_hidden_state if kind == "dinov2" else result.hidden_states[-1]
    expected = last.flatten(2) if last.ndim == 4 else last[:, -32:].mT
    torch.testing.assert_close(found[-1].flatten(2), expected, atol=1e-4, rtol=1e-4)
