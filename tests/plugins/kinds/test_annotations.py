"""Boxes and masks in each format and layout, and with each fault."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageOps
from pycocotools import mask as coco_masks

from mltk import MltkError
from mltk.core.contract.family import load_family
from mltk.core.errors import recording
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.core.training.reading import read_data
from mltk.core.training.split import Fold
from mltk.plugins.heads.segment.rasters import rasterize
from mltk.plugins.kinds.image.dense.dataset import _twinned

RGB = np.uint8([(0, 0, 0), (0, 0, 255), (255, 0, 0)])
LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nblue:0,0,255::\nred:255,0,0::\n"


def config(data, **options):
    return resolve_config(load_family("cnn"), {"data": data, **options}, None)


def read(data, **options):
    """Return the task, each photo's labels by its name, and all that was said."""
    with recording() as said:
        raw = read_data(config(data, **options), fresh=True)
    cells = map(json.loads, raw.examples.table[raw.task.target].texts())
    splits = ["train"] * len(raw.examples) if raw.examples.split is None else raw.examples.split
    rows = zip(raw.examples.items, cells, splits, strict=True)
    labels = {photo.stem: cell for photo, cell, split in rows if split == "train"}
    return raw.task.task, labels, " ".join(said)


def boxes_of(made):
    return {name: sorted([*box, 0] for box in boxes) for name, _, boxes in made}


def roboflow(made, other):
    made.photos("set/train/images").yolo("set/train/labels")
    other.photos("set/valid/images").yolo("set/valid/labels")
    made.yaml(
        "set/data.yaml", train="../train/images", val="../valid/images", test="../test/images"
    )


def ultralytics(made, other):
    made.photos("set/images/train").yolo("set/labels/train")
    other.photos("set/images/val").yolo("set/labels/val")
    names = {0: "blue", 1: "red"}
    made.yaml(
        "set/set.yaml", path="/elsewhere", train="images/train", val="images/val", names=names
    )
    return "set/set.yaml"


def described_in_full(made, other):
    """A set elsewhere, with two training folders, beside another set's description."""
    for folder, own in {"a": made.scenes[:3], "b": made.scenes[3:], "c": other.scenes}.items():
        part = copy.copy(made)
        part.scenes = own
        part.photos(f"sets/fish/{folder}/images").yolo(f"sets/fish/{folder}/labels")
    other.photos("sets/cars/images").yolo("sets/cars/labels")
    made.yaml("cars.yaml", names=["car", "bus"])
    made.yaml("fish.yaml", path="sets/fish", train=["a/images", "b/images"], val="c/images")
    return "fish.yaml"


def described_from_afar(made, other):
    ultralytics(made, other)
    Path("configs").mkdir()
    made.yaml("configs/set.yaml", path=str(Path("set").resolve()), train="images/train")
    return "configs/set.yaml"


def poses_of_cameras(made, other):
    made.photos("set/images/cam1").yolo("set/labels/cam1")
    Path("set/images/cam2").mkdir()
    Path("set/labels/cam2").mkdir()
    for name in ("images/cam{}/shot000.png", "labels/cam{}/shot000.txt"):
        Path("set", name.format(1)).rename(Path("set", name.format(2)))
    for path in Path("set/labels").glob("*/*"):
        path.write_text(path.read_text().replace("\n", " .4 .4 2 .5 .6 2\n"))
    Path("set/classes.txt").write_text("blue\nred")


def one_table_for_all_parts(made, other):
    rows = made.photos("set/train").table().assign(filename=lambda own: "train/" + own.filename)
    more = other.photos("set/valid").table().assign(filename=lambda own: "valid/" + own.filename)
    pd.concat([rows, more]).to_csv("set/boxes.csv", index=False)


def a_table_a_part(made, other):
    made.photos("set/images").table().to_csv("set/train.csv", index=False)
    type(made)(3, first=20).photos("set/images").table().to_csv("set/test.csv", index=False)


def yolo_from_one(made, other):
    made.photos("set").yolo("set", first=1)
    Path("set/classes.txt").write_text("\ufeffblue\r\nred\r\n\r\n")


def coco_2017(made, other):
    made.photos("set/train2017").coco("set/annotations/instances_train2017.json")
    other.photos("set/val2017").coco("set/annotations/instances_val2017.json")


def coco_beside(made, other):
    made.photos("set/train").coco("set/train/_annotations.coco.json", first=0)
    other.photos("set/valid").coco("set/valid/_annotations.coco.json")


