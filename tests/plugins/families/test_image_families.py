"""`cnn` and `stn`: their layers against oracles, and their files in use."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.ndimage import map_coordinates

import mltk
from mltk.core.training.job import Job
from mltk.plugins import ImageShape
from mltk.plugins.families import cnn, stn
from mltk.plugins.families.cnn.model import CNN
from mltk.plugins.families.stn.model import STN, Sampler
from mltk.plugins.heads.classify import Classify

HEAD = Classify("y", ("a", "b"), (0.5, 0.5))
GREY = ((0.5,), (0.25,))


def paint(path, colour, size, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 80, (*size, 3), np.uint8)
    pixels[..., ["red", "green"].index(colour)] += 150
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for n in range(40):
        colour = ["red", "green"][n % 2]
        paint(
            folder / ("test" if n < 6 else "train") / colour / f"{n}.jpg",
            colour,
            (16 + n % 3, 20),
            n,
        )
    return folder


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    run = mltk.train(
        "stn", photos, epochs=12, batch_size=8, widths="8,8", out=tmp_path_factory.mktemp("stn")
    )
    mltk.export(run)
    return run


def test_a_folder_is_answered_in_depth_with_a_row_for_a_corrupt_file(cli, run):
    paint("new/a.png", "red", (300, 200))
    Path("new/b.jpg").write_text("not a JPEG")
    paint("new/day 2/c.webp", "green", (9, 9))
    Path("new/notes.txt").touch()
    result = cli("predict", run, "new")
    answers = result.table()
    assert list(answers) == ["prediction", "probability_green", "probability_red", "file", "error"]
    assert [Path(f).as_posix() for f in answers["file"]] == [
        "new/a.png",
        "new/b.jpg",
        "new/day 2/c.webp",
    ]
    assert list(answers["prediction"]) == ["red", "", "green"]
    assert (
        list(answers["error"] != "") == [False, True, False]
        and str(Path("new/b.jpg")) in result.stderr
    )
    assert "None of the examples" in cli("predict", run, "new/b.jpg", fails=True).stderr


def test_a_list_of_files_with_no_header(cli, run):
    paint("a.png", "red", (9, 9))
    for line in ("a.png\n", "a.png,red\n"):
        Path("list.csv").write_text(line * 2 + line.replace("a.png", "./a.png"))
        assert (
            list(cli("predict", run, "list.csv", "--no-header").table()["prediction"])
            == ["red"] * 3
        )
        assert "--no-header" in cli("predict", run, "list.csv", fails=True).stderr


def test_evaluating_takes_the_test_folder(run, photos):
    scores = mltk.load(run).evaluate(photos)
    assert (scores["examples"], scores["accuracy"]) == (6, 1)
    assert scores["log_loss"] == pytest.approx(run.metrics["test"]["log_loss"], abs=1e-4)


def test_pixels_of_any_size_on_onnxruntime_alone(run, python):
    paint("a.png", "green", (77, 130))
    pixels = np.asarray(Image.open("a.png"))
    np.save("a.npy", pixels)
    printed = python(f"""
        import numpy as np, onnxruntime as ort
        session = ort.InferenceSession({str(run.path / "model.onnx")!r})
        names, chances, maps = session.run(None, {{"image": np.load("a.npy")[None]}})
        print(names[0], chances[0, 0], maps.shape == (1, 2, 3))
    """).split()
    assert printed[::2] == ["green", "True"]
    model = mltk.load(run)
    for data in ("a.png", ["a.png"], Image.open("a.png"), pixels, pixels[None], {"name": "a.png"}):
        assert model.predict(data)["probability_green"].tolist() == [
            pytest.approx(float(printed[1]))
        ]


def test_predicting_images_never_imports_torch(run, photos, python):
    python(f"""
        import sys, mltk
        assert len(mltk.load({str(run)!r}, device="cpu").predict({str(photos)!r})) == 40
        assert not {{"torch", "onnx"}} & set(sys.modules)
    """)


def test_the_file_gives_the_map_and_training_leaves_a_picture(run):
    assert (
        onnxruntime.InferenceSession(run.path / "model.onnx").get_outputs()[2].name == "transform"
    )
    colours = {colour for _, colour in Image.open(run.path / "glimpses.png").getcolors(10**6)}
    assert (255, 165, 0) in colours and len(colours) > 500


def test_the_sampler_against_scipy():
    torch.manual_seed(0)
    image, maps = torch.rand(1, 1, 9, 13), torch.tensor([[[0.5, 0.2, 0.3], [-0.1, 0.7, -0.6]]])
    y, x = np.meshgrid((np.arange(4) + 0.5) / 2 - 1, (np.arange(6) + 0.5) / 3 - 1, indexing="ij")
    across, down = 0.5 * x + 0.2 * y + 0.3, -0.1 * x + 0.7 * y - 0.6
    where = [(down + 1) * 9 / 2 - 0.5, (across + 1) * 13 / 2 - 0.5]
    expected = map_coordinates(image[0, 0].numpy(), where, order=1, mode="grid-constant")
    np.testing.assert_allclose(Sampler(4, 6)(image, maps)[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize("transform", ["affine", "attention"])
def test_the_map_starts_as_the_identity_and_attention_never_turns(transform):
    torch.manual_seed(0)
    model = (
        STN(stn.Options(transform=transform), ImageShape(1, 14, 22, *GREY), HEAD)
        .eval()
        .requires_grad_(False)
    )
    images = torch.rand(3, 1, 14, 22)
    torch.testing.assert_close(model.glimpse(images)[0], images, atol=1e-4, rtol=0)
    model.locator.linear.weight.normal_()
    maps = model.glimpse(images)[1]
    upright = (maps[:, 0, 1] == 0) & (maps[:, 1, 0] == 0) & (maps[:, 0, 0] == maps[:, 1, 1])
    assert upright.tolist() == [transform == "attention"] * 3


@pytest.mark.parametrize("size", [(1, 1), (3, 50), (28, 28), (33, 65), (128, 128)])
def test_the_default_network_fits_any_size(size):
    model = CNN(cnn.Options(pooling="flatten"), ImageShape(1, *size, *GREY), HEAD)
    assert model(torch.rand(2, 1, *size)).shape == (2, 2)


def test_an_image_run_resumes_exactly(photos, monkeypatch):
    options = {"epochs": 3, "widths": "4,4", "flip": True}
    whole = mltk.train("cnn", photos, **options)
    log = Job.log

    def interrupting(job, values):
        log(job, values)
        if len(job.history) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Job, "log", interrupting)
        mltk.train("cnn", photos, **options)
    resumed = mltk.train("cnn", resume=True)
    assert len({(r.path / "weights.safetensors").read_bytes() for r in (whole, resumed)}) == 1
