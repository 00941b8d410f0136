"""The built-in examples: small drawings of squares and discs, as tables of pixels."""

import json

import numpy as np
import pandas as pd

from mltk.plugins import Example

_SIDE, _COUNT = 32, 60


def shapes(level: str) -> Example:
    """Return drawings with their boxes, with their outlines, or with no labels."""
    random, rows, labels = np.random.default_rng(0), [], []
    y, x = np.mgrid[:_SIDE, :_SIDE] + 0.5
    turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    for _ in range(_COUNT):
        pixels, boxes, regions = random.integers(20, 70, (_SIDE, _SIDE)), [], []
        for left in (0, _SIDE // 2):  # One in each half, so that they do not overlap.
            radius, name = int(random.integers(4, 8)), str(random.choice(["disc", "square"]))
            cx = left + int(random.integers(radius, _SIDE // 2 - radius + 1))
            cy = int(random.integers(radius, _SIDE - radius + 1))
            x1, y1, x2, y2 = cx - radius, cy - radius, cx + radius, cy + radius
            if name == "disc":
                pixels[np.hypot(x - cx, y - cy) < radius] = random.integers(130, 170)
                outline = np.c_[cx + radius * np.cos(turns), cy + radius * np.sin(turns)].round(2)
            else:
                pixels[y1:y2, x1:x2] = random.integers(210, 250)
                outline = np.array([x1, y1, x2, y1, x2, y2, x1, y2])
            boxes.append([name, x1, y1, x2, y2, 0])
            regions.append([name, [outline.ravel().tolist()]])
        size = (_SIDE, _SIDE)
        mask = {"size": size, "orientation": 1, "drawn": size, "regions": regions}
        rows.append(pixels.ravel())
        labels.append({"box": json.dumps(boxes), "pixel": json.dumps(mask)}.get(level, "good"))
    column = {"box": "boxes", "pixel": "mask"}.get(level, "label")
    frame = pd.DataFrame(rows, columns=[f"pixel{number}" for number in range(_SIDE**2)])
    return Example("shapes", frame.assign(**{column: labels}), {"target": column, "image_size": 96})