def coco_file(made, other):
    made.photos("set/images").coco("set/annotations/instances_default.json")
    return "set/annotations/instances_default.json"


def voc(made, other):
    made.photos("set/wrapper/JPEGImages").voc("set/wrapper/Annotations")


def voc_by_its_photos(made, other):
    made.photos("set/train/images").voc("set/train/annotations")
    return "set/train/images"


def cvat(made, other):
    made.photos("set/images")
    lines = ["<annotations>", "<version>1.1</version>"]
    for name, pixels, ((a, *first), (b, x1, y1, x2, y2)) in made:
        x, y, dx, dy = (x1 + x2) / 2, (y1 + y2) / 2, (y2 - y1) / 2, (x2 - x1) / 2
        lines += [
            f'<image name="{name}.png" width="{pixels.shape[1]}" height="{len(pixels)}">',
            '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(a, *first),
            f'<box label="{b}" xtl="{x - dx}" ytl="{y - dy}" xbr="{x + dx}" ybr="{y + dy}"',
            'rotation="90.0"/><tag label="sunny"/></image>',
        ]
    Path("set/annotations.xml").write_text("\n".join([*lines, "</annotations>"]))
    return "set"


def table(made, other):
    made.photos("set/photos").table().to_csv("set/boxes.csv", index=False, sep=";")
    return "set/boxes.csv"


def table_of_sizes(made, other):
    rows = made.photos("set").table()
    rows = rows.assign(xmax=rows.xmax - rows.xmin, ymax=rows.ymax - rows.ymin, width=96, height=64)
    names = ["Image", "Label", "bbox_x", "bbox_y", "bbox_width", "bbox_height", "width", "height"]
    rows.set_axis(names, axis=1).to_csv("set/_annotations.csv", index=False)


@pytest.mark.parametrize(
    "write",
    [
        *(roboflow, ultralytics, yolo_from_one, coco_2017, coco_beside, coco_file),
        *(described_in_full, poses_of_cameras, one_table_for_all_parts, a_table_a_part),
        *(voc, voc_by_its_photos, table, table_of_sizes, described_from_afar, cvat),
    ],
)
def test_every_format_gives_the_same_boxes(scenes, write):
    made, other = scenes(8), scenes(3, seed=1)  # The other part's photos have the same names.
    task, labels, said = read(write(made, other) or "set")
    assert (task, labels) == ("detect", boxes_of(made))
    assert "left out" not in said


def test_the_parts_are_read_with_their_own_labels(scenes):
    ultralytics(made := scenes(8), other := scenes(3, seed=1))
    prepared = prepare(config("set"))
    assert prepared.spec.head.classes == ("blue", "red")
    assert len(prepared.datasets["train"]) == len(made.scenes)
    wanted = [[box[1:5] for box in own] for own in boxes_of(other).values()]
    assert prepared.truths["valid"]["truth"]["boxes"].tolist() == wanted


def test_a_fold_is_of_the_training_photos_and_not_the_test_part(scenes):
    for part, made in {"train": scenes(12), "test": scenes(3, seed=1)}.items():
        made.photos(f"set/{part}/images").voc(f"set/{part}/annotations")
    assert len(prepare(config("set"), fold=Fold(0, 2)).datasets["test"]) == 6


def test_a_test_part_with_no_labels_is_passed_over(scenes):
    coco_2017(scenes(8), scenes(3).photos("set/test2017"))
    assert list(prepare(config("set")).datasets) == ["train", "valid"]


def test_the_target_names_a_tables_classes_in_every_part(scenes):
    rows = scenes(8).photos("set").table().rename(columns={"filename": "name", "class": "paint"})
    rows.assign(label="thing").to_csv("set/boxes.csv", index=False)
    given = {"task": "detect", "valid": "set/boxes.csv"}
    assert prepare(config("set/boxes.csv", **given)).spec.head.classes == ("thing",)
    prepared = prepare(config("set/boxes.csv", target="Paint", **given))
    assert prepared.spec.head.classes == ("blue", "red")
    assert set(prepared.truths["valid"]["truth"]["classes"].ravel()) == {0, 1}


def test_a_label_goes_only_to_the_photo_of_its_folder_and_numbers(scenes):
    made = scenes(6).photos("set/images/a").masks("set/masks/a")
    made.photos("set/images/b").masks("set/masks/b")
    for path in ("images/b/shot000.png", "masks/a/shot000.png"):
        Path("set", path).unlink()
    for number, name in ((1, "t_1_11"), (2, "t_11_1")):
        Path(f"set/images/a/shot00{number}.png").rename(f"set/images/a/{name}.png")
        Path(f"set/masks/a/shot00{number}.png").rename(f"set/masks/a/{name}_mask.png")
    task, labels, _ = read("set")
    assert task == "segment"
    assert "shot000" not in labels
    assert labels["t_11_1"]["file"].endswith("t_11_1_mask.png")


