"""DETR-ResNet-50 (Apache-2.0), tuned from its COCO weights by `transformers`, beside mltk's file.

It is tuned as its authors and that library's guide have it: AdamW at 1e-4, a tenth of that for the
backbone, clipped at 0.1, with mirrored photos. Two things suit so short a time: the longer side is
512 pixels and not 1,333, and the rate falls to 0 as the time ends. pycocotools scores both.
"""

import contextlib
import io
import itertools
import json
import math
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from common import arguments, unpack
from dense import SETS, milliseconds, photos_in, stock
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

import mltk
from mltk.core.settings import ReadOptions
from mltk.plugins.encoders.hub import fetch_checkpoint
from mltk.plugins.kinds.image import ImageOptions
from mltk.plugins.kinds.image.annotations.reading import read_labelled

SIDE, BATCH = 512, 2
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
RENAMES = (  # From timm's names for the backbone, which needs torchvision, to the library's own.
    (r"(conv_encoder\.model\.)conv1", r"\1embedder.embedder.convolution"),
    (r"(conv_encoder\.model\.)bn1", r"\1embedder.embedder.normalization"),
    (r"model\.layer(\d)\.", lambda match: f"model.encoder.stages.{int(match[1]) - 1}.layers."),
    (r"\.conv(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.convolution."),
    (r"\.bn(\d)\.", lambda match: f".layer.{int(match[1]) - 1}.normalization."),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)
Labelled = list[tuple[np.ndarray, list[list[Any]]]]


def labelled(folder: Path) -> Labelled:
    examples = read_labelled(folder, "box", ReadOptions(), ImageOptions(), None)
    photos = (np.asarray(Image.open(file).convert("RGB")) for file in examples.items)
    return list(zip(photos, map(json.loads, examples.table["boxes"].texts()), strict=True))


def published(classes: int) -> DetrForObjectDetection:
    checkpoint = fetch_checkpoint("facebook/detr-resnet-50")
    backbone = ResNetConfig(out_features=[f"stage{number}" for number in range(1, 5)])
    config = DetrConfig(backbone_config=backbone, num_labels=classes)
    weights = checkpoint.tensors(RENAMES)
    weights = {name: own for name, own in weights.items() if "class_labels" not in name}
    model, report = DetrForObjectDetection.from_pretrained(
        None, config=config, state_dict=weights, output_loading_info=True
    )
    assert all("class_labels" in name for name in report["missing_keys"]), report["missing_keys"]
    return model


def tensor(photo: np.ndarray) -> torch.Tensor:
    size = [round(side * SIDE / max(photo.shape)) for side in photo.shape[1::-1]]
    pixels = np.asarray(Image.fromarray(photo).resize(size, Image.Resampling.BILINEAR))
    return torch.tensor((pixels / 255 - MEAN) / STD, dtype=torch.float32).permute(2, 0, 1)[None]


def tune(model: Any, train: Labelled, names: list[str], seconds: float) -> int:
    """Return how many photos it saw. They go one at a time, so that none is padded."""
    groups = [[p for n, p in model.named_parameters() if ("backbone" in n) == b] for b in (0, 1)]
    optimizer = torch.optim.AdamW(
        [{"params": own} for own in groups], weight_decay=1e-4, fused=True
    )
    random, began = np.random.default_rng(0), perf_counter()
    order = itertools.chain.from_iterable(random.permutation(len(train)) for _ in itertools.count())
    for seen, place in enumerate(order, 1):
        photo, rows = train[place]
        corners = np.reshape([row[1:5] for row in rows], (-1, 2, 2)) / photo.shape[1::-1]
        boxes = np.hstack([corners.mean(1), corners[:, 1] - corners[:, 0]])
        if random.random() < 0.5:
            photo, boxes[:, 0] = photo[:, ::-1], 1 - boxes[:, 0]
        classes = torch.tensor([names.index(row[0]) for row in rows], dtype=torch.int64)
        labels = {"class_labels": classes, "boxes": torch.tensor(boxes, dtype=torch.float32)}
        model.train()(tensor(photo), labels=[labels]).loss.backward()
        if seen % BATCH == 0:
            if (used := (perf_counter() - began) / seconds) >= 1:
                break
            for group, peak in zip(optimizer.param_groups, (1e-4, 1e-5), strict=True):
                group["lr"] = peak * (1 + math.cos(math.pi * used)) / 2
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
    return seen


@torch.no_grad()
def candidates(model: Any, photo: np.ndarray) -> np.ndarray:
    """Return x1, y1, x2, y2, the score and the class of each query."""
    outputs = model.eval()(tensor(photo))
    scores, classes = outputs.logits[0].softmax(1)[:, :-1].max(1)
    centres, sides = outputs.pred_boxes[0].numpy().reshape(-1, 2, 2).swapaxes(0, 1)
    boxes = np.hstack([centres - sides / 2, centres + sides / 2]) * np.tile(photo.shape[1::-1], 2)
    return np.c_[boxes, scores, classes]


def judged(answer: Any, test: Labelled, names: list[str]) -> str:
    def entry(photo: int, box: Any, number: int) -> dict[str, Any]:
        x1, y1, x2, y2 = map(float, box)
        sides = [x2 - x1, y2 - y1]
        return {"image_id": photo, "category_id": number, "bbox": [x1, y1, *sides]} | {
            "area": math.prod(sides),
            "iscrowd": 0,
        }

    true, found = [], []
    for photo, (pixels, rows) in enumerate(test):
        true += [entry(photo, row[1:5], names.index(row[0])) for row in rows]
        own = (row for row in answer(pixels) if row[4] > 0)
        found += [entry(photo, row[:4], int(row[5])) | {"score": float(row[4])} for row in own]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": number} for number in range(len(test))],
            "categories": [{"id": number} for number in range(len(names))],
            "annotations": [own | {"id": number} for number, own in enumerate(true, 1)],
        }
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(found), "bbox")
        for step in (judge.evaluate, judge.accumulate, judge.summarize):
            step()
    return f"mAP50 {judge.stats[1]:.3f}, mAP {judge.stats[0]:.3f}"


def compare(root: Path, scored: str, seconds: float, run: Path) -> None:
    train, test = labelled(root / "train"), labelled(root / scored)
    names = list(mltk.load(run).metadata["head"]["classes"])
    seen = tune(model := published(len(names)), train, names, seconds)
    file = stock(run / "model.onnx")
    rivals = {
        f"DETR in torch, after {seen:,} photos": lambda photo: candidates(model, photo),
        "mltk's file": lambda photo: file(photo)[-1][0],
    }
    for title, answer in rivals.items():
        speed = milliseconds(answer, photos_in(root / scored))
        print(f"{root.name}, {title}: {judged(answer, test, names)}; {speed:.0f} ms", flush=True)


def main() -> None:
    parser = arguments(__doc__, ["aquarium", "bccd", "raccoon"])
    parser.add_argument("--runs", type=Path, required=True, help="as it was given to dense.py")
    parser.add_argument("--max-time", type=float, default=600)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.only:
            root = unpack(given.data, name, Path(folder))
            compare(root, SETS[name][0], given.max_time, given.runs / name)


if __name__ == "__main__":
    main()
