"""Masks in each form, and with each fault."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

from mltk.core.training.reading import read_data
from mltk.plugins.heads.segment.rasters import rasterize

from .annotations import boxes_of, config, masks, read

RGB = np.uint8([(0, 0, 0), (0, 0, 255), (255, 0, 0)])
LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nblue:0,0,255::\nred:255,0,0::\n"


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
    assert f"another size than their labels: 1, in {str(Path('masks/shot001.png'))!r}" in said
    assert f"other proportions than their labels: 1, in {str(Path('masks/shot007.png'))!r}" in said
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


def test_cvats_brush_in_subsets_of_any_name(scenes):
    images = []
    for left, subset in enumerate(["day", "night"]):
        for name, *_ in (made := scenes(4).photos(f"set/images/{subset}")):
            images.append(
                f'<image name="{name}.png" subset="{subset}" width="96" height="64"><mask '
                f'label="a" rle="1, 3, 2" left="{left}" top="7" width="3" height="2"/></image>'
            )
    Path("set/annotations.xml").write_text(f"<annotations>{''.join(images)}</annotations>")
    examples = read_data(config("set"), fresh=True).examples
    assert len(examples) == 2 * len(made.scenes)
    for photo, cell in zip(examples.items, examples.table["mask"].texts(), strict=True):
        [(_, outline)], left = json.loads(cell)["regions"], int(photo.parent.name == "night")
        wanted = [[7, left + 1], [7, left + 2], [8, left]]
        assert np.argwhere(rasterize(outline, 96, 64)).tolist() == wanted
