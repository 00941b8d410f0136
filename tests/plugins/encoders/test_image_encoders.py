"""Published image encoders, held to `transformers` and to Pillow."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import mltk
from mltk.core.onnx.sessions import Session
from mltk.core.runs.loading import load_run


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


@pytest.mark.parametrize("kind", ["resnet", "resnet-basic", "vit", "dinov2"])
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
@pytest.mark.parametrize("kind", ["dinov2", "resnet", "vit"])
def test_a_tuned_encoder_exports(image_model, photos, kind):
    run = mltk.train("cnn", photos, pretrained=str(image_model(kind)), epochs=1, image_size=24)
    assert mltk.load(mltk.export(run)).evaluate(photos)["accuracy"] > 0.9
