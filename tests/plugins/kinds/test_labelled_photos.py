"""How a set of labelled photos is known, split and augmented."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mltk import MltkError
from mltk.core.contract.family import load_family
from mltk.core.errors import recording
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.core.training.reading import read_data
from mltk.plugins.kinds.image.annotations.coco import is_coco
from mltk.plugins.kinds.image.dense.dataset import _twinned

from .annotations import config


@pytest.mark.parametrize("name", ["clip{}_mp4-{}.png", "cam{}_{}.png"])
def test_frames_of_one_video_stay_on_one_side(scenes, name):
    Path("set").mkdir()
    for video, (_, pixels, _) in enumerate(scenes(6)):
        for frame in range(8):
            path = Path("set", name.format(video, frame))
            Image.fromarray(np.roll(pixels, frame, axis=1) + np.uint8(frame)).save(path)
            path.with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.2")
    prepared = prepare(config("set"))
    held = {photo.name[:5] for photo in prepared.valid.items}
    assert len(prepared.valid) == 8 * len(held)
    assert len(prepare(config("set", split="random")).valid) == 7

    for path in Path("set").iterdir():  # Of a single video, a stretch is held out.
        if not path.name.startswith(name.format(0, "").removesuffix(".png")):
            path.unlink()
    frames = [int(photo.stem[-1]) for photo in prepare(config("set")).valid.items]
    assert frames == list(range(frames[0], frames[-1] + 1))


def test_good_photos_are_known_by_their_folder(scenes):
    scenes(8).photos("set/train/good").photos("set/test/good").photos("set/test/crack")
    scenes(8).masks("set/ground_truth/crack", ending="_mask.png")
    prepared = prepare(config("set"))
    assert prepared.spec.head.task == "defects"
    assert prepared.truths["test"]["truth"].tolist() == [1] * 8 + [0] * 8

    shutil.copytree("set/test", "mixed")  # Two folders are classes, unless the task is named.
    assert prepare(config("mixed")).spec.head.task == "classify"
    with recording() as said:
        assert len(read_data(config("mixed", task="score"), fresh=True).examples) == 8
    assert "not from 8 others: 'crack'" in " ".join(said)
    scenes(8).photos("deep/good/images").photos("deep/bad/images")
    assert len(read_data(config("deep", task="score"), fresh=True).examples) == 8


def test_a_table_with_a_category_id_is_not_coco(scenes):
    made = scenes(8).photos("photos")
    rows = [{"file": f"photos/{own[0]}.png", "category_id": n % 2} for n, own in enumerate(made)]
    Path("listing.json").write_text(json.dumps(rows))
    assert prepare(config("listing.json")).spec.head.task == "classify"
    Path("shop.json").write_text(json.dumps([row | {"images": [{"url": "a"}]} for row in rows]))
    assert not is_coco(Path("shop.json"))


def test_a_family_for_whole_images_names_the_labels_that_it_cannot_learn(scenes):
    scenes(6).photos("set/images").masks("set/masks")
    with pytest.raises(MltkError, match="holds photos with masks, which cnn and auto learn from"):
        read_data(resolve_config(load_family("stn"), {"data": "set"}, None), fresh=True)


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_labels_move_with_their_photos(scenes, task):
    scenes(8, sizes=[(96, 64), (60, 90)]).photos("set/images").voc("set/xml").masks("set/masks")
    photos = prepare(config("set", task=task, image_size=128)).datasets["train"]
    for place in range(len(photos)):
        plain = photos.view(place, None)
        pixels = np.moveaxis(photos.batch([place]).inputs["image"][0].numpy(), 0, 2)
        assert (
            np.abs(255 * (pixels * photos.shape.std + photos.shape.mean) - plain.pixels).max() < 2.1
        )
        view = photos.view(place, np.random.default_rng(place))
        red, _, blue = np.moveaxis(view.pixels.astype(int), 2, 0)
        seen = np.select([blue > red + 70, red > blue + 70], [1, 2])
        drawn = view.mask.clip(0) if task == "segment" else np.zeros_like(seen)
        for (x1, y1, x2, y2), number in zip(
            view.boxes.round().astype(int), view.classes, strict=True
        ):
            drawn[y1:y2, x1:x2] = 1 + number
        assert (drawn != seen).sum() < 0.12 * (seen > 0).sum()


def test_a_mirrored_twin_has_a_box_of_its_own_and_halves_no_other():
    pixels, boxes = (
        np.zeros((60, 100, 3), np.uint8),
        np.array([[10.0, 5, 40, 25], [30, 35, 70, 55]]),
    )
    pixels[5:25, 10:40], pixels[35:55, 30:70] = 1, 2
    counts = set()
    for seed in range(20):
        photo, own, classes = _twinned(pixels, boxes, np.array([1, 2]), np.random.default_rng(seed))
        drawn = np.zeros_like(photo)
        for (x1, y1, x2, y2), number in zip(own.astype(int), classes, strict=True):
            drawn[y1:y2, x1:x2] = number
        assert (drawn == photo).all()
        assert (own[classes == 2, 2] - own[classes == 2, 0] >= 28).all()
        counts.add(len(own))
    assert counts == {2, 4}