def test_one_stray_number_moves_no_class(scenes):
    made = scenes(6).photos("set/images").masks("set/masks")
    Path("set/classes.txt").write_text("ground\nblue\nred")
    wanted = np.array(made.numbers(), int)
    wanted[0, 0, 0] = 3
    Image.fromarray(np.uint8(wanted[0])).save("set/masks/shot000.png")
    legend, found, _ = masks("set", made)
    assert legend.names == ("ground", "blue", "red")
    assert np.array_equal(found, np.where(wanted == 3, -1, wanted))


def test_lists_of_photos_choose_the_parts(scenes):
    scenes(8).photos("set/JPEGImages").voc("set/Annotations")
    Path("set/ImageSets/Main").mkdir(parents=True)
    Path("set/ImageSets/Main/val.txt").write_text("shot001\nshot005\n")
    assert [photo.stem for photo in prepare(config("set")).valid.items] == ["shot001", "shot005"]


def test_faults_in_boxes_are_counted_and_named(scenes):
    made = scenes(8)
    wanted, scene = boxes_of(made), made.scenes
    scene[0][2].append(("red", 5, 5, 5, 20))
    scene[1][2].append(("red", 200, 5, 220, 20))
    scene[2][2].append(("red", 80, 50, 110, 70))
    scene[3][2].append(scene[3][2][0])
    made.photos("set/images").voc("set/labels")
    Path("set/labels/shot004.xml").unlink()
    Path("set/images/shot005.png").unlink()
    Path("set/labels/shot006.xml").write_text("<annotation><object>")
    Image.open("set/images/shot007.png").resize((48, 32)).save("set/images/shot007.png")

    _, labels, said = read("set")
    wanted["shot002"] = sorted([*wanted["shot002"], ["red", 80, 50, 96, 64, 0]])
    wanted["shot007"] = [[name, *np.divide(box, 2), 0] for name, *box, _ in wanted["shot007"]]
    assert labels == {name: wanted[name] for name in ("shot000", "shot002", "shot003", "shot007")}
    faults = ("no area", "outside their photo", "edge", "twice", "no labels", "no photo", "be read")
    for number, fault in enumerate([*faults, "than their labels"]):
        assert f"{fault}: 1, in " in said
        assert f"shot00{number}." in said.split(f"{fault}: 1, in ")[1][:25]
    assert read("set", unlabelled="background")[1]["shot004"] == []


def test_a_yolo_line_that_cannot_be_read_is_placed(scenes):
    scenes(6).photos("set").yolo("set")
    Path("set/shot003.txt").write_text("0 0,5 0,5 0,25 0,5\n")
    assert read("set")[1]["shot003"] == [["0", 36, 16, 60, 48, 0]]
    Path("set/shot003.txt").write_text("0 0.5 0.5 0.2 0.2\n\n1 0.5 0.5\n")
    with pytest.raises(MltkError, match=r"shot003.txt, line 3: expected a class number"):
        read("set")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled", ["unturned", "upright"])
def test_labels_follow_a_photo_that_exif_turns(scenes, orientation, labelled):
    made = scenes(5).photos("set/images").voc("set/xml").masks("set/masks")
    exif, photo = Image.Exif(), Image.open("set/images/shot000.png")
    exif[ExifTags.Base.Orientation] = orientation
    if labelled == "upright":  # It is stored so that turning it gives what was labelled.
        photo = photo.transpose({5: 5, 6: 2, 7: 6, 8: 4}[orientation])
    photo.save("set/images/shot000.png", exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open("set/images/shot000.png"))).astype(int)
    coloured = np.ptp(shown, axis=2) > 100

    _, labels, said = read("set", task="detect")
    covered = np.zeros_like(coloured)
    for _, x1, y1, x2, y2, _ in labels["shot000"]:
        covered[int(y1) : int(y2), int(x1) : int(x2)] = True
    assert (covered == coloured).all()
    assert ("now turn too" in said) == (labelled == "unturned")
    assert ((masks("set", made, task="segment")[1][0] > 0) == coloured).all()


