"""Small photos of red and blue rectangles, which can be written with labels in any format."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

COLOURS = {"blue": (20, 40, 230), "red": (230, 30, 20)}
NAMES = list(COLOURS)


class Scenes:
    """Each scene is a name, its pixels, and a class with x1, y1, x2, y2 for each rectangle."""

    def __init__(self, count, seed=0, sizes=((96, 64),), first=0):
        random, self.scenes = np.random.default_rng(seed), []
        for number in range(first, first + count):
            width, height = sizes[number % len(sizes)]
            ground = Image.fromarray(random.integers(60, 160, (4, 6), np.uint8))
            pixels, boxes = np.array(ground.resize((width, height)).convert("RGB")), []
            for left in (0, width // 2):
                w, h = random.integers(12, min(width // 2, height) - 4, 2).tolist()
                x, y = int(left + random.integers(width // 2 - w)), int(random.integers(height - h))
                boxes.append((str(random.choice(NAMES)), x, y, x + w, y + h))
                pixels[y : y + h, x : x + w] = COLOURS[boxes[-1][0]]
            self.scenes.append((f"shot{number:03}", pixels, boxes))

    def __iter__(self):
        return iter(self.scenes)

    def photos(self, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, pixels, _ in self:
            Image.fromarray(pixels).save(f"{folder}/{name}.png")
        return self

    def voc(self, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        for name, pixels, boxes in self:
            size = "<size><width>{1}</width><height>{0}</height></size>".format(*pixels.shape)
            objects = "".join(
                f"<object><name>{own}</name><bndbox>{corners.format(*box)}</bndbox></object>"
                for own, *box in boxes
            )
            Path(folder, f"{name}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
        return self

    def yolo(self, folder, first=0):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, pixels, boxes in self:
            (h, w), lines = pixels.shape[:2], []
            for own, x1, y1, x2, y2 in boxes:
                shares = (x1 + x2) / 2 / w, (y1 + y2) / 2 / h, (x2 - x1) / w, (y2 - y1) / h
                lines.append(f"{NAMES.index(own) + first} " + " ".join(f"{s:.6f}" for s in shares))
            Path(folder, f"{name}.txt").write_text("\n".join(lines) + "\n")
        return self

    @staticmethod
    def yaml(file, **entries):
        Path(file).write_text(yaml.safe_dump({"names": NAMES, **entries}))

    def coco(self, path, outlines=False, first=1):
        images, objects = [], []
        for number, (name, pixels, boxes) in enumerate(self):
            height, width = pixels.shape[:2]
            images.append(
                {"id": number, "file_name": f"{name}.png", "width": width, "height": height}
            )
            for own, x1, y1, x2, y2 in boxes:
                polygon = [x1, y1, (x1 + x2) / 2, y1, x2, y1, x2, y2, x1, y2]
                objects.append(
                    {
                        "id": len(objects) + 1,
                        "image_id": number,
                        "category_id": NAMES.index(own) + first,
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "segmentation": [polygon] if outlines else [],
                    }
                )
        categories = [{"id": n, "name": own} for n, own in enumerate([*NAMES, "unused"], 1)]
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        listed = {"images": images, "categories": categories, "annotations": objects}
        Path(path).write_text(json.dumps(listed))
        return self

    def table(self):
        rows = [(f"{name}.png", *box) for name, _, boxes in self for box in boxes]
        return pd.DataFrame(rows, columns=["filename", "class", "xmin", "ymin", "xmax", "ymax"])

    def numbers(self):
        """Return each scene's mask: 0 for the ground, 1 for blue and 2 for red."""
        masks = []
        for _, pixels, boxes in self:
            masks.append(np.zeros(pixels.shape[:2], np.uint8))
            for own, x1, y1, x2, y2 in boxes:
                masks[-1][y1:y2, x1:x2] = 1 + NAMES.index(own)
        return masks

    def masks(self, folder, draw=Image.fromarray, ending=".png"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        for (name, _, _), mask in zip(self, self.numbers(), strict=True):
            draw(mask).save(f"{folder}/{name}{ending}")
        return self


@pytest.fixture(scope="session")
def scenes():
    return Scenes
