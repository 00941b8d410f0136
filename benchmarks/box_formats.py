"""Converts bccd's training part from Pascal VOC to each other format, and compares the models.

The conversion shares no code with mltk's readers. Training is short, and does not go by the clock.
"""

import csv
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from common import arguments, run_command, unpack
from safetensors.numpy import load_file

Boxes = dict[str, list[tuple[Any, ...]]]  # Each photo's class, x1, y1, x2 and y2.
WIDTH, HEIGHT, NAMES = 640, 480, ["WBC", "RBC", "Platelets"]
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(folder: Path) -> Boxes:
    return {
        f"{file.stem}.jpg": [
            (own.findtext("name"), *(int(own.findtext(f"bndbox/{c}", "")) for c in CORNERS))
            for own in ElementTree.parse(file).iterfind("object")
        ]
        for file in sorted(folder.glob("*.xml"))
    }


def coco(boxes: Boxes, folder: Path) -> None:
    listed = {
        "images": [{"id": n, "file_name": photo} for n, photo in enumerate(boxes)],
        "categories": [{"id": n, "name": name} for n, name in enumerate([*NAMES, "unused"])],
        "annotations": [
            {"image_id": n, "category_id": NAMES.index(name), "bbox": [x, y, x2 - x, y2 - y]}
            for n, rows in enumerate(boxes.values())
            for name, x, y, x2, y2 in rows
        ],
    }
    (folder / "_annotations.coco.json").write_text(json.dumps(listed))


def yolo(boxes: Boxes, folder: Path) -> None:
    (folder / "classes.txt").write_text("\n".join(NAMES))
    (folder / "labels").mkdir()
    for photo, rows in boxes.items():
        lines = (
            f"{NAMES.index(name)} {(x + x2) / 2 / WIDTH:.6f} {(y + y2) / 2 / HEIGHT:.6f} "
            f"{(x2 - x) / WIDTH:.6f} {(y2 - y) / HEIGHT:.6f}"
            for name, x, y, x2, y2 in rows
        )
        (folder / "labels" / photo).with_suffix(".txt").write_text("\n".join(lines))


def table(boxes: Boxes, folder: Path) -> None:
    with (folder / "boxes.csv").open("w", newline="") as file:
        rows = ([f"images/{photo}", *row] for photo, own in boxes.items() for row in own)
        csv.writer(file).writerows([["filename", "class", *CORNERS], *rows])


def weights(data: Path, out: Path) -> dict[str, np.ndarray]:
    run_command("train", "auto", data, "--image-size", "96x128", "--epochs", 1, "--out", out)
    return load_file(out / "weights.safetensors")


def main() -> None:
    given = arguments(__doc__, ["bccd"]).parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        voc = unpack(given.data, "bccd", scratch) / "train"
        boxes, first = read_voc(voc / "Annotations"), weights(voc, scratch / "runs/voc")
        for write in (coco, yolo, table):
            shutil.copytree(voc / "JPEGImages", (folder := scratch / write.__name__) / "images")
            write(boxes, folder)
            own = weights(folder, scratch / "runs" / folder.name)
            gap = max(np.abs(own[key] - first[key]).max() for key in first)
            print(f"{folder.name}: no weight differs from VOC's by more than {gap:g}", flush=True)


if __name__ == "__main__":
    main()