def masks(data, made, **options):
    """Return the legend, each photo's mask in the file's numbers or -1, and all that was said."""
    with recording() as said:
        legend = prepare(config(data, **options)).spec.head.legend
    numbers = np.array([*legend.numbers, -1])
    return (
        legend,
        [numbers[legend.load(c)] for c in read(data, **options)[1].values()],
        " ".join(said),
    )


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(RGB.ravel().tolist())
    return image


def coloured(mask):
    return Image.fromarray(RGB[mask])


NAMED, NUMBERED = ("background", "blue", "red"), ("0", "1", "2")


@pytest.mark.parametrize(
    ("draw", "file", "text", "names"),
    [
        (Image.fromarray, "classes.txt", "background\nblue\nred\n", NAMED),
        (Image.fromarray, "classes.txt", "blue\nred\n", NAMED),
        (Image.fromarray, "labelmap.txt", LABELMAP, NAMED),
        (lambda mask: Image.fromarray(mask).convert("RGB"), "notes.md", "", NUMBERED),
        (lambda mask: Image.fromarray(mask.astype(np.uint16)), "notes.md", "", NUMBERED),
        (with_palette, "notes.md", "", NUMBERED),
        (with_palette, "labelmap.txt", LABELMAP, NAMED),
        (coloured, "labelmap.txt", LABELMAP, NAMED),
        (coloured, "notes.md", "", ("#000000", "#0000ff", "#ff0000")),
        (lambda mask: coloured(mask).quantize(), "notes.md", "", ("#000000", "#0000ff", "#ff0000")),
    ],
)
def test_every_form_of_mask_gives_the_same_classes(scenes, draw, file, text, names):
    made = scenes(8).photos("set/images").masks("set/masks", draw)
    Path("set", file).write_text(text)
    legend, found, _ = masks("set", made)
    assert legend.names == names
    assert np.array_equal(found, made.numbers())


@pytest.mark.parametrize("ending", [".png", "_mask.png", ".jpg"])
def test_black_and_white_masks(scenes, ending):
    made = scenes(8).photos("set/images")
    made.masks("set/masks", lambda mask: Image.fromarray(np.uint8(255) * (mask > 0)), ending)
    legend, found, _ = masks("set", made)
    assert legend.names == ("background", "foreground")
    assert np.array_equal(found, np.minimum(made.numbers(), 1))


def test_polygons_and_a_table_of_masks(scenes):
    made = scenes(8).photos("set").coco("set/result.json", outlines=True)
    legend, found, _ = masks("set", made)
    assert legend.names == NAMED
    assert np.array_equal(found, made.numbers())
    assert read("set", task="detect")[1] == boxes_of(made)

    rows = made.photos("other/a").masks("other/b").table()[["filename"]].drop_duplicates()
    rows.assign(mask="b/" + rows.filename, filename="a/" + rows.filename).to_csv("other/list.csv")
    assert np.array_equal(masks("other/list.csv", made, task="segment")[1], made.numbers())


def test_faults_in_masks_are_counted_and_named(scenes):
    made = scenes(8).photos("set/images").masks("set/masks", coloured)
    Path("set/labelmap.txt").write_text(LABELMAP)
    wanted = np.array(made.numbers(), int)
    pixels = RGB[wanted[0]]
    pixels[0, :2], wanted[0, 0, :2] = [(0, 255, 0), (250, 4, 4)], (-1, 2)
    Image.fromarray(pixels).save("set/masks/shot000.png")
    coloured(wanted[1].repeat(2, 0).repeat(2, 1)).save("set/masks/shot001.png")
    coloured(wanted[7][:, :50]).save("set/masks/shot007.png")

    _, found, said = masks("set", made)
    assert np.array_equal(found, wanted[:7])
    assert "values of no class: 1, in 'shot000.png'" in said
    assert "another size than their labels: 1, in 'masks/shot001.png'" in said
    assert "other proportions than their labels: 1, in 'masks/shot007.png'" in said
    legend, found, _ = masks("set", made, ignore_class=["Blue"])
    assert legend.numbers == (0, 2)
    assert np.array_equal(found, np.where(wanted == 1, -1, wanted)[:7])


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_outlines_agree_with_pycocotools():
    random = np.random.default_rng(0)
    for _ in range(20):
        polygon = (random.random((7, 2)) * (90, 60)).ravel().tolist()
        packed = coco_masks.frPyObjects([polygon], 60, 90)[0]
        wanted = coco_masks.decode(packed) > 0
        assert (rasterize([polygon], 90, 60) != wanted).mean() < 0.01
        assert (rasterize({"counts": packed["counts"].decode()}, 90, 60) == wanted).all()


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
