"""Boxes in each format and layout, and with each fault."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image, ImageOps

from mltk import MltkError
from mltk.core.training.prepare import prepare
from mltk.core.training.split import Fold

from .annotations import boxes_of, config, masks, read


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
        path.write_text(path.read_text("utf-8").replace("\n", " .4 .4 2 .5 .6 2\n"))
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
    Path("set/classes.txt").write_bytes("\ufeffblue\r\nred\r\n\r\n".encode())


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
    lines = ["<annotations>", "<version>1.1</version>"]
    for subset, own in {"Validation": other, "Train": made}.items():
        own.photos(f"set/images/{subset}")
        for name, pixels, ((a, *first), (b, x1, y1, x2, y2)) in own:
            x, y, dx, dy = (x1 + x2) / 2, (y1 + y2) / 2, (y2 - y1) / 2, (x2 - x1) / 2
            lines += [
                f'<image name="{name}.png" subset="{subset}"',
                f'width="{pixels.shape[1]}" height="{len(pixels)}">',
                '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(a, *first),
                f'<box label="{b}" xtl="{x - dx}" ytl="{y - dy}" xbr="{x + dx}" ybr="{y + dy}"',
                'rotation="90.0"/><tag label="sunny"/></image>',
            ]
    Path("set/annotations.xml").write_text("\n".join([*lines, "</annotations>"]))


def table(made, other):
    made.photos("set/photos").table().to_csv("set/boxes.csv", index=False, sep=";")
    return "set/boxes.csv"


def table_under_a_title(made, other):
    rows = made.photos("set").table().to_csv(index=False)
    Path("set/boxes.csv").write_text(f"Shapes, second batch\n\n{rows}")
    Path("set/cameras.csv").write_text("camera,room\nx1,hall\n")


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
        table_under_a_title,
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


def test_a_category_with_no_name_is_known_by_its_id(scenes):
    scenes(6).photos("set").coco(file := Path("set/boxes.json"))
    file.write_text(file.read_text("utf-8").replace('"blue"', '" "'))
    assert prepare(config("set")).spec.head.classes == ("1", "red")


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
