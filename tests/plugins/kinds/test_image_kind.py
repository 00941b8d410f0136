"""Reading images in every form, and the front graph against Pillow and numpy."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps

from mltk import MltkError
from mltk.core.contract.family import load_family
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins import Finder, Unreadable, as_items
from mltk.plugins.kinds.image import ImageOptions, preprocessor as image_schema
from mltk.plugins.kinds.image.augment import Augmentation
from mltk.plugins.kinds.image.decoding import IMAGES, decode
from mltk.plugins.kinds.image.preprocessor import ImagePreprocessor
from mltk.plugins.kinds.image.shape import ImageShape
from mltk.plugins.kinds.image.statistics import measure_levels

RANDOM = np.random.default_rng(0)
COLOURS = np.array(
    [[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255, 255, 255], [51, 102, 153]]],
    np.uint8,
)
PIXELS = RANDOM.integers(0, 256, (20, 6, 6), np.uint8)
LABELS = np.arange(20) % 2


def prepared(data, **values):
    return prepare(
        resolve_config(load_family("cnn"), {"kind": "image"} | {"data": data} | values, None)
    )


def pixels_of(result, part="train"):
    """The network's tensor, scaled back to [examples, height, width, channels] of 0 to 255."""
    data, shape = result.datasets[part], result.spec.preprocessor.shape
    scaled = data.batch(range(len(data))).inputs[0].permute(0, 2, 3, 1).numpy()
    return ((scaled * shape.std + shape.mean) * 255).round().astype(int)


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGB", "a.png"),
        ("RGBA", "a.png"),
        ("P", "a.gif"),
        ("P", "a.png"),
        ("CMYK", "a.tif"),
        ("RGB", "a.bmp"),
    ],
)
def test_colour_modes(mode, name):
    Image.fromarray(COLOURS).convert(mode).save(name)
    np.testing.assert_array_equal(decode(Path(name), 3), COLOURS)


def test_a_cmyk_jpeg_is_not_inverted():
    Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK").save("a.jpg", quality=95)
    np.testing.assert_allclose(decode(Path("a.jpg"), 3)[0, 0], [200, 30, 90], atol=3)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits(name):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(name)
    assert decode(Path(name), 3).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


def test_what_is_transparent_shows_white():
    save("a.png", np.array([[[0, 0, 0, 0], [0, 0, 0, 128], [0, 0, 0, 255]]], np.uint8))
    assert decode(Path("a.png"), 1).ravel().tolist() == [255, 127, 0]
    Image.fromarray(COLOURS).convert("P").save("a.gif", transparency=0)
    assert decode(Path("a.gif"), 3)[1, 0].tolist() == [255] * 3


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(COLOURS).save(name, exif=exif)
    with Image.open(name) as image:
        np.testing.assert_array_equal(decode(Path(name), 3), ImageOps.exif_transpose(image))


@pytest.mark.parametrize("exif", [b"not EXIF at all", b"MM\0*\0\0\0\x08\xff\xff\1\2", b"II*\0"])
def test_damaged_exif_spoils_no_pixel(exif):
    Image.fromarray(COLOURS).save("a.png", exif=exif)
    np.testing.assert_array_equal(decode(Path("a.png"), 3), COLOURS)


