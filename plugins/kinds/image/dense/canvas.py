"""Chooses the size that photos are fitted into, and the encoder, by the labels and the clock."""

import json
import math
import time
import timeit
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from mltk.plugins import Array, EncoderSpec, MltkError, Session, Task, notice, silenced
from mltk.plugins.kinds.image.dense.shape import DenseShape
from mltk.plugins.kinds.image.pretrained import DEFAULT, FAST
from mltk.plugins.kinds.image.shape import ImageConfig, ImageShape

# Areas are counted in patches of 16x16 pixels, as the encoder sees them.
_PATCH = 16
_AREAS = {"box": (400, 1300), "pixel": (200, 1200), "density": (576, 576)}
_SMALL_OBJECT = 1.7  # Patches across, which a small object is to have.
_ENCODING = {"box": 0.5, "pixel": 0.2, "density": 0.75}  # The share of --max-time, for one pass.
_FEWEST, _TIMED = 36, 256


@dataclass(frozen=True)
class Wanted:
    """What the photos and their labels call for, whatever the encoder."""

    level: str
    photo: Array  # The usual height and width.
    area: float
    large: float = 0  # The side of a large object, as a share of the root of the photo's area.

    @staticmethod
    def of(level: str, sizes: Array, cells: Array) -> "Wanted":
        """Measure some photos, whose `sizes` are heights and widths."""
        aspect = np.median(sizes[:, 0] / sizes[:, 1]).clip(1 / 8, 8)
        photo = np.sqrt(np.median(sizes.prod(1)) * np.array([aspect, 1 / aspect]))
        if level != "box":
            return Wanted(level, photo, np.clip(photo.prod() / _PATCH**2, *_AREAS[level]))
        names, sides = [], []
        for size, cell in zip(sizes, cells, strict=True):
            for name, x1, y1, x2, y2, _ in json.loads(cell):
                names.append(name)
                sides.append(math.sqrt((x2 - x1) * (y2 - y1) / size.prod()))
        if not sides:
            return Wanted(level, photo, _AREAS[level][0])
        counts = Counter(names)  # Each class counts alike, as it does in mAP.
        order = np.argsort(sides)
        shares = np.cumsum([1 / counts[names[n]] / len(counts) for n in order])
        small, large = np.interp([0.15, 0.8], shares, np.sort(sides))
        return Wanted(level, photo, np.clip((_SMALL_OBJECT / small) ** 2, *_AREAS[level]), large)

    def canvas(self, area: float, stride: int, given: tuple[int, ...]) -> tuple[Array, int, int]:
        """Return the cells down and across, the pixels of a cell, and those of a crop's side."""
        cell = -(-stride // _PATCH) * _PATCH
        size = self.photo * math.sqrt(area * _PATCH**2 / self.photo.prod())
        if given:
            size = np.array([given[0], given[-1]])
        elif self.level == "pixel":  # The decoder sees more pixels than the encoder does.
            zoom = np.clip(
                math.ceil(2 * math.sqrt(self.photo.prod() / size.prod()) - 0.1) / 2, 1, 2
            )
            size, cell = size * min(zoom, max(1, self.photo[0] / size[0])), int(cell * zoom)
        grid = np.maximum(2, (size / cell).round()).astype(int)
        side = max(
            96 if self.level == "pixel" else 192, 1.6 * self.large * cell * grid.prod() ** 0.5
        )
        return grid, cell, cell * max(3, round(side / cell))


def from_scratch(
    wanted: Wanted, scale: ImageShape, given: tuple[int, ...], task: Task
) -> DenseShape:
    if task.max_latency:
        notice("Ignoring --max-latency, which chooses among pretrained encoders.")
    grid, cell, crop = wanted.canvas(min(wanted.area, 800), 32, given)
    height, width = (grid * cell).tolist()
    return DenseShape(3, height, width, scale.mean, scale.std, cell, crop)


def for_encoder(wanted: Wanted, photos: int, given: tuple[int, ...], task: Task) -> DenseShape:
    """Return the largest canvas, up to the one that is wanted, that the time and latency allow."""
    from mltk.plugins import fetch_encoder

    source = str(task.pretrained)
    may_switch = source == "auto" and task.max_latency and not given
    with silenced() if may_switch else nullcontext():
        encoder = fetch_encoder(source, "image", DEFAULT)[1]
    shape, area = _fitted(wanted, encoder, photos, given, task)
    if may_switch and area < min(0.25 * wanted.area, 150):
        encoder = fetch_encoder(FAST, "image", DEFAULT)[1]
        shape, area = _fitted(wanted, encoder, photos, given, task)
    elif may_switch:
        fetch_encoder(source, "image", DEFAULT)  # This time it says which was chosen.
    if area < _FEWEST:
        raise MltkError(
            f"{encoder.origin.name} cannot answer a photo in {task.max_latency:g} ms on this "
            "machine. Raise --max-latency."
        )
    if area < wanted.area:
        limit = "--max-latency" if task.max_latency else "--max-time"
        notice(f"To keep within {limit}, photos are read at less than the size that suits them.")
    return shape


def _fitted(
    wanted: Wanted, encoder: EncoderSpec, photos: int, given: tuple[int, ...], task: Task
) -> tuple[DenseShape, float]:
    from mltk.plugins import build_encoder

    stride, config = build_encoder(encoder).feature_info[-1].stride, encoder.view(ImageConfig)

    def shape_at(area: float) -> DenseShape:
        grid, cell, crop = wanted.canvas(area, stride, given)
        height, width = (grid * cell).tolist()
        sized = encoder.changed(size=tuple((grid * stride).tolist()))
        return DenseShape(3, height, width, config.mean, config.std, cell, crop, sized)

    area = wanted.area
    if math.isfinite(task.max_time) and not (given or _on_gpu(task)):
        # Where the photos are very many, it is better to see some of them well.
        each, least = max(_ENCODING[wanted.level] * task.max_time / photos, 1e-4), 0.4 * area
        while area > least and (ratio := _seconds(shape_at(area)) / each) > 1:
            # Whole steps, so that a slightly slower moment seldom changes the model.
            area = max(least, area * 0.9 ** math.ceil(math.log(ratio) / 1.3 / -math.log(0.9)))
    if task.max_latency and not given:
        timed = shape_at(min(area, _TIMED))  # Once, since it must be converted.
        # The rest is for resizing and the decoder.
        share = _latency(timed) / max(0.9 * task.max_latency - 12, 0.1)

        def excess(shape: DenseShape) -> float:
            growth = _pixels(shape) / _pixels(timed)
            return float(share * growth * max(1, growth) ** 0.12)  # Attention grows faster.

        while area >= _FEWEST and excess(shape_at(area)) > 1:
            area *= 0.9
    return shape_at(area), area


def _pixels(shape: DenseShape) -> int:
    assert shape.encoder
    return math.prod(shape.encoder.view(ImageConfig).size)


def _on_gpu(task: Task) -> bool:
    import torch

    return task.device != "cpu" and torch.cuda.is_available()


def _seconds(shape: DenseShape) -> float:
    """Return the time that the encoder takes for one photo in training, on the CPU."""
    import torch

    from mltk.plugins import build_encoder

    assert shape.encoder
    encoder, times = build_encoder(shape.encoder).eval(), list[float]()
    image = torch.zeros(1, 3, *shape.encoder.view(ImageConfig).size)
    with torch.no_grad():
        while len(times) < 2 or (sum(times) < 0.5 and len(times) < 8):
            began = time.perf_counter()
            encoder.features(image.contiguous(memory_format=torch.channels_last))
            times.append(time.perf_counter() - began)
    return min(times)


def _latency(shape: DenseShape) -> float:
    """Return its milliseconds on onnxruntime, which may be a quarter of torch's or more than it."""
    import torch

    from mltk.plugins import build_encoder, to_onnx

    assert shape.encoder
    images = torch.zeros(2, 3, *shape.encoder.view(ImageConfig).size)
    graph = to_onnx(build_encoder(shape.encoder).eval(), {"image": images})
    session, feeds = Session(graph.proto.SerializeToString()), {"image": images[:1].numpy()}
    return 1000 * min(timeit.repeat(lambda: session.run(feeds), repeat=15, number=1))