def save_deep_colour(path, values):
    """Pillow cannot write 48-bit PNG."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", values.shape[1], len(values), 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND": b"",
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
            for name, data in chunks.items()
        )
    )


@pytest.mark.parametrize(
    ("high", "dtype", "write"),
    [
        (4095, np.uint16, save),
        (1023, np.int32, save),
        (1, np.float32, save),
        (4095, np.uint16, lambda path, grey: save_deep_colour(path, np.dstack([grey] * 3))),
    ],
)
def test_deep_images_span_the_inputs_range(high, dtype, write, caplog):
    deep = (PIXELS / 255 * high).astype(dtype)
    for n, (values, label) in enumerate(zip(deep, LABELS, strict=True)):
        write(f"scans/{label}/{n:02}.tif", values)
    preprocessor = prepared("scans").spec.preprocessor
    assert f"Reading 0 as black and {high} as white" in caplog.text
    [block] = preprocessor.stream("scans/1/01.tif", ReadOptions(), ())
    np.testing.assert_allclose(block.feeds["image"][0, ..., 0], PIXELS[1], atol=1)


def test_a_narrow_band_of_values_is_stretched():
    pictures = as_items([Image.fromarray(np.array([[7000, 7500, 8000]], np.uint16))])
    assert measure_levels(pictures, np.arange(1)) == (6900, 8100)


def test_no_file_is_passed_over_in_silence(caplog):
    for n, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        save(f"photos/{label}/{n}.jpg", pixels)
    Path("photos/0/0.jpg").rename("photos/0/IMG_0")
    Path("photos/1/1.jpg").rename("photos/1/scan.2024.0001")
    Path("photos/0/2.jpg").rename("photos/loose.jpg")
    Path("photos/1/drawing.svg").write_text("<svg/>")
    assert sum(map(len, prepared("photos").datasets.values())) == len(PIXELS) - 1
    assert "no class: 'loose.jpg'" in caplog.text
    assert f"passed over {str(Path('1/drawing.svg'))!r}" in caplog.text


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_the_pixel_limit_is_checked_on_the_header(side):
    save("a.png", PIXELS[0])
    png = bytearray(Path("a.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("a.png").write_bytes(png)
    with pytest.raises(Unreadable, match="limit of 150,000,000 pixels"):
        decode(Path("a.png"), 3)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(12, 16), (97, 61), (5, 7), (1, 1), (12, 300)])
def test_the_front_graph_against_pillow(size, channels):
    shape = ImageShape(channels, 12, 16, (0.2, 0.4, 0.6)[:channels], (0.1, 0.2, 0.3)[:channels])
    images = RANDOM.integers(0, 256, (2, *size, channels), np.uint8)
    front = Session(ImagePreprocessor(shape, "label", ()).to_onnx().SerializeToString())
    [ours] = front.run({"image": images}).values()
    for image, found in zip(images, ours, strict=True):
        for plane, scaled, mean, std in zip(
            image.transpose(2, 0, 1), found, shape.mean, shape.std, strict=True
        ):
            resized = Image.fromarray(plane).resize((16, 12), Image.Resampling.BILINEAR)
            np.testing.assert_allclose((scaled * std + mean) * 255, np.asarray(resized), atol=1.01)


def as_folders():
    for n, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        save(f"photos/photos/{label}/{'deeper/' * (n > 9)}{n:02}.PNG", pixels)
    for litter in (
        ".DS_Store",
        "0/._00.PNG",
        "1/notes.txt",
        "__MACOSX/0/x.png",
        ".cache/x.png",
        "runs/a/run.json",
        "runs/a/glimpses.png",
    ):
        Path("photos/photos", litter).parent.mkdir(parents=True, exist_ok=True)
        Path("photos/photos", litter).write_text("not an image")
    return "photos", {}


def as_listing(spell, **options):
    for n, pixels in enumerate(PIXELS):
        save(f"set/images/{n}.png", pixels)
    pd.DataFrame({"picture": map(spell, range(20)), "kind": LABELS}).to_csv(
        "set/a.csv", index=False
    )
    return "set/a.csv", options


def as_columns(divisor=1, **options):
    frame = pd.DataFrame(PIXELS.reshape(20, -1) / divisor).add_prefix("px")
    return frame.assign(id=range(20), label=LABELS), options


def as_headless():
    np.savetxt("a.csv", np.column_stack([LABELS, PIXELS.reshape(20, -1)]), "%d", ",")
    return "a.csv", {"no_header": True, "target": "1"}


def as_idx():
    Path("train-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 0x803, 20, 6, 6) + PIXELS.tobytes())
    )
    Path("train-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, 20) + bytes(LABELS.tolist())
    )
    return ".", {}


FORMS = {
    "class folders": as_folders,
    "paths": lambda: as_listing("images/{}.png".format),
    "Windows paths": lambda: as_listing("C:\\data\\Images\\{}.PNG".format),
    "bare names": lambda: as_listing("{}.png".format),
    "stems": lambda: as_listing(str, image_column="picture"),
    "pixel columns": as_columns,
    "pixels from 0 to 1": lambda: as_columns(255),
    "pixel columns in alphabetical order": lambda: (as_columns()[0].sort_index(axis=1), {}),
    "no header": as_headless,
    "IDX": as_idx,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples(form):
    data, options = FORMS[form]()
    result = prepared(data, **options)
    found = {
        (tuple(image.ravel()), int(label))
        for part in ("train", "valid")
        for image, label in zip(pixels_of(result, part), result.truths[part]["truth"], strict=True)
    }
    assert found == {
        (tuple(image.ravel()), label) for image, label in zip(PIXELS, LABELS, strict=True)
    }


@pytest.mark.parametrize(("layout", "axes"), [((2, 6, 3), (0, 1, 2, 3)), ((3, 2, 6), (0, 2, 3, 1))])
def test_colour_pixel_columns(layout, axes):
    result = prepared(as_columns()[0], image_shape=layout)
    expected = PIXELS.reshape(20, *layout).transpose(axes)[result.split.held_out]
    np.testing.assert_array_equal(pixels_of(result, "valid"), expected)


def test_train_valid_and_test_folders_and_many_numbered_classes():
    for part, count in (("seg_Train/seg_Train", 2), ("val_images", 1), ("test", 3)):
        for label in range(25):
            for n in range(count):
                save(f"signs/{part}/{label:05}/{n}.png", PIXELS[n])
    result = prepared("signs")
    assert {name: len(data) for name, data in result.datasets.items()} == {
        "train": 50,
        "valid": 25,
        "test": 75,
    }
    assert result.spec.head.classes[24] == "00024"


def test_a_class_may_be_called_train_or_na_and_test_images_may_have_no_class():
    for n in range(12):
        save(f"a/{['train', 'bus', 'NA'][n % 3]}/day 1/{n}.png", PIXELS[n])
        save(f"b/train/{n % 2}/{n}.png", PIXELS[n])
        save(f"c/{['train', 'test'][n % 2]}/{n}.png", PIXELS[n])
    save("b/test/unknown/1.png", PIXELS[0])
    assert prepared("a").spec.head.classes == ("bus", "NA", "train")
    assert list(prepared("b").datasets) == ["train", "valid"]
    with pytest.raises(MltkError, match="have no classes"):
        prepared("c")


def test_a_listing_never_takes_a_like_named_file_for_a_missing_one():
    for name in ("cat/1.png", "cat/2.png", "dog/2.png"):
        save(f"set/{name}", PIXELS[0])
    assert not Finder(Path("set/all.csv"), IMAGES).find("dog/1.png").exists()
    assert Finder(Path("set/dog.csv"), IMAGES).find("2.png") == Path("set/dog/2.png")
    with pytest.raises(MltkError, match="could be"):
        Finder(Path("set/all.csv"), IMAGES).find("2.png")


def test_mixed_sizes_and_a_corrupt_file(caplog):
    for n in range(12):
        save(f"p/{n % 2}/{n}.jpg", RANDOM.integers(0, 256, (90 + n, 160 + n, 3), np.uint8))
    Path("p/0/cut.jpg").write_bytes(Path("p/0/0.jpg").read_bytes()[:2000])
    Path("p/1/empty.png").touch()
    result = prepared("p")
    shape = result.spec.preprocessor.shape
    assert (shape.channels, shape.height) == (3, 49) and shape.width in (84, 85)
    assert (
        sum(map(len, result.datasets.values()))
        == sum(len(own["truth"]) for own in result.truths.values())
        == 12
    )
    assert all(f"Skipped {Path(file)}" in caplog.text for file in ("p/0/cut.jpg", "p/1/empty.png"))


def test_a_large_cache_is_mapped_from_a_file(monkeypatch):
    data, _ = as_folders()
    in_memory = pixels_of(prepared(data))
    monkeypatch.setattr(image_schema, "IN_MEMORY", 10)
    result = prepared(data)
    assert isinstance(result.datasets["train"]._cache, np.memmap)
    np.testing.assert_array_equal(pixels_of(result), in_memory)


def test_mistakes(penguins):
    save("flat/a.png", PIXELS[0])
    Path("empty").mkdir()
    Path("a.tar.gz").touch()
    Path("cut-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 20, 6, 6))
    Path("huge-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 2**31, 99, 99))
    cases = [
        ("flat", {}, "a folder for each class"),
        ("empty", {}, "holds no image files"),
        ("a.tar.gz", {}, "Unpack it"),
        ("cut-images-idx3-ubyte", {}, "not a whole IDX"),
        ("huge-images-idx3-ubyte", {}, "the limit is 8 GiB"),
        (penguins, {"target": "species"}, "--image-shape"),
        (as_columns()[0], {"image_shape": (5, 5)}, "makes 25 values"),
        (as_columns()[0].assign(px3=None), {}, "row 0, column 'px3'"),
    ]
    for data, options, message in cases:
        with pytest.raises(MltkError, match=message):
            prepared(data, **options)


SHAPE = ImageShape(1, 21, 41, (0.0,), (1.0,))


def moved_spots(**amounts):
    """Where a spot 8 pixels right of the middle lands, as (x, y) from the middle."""
    torch.manual_seed(0)
    images = torch.zeros(200, 1, 21, 41)
    images[:, 0, 10, 28] = 1
    mass = Augmentation(SHAPE, **amounts)(images)[:, 0]
    mass = mass / mass.sum((1, 2), keepdim=True)
    return mass.sum(1) @ (torch.arange(41.0) - 20), mass.sum(2) @ (torch.arange(21.0) - 10)


def test_each_augmentation_moves_a_spot_as_it_says():
    x, y = moved_spots(shift=0.1)
    assert (x.min().round(), x.max().round(), y.abs().max().round()) == (4, 12, 2)
    x, y = moved_spots(rotate=60)
    torch.testing.assert_close(x.hypot(y), torch.full_like(x, 8), atol=0.2, rtol=0)
    assert 55 < y.atan2(x).abs().max().rad2deg() < 62
    x, _ = moved_spots(scale=0.5)
    assert 3.8 < x.min() < 5 and 11 < x.max() < 12.2
    assert set(moved_spots(flip=True)[0].round().tolist()) == {-8, 8}


def test_colour_changes_brightness_within_its_bounds():
    changed = Augmentation(SHAPE, colour=0.2)(torch.full((200, 1, 21, 41), 0.5))
    assert 0.4 <= changed.min() < 0.43 and 0.57 < changed.max() <= 0.6


def test_the_default_never_mirrors_and_leaves_regression_and_validation_alone():
    assert not Augmentation.of(SHAPE, ImageOptions(), classes=True).flip
    assert Augmentation.of(SHAPE, ImageOptions(), classes=False) == Augmentation(SHAPE)
    data = prepared(as_columns()[0]).datasets["train"]
    assert torch.equal(next(data.batches(99)).inputs[0], data.batch(range(len(data))).inputs[0])
