"""Columns of photos as a few numbers: scores of a frozen encoder's vectors, and which are there.

One linear model reads the vectors of all a row's photos. With a few hundred rows, that one score
serves a model better than a score for each photo does, or the vectors' leading directions.
"""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx
from safetensors.numpy import load, save

from mltk.plugins import (
    Array,
    EncoderSpec,
    Features,
    Feeds,
    GraphBuilder,
    MltkError,
    Origin,
    Port,
    Session,
    Supervision,
    Value,
    include,
    listing,
    notice,
    op,
)
from mltk.plugins.encoders.hub import DEFAULT_ENCODER, fetch_encoder, source_for
from mltk.plugins.kinds.image import onnx_graph
from mltk.plugins.kinds.image.pretrained import DEFAULT
from mltk.plugins.kinds.image.shape import ImageConfig, PretrainedImageShape

if TYPE_CHECKING:
    from mltk.plugins import Checkpoint, Encoder

_SCALES = (1, 0.75, 0.5)  # Of the published side, for when there is too little time for that.
_CONVERTING = 20  # Seconds.
_TOLERANCE = 1e-3
_ROWS_A_TOPIC = 1000
_SURE = 2.5  # Standard errors, by which a column's score must agree with the target.


class Converted(NamedTuple):
    origin: Origin
    side: tuple[int, int]
    resizing: bytes
    encoder: bytes


def convert(source: str | None, count: int, deadline: float) -> Converted:
    """Return the graphs of an encoder, at a size at which it reads so many photos in time."""
    import torch

    from mltk.plugins import to_onnx as convert_network

    checkpoint, spec = fetch_encoder(
        source_for(source, "image") or DEFAULT_ENCODER, "image", DEFAULT
    )
    sides = spec.view(ImageConfig).size
    for scale in _SCALES:
        own = spec.changed(size=tuple(round(scale * side) for side in sides))
        encoder, example = _loaded(own, checkpoint)
        with torch.no_grad():
            encoder(example)
            began = time.monotonic()
            expected = encoder(example).numpy()
        seconds = (time.monotonic() - began) / len(example) * count
        if time.monotonic() + _CONVERTING + seconds < deadline:
            break
    wanted = own.view(ImageConfig)
    if scale < 1:
        notice(
            f"For want of time, photos are read at {wanted.size[0]} pixels, which takes about "
            f"{seconds:,.0f} s; see --max-time."
        )
    shape = PretrainedImageShape(3, *wanted.size, wanted.mean, wanted.std, own)
    network = convert_network(encoder, {"image": example}).proto
    [found] = Session(network.SerializeToString()).run({"image": example.numpy()[:3]}).values()
    if not np.abs(found - expected[:3]).max() <= _TOLERANCE * np.abs(expected).max():
        raise MltkError(f"{own.origin.name} gives other vectors in ONNX. Name another encoder.")

    graph = GraphBuilder("photo")
    planes, _ = onnx_graph.scale(
        graph.input(Port("image", "uint8", ("batch", *wanted.size, 3))), shape
    )
    vectors = include(graph, network, "encoder", planes)[0].op("LpNormalization", axis=1)
    graph.output(vectors, Port("vectors", "float32", ("batch", encoder.width)))
    raw = Port("image", "uint8", ("batch", "height", "width", 3))
    stage = onnx_graph.published_resize(shape)
    resizing = onnx_graph.build(raw, shape, stage).SerializeToString()
    return Converted(own.origin, wanted.size, resizing, graph.model().SerializeToString())


def _loaded(spec: EncoderSpec, checkpoint: "Checkpoint") -> tuple["Encoder", Any]:
    """Return the published network, and an example for it."""
    import torch

    from mltk.plugins import build_encoder

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        (encoder := build_encoder(spec)).load(checkpoint)
        return encoder.eval(), torch.randn(5, 3, *spec.view(ImageConfig).size)


def fit_transform(
    vectors: Feeds, supervision: Supervision
) -> tuple[tuple[str, ...], bytes, list[Features]]:
    """Return the columns that help, the projection of their vectors, and its values out of fold."""
    from mltk.plugins.kinds.table.projection import fit_projection

    supervision = supervision.unskewed
    if not (kept := _helpful(vectors, supervision)):
        return (), b"", []
    joined = np.hstack([vectors[name] for name in kept]) / np.float32(math.sqrt(len(kept)))
    projection, values, titles = fit_projection(joined, supervision, _ROWS_A_TOPIC)
    there = np.column_stack([vectors[name].any(1) for name in kept])
    titles += [f"{name} is there" for name in kept]
    source = " and ".join(kept) if len(kept) < 3 else "photos"
    features = [Features(source, titles, np.hstack([values, there]))]
    weights = np.ascontiguousarray(projection / math.sqrt(len(kept)), np.float32)
    return tuple(kept), save({"projection": weights}), features


def _helpful(vectors: Feeds, supervision: Supervision) -> list[str]:
    """Return the columns that tell of the target, if together they tell what the others do not."""
    from mltk.plugins.kinds.table.projection import fit_projection
    from mltk.plugins.kinds.table.relevance import Judge

    assert supervision.beside is not None
    judge, target, kept = Judge(supervision), supervision.residuals, []
    for name, own in vectors.items():
        values = fit_projection(own, supervision, _ROWS_A_TOPIC)[1]
        if _agreement(values, target) > _SURE and judge.gain(values).share > 0:
            kept.append(name)
    if not (kept or supervision.beside.size):  # They are all that there is.
        return list(vectors)
    if idle := [name for name in vectors if name not in kept]:
        notice(f"Left out the photos of {listing(idle)}, which did not help in validation.")
    return kept


def _agreement(values: Array, target: Array) -> float:
    """Return by how many standard errors out-of-fold scores go the way of the target."""
    scores = values[:, : target.shape[1]]
    if scores.shape != target.shape:  # The head has too many outputs for scores.
        return math.inf
    products = ((scores - scores.mean(0)) * target).sum(1)
    return float(products.mean() / (products.std() or 1) * math.sqrt(len(products)))


def to_onnx(resizing: bytes, encoder: bytes, projection: bytes, photos: Sequence[Value]) -> Value:
    """Add the nodes from each column's pixels to the matrix `[batch, features]`."""
    vectors = add_vectors(resizing, encoder, photos)
    there = [own.op("Abs").max(1).op("Sign").unsqueeze(1) for own in vectors]
    return op(
        "Concat", op("Concat", *vectors, axis=1) @ load(projection)["projection"], *there, axis=1
    )


def add_vectors(resizing: bytes, encoder: bytes, photos: Sequence[Value]) -> list[Value]:
    """Return each column's unit vectors, which are 0 for a missing photo.

    The encoder passes over those, and over a photo that is the same as the one before it.
    """
    graph, resized = photos[0].graph, []
    for number, pixels in enumerate(photos):
        lacking = (1 - pixels.op("Shape")).op("Max", 0) * np.array([0, 1, 1, 0])
        padded = pixels.op("Pad", op("Concat", np.zeros(4, np.int64), lacking, axis=0))
        resized += include(graph, onnx.load_from_string(resizing), f"resize_{number}", padded)
    pixels = op("Concat", *resized, axis=0)
    flat = pixels.op("Flatten").cast("float32")
    present = flat.max(1) > 0.0
    # With none present, the first stands in, since an encoder may not take an empty batch.
    none = present.cast("int64").max() < 1
    rows = (present | (none & (flat.size().arange() < 1))).nonzero()
    changed = (flat[rows] - flat[rows.shift(1, 0)]).op("Abs").max(1) > 0.0
    fresh = changed | (rows.size().arange() < 1)
    [vectors] = include(
        graph, onnx.load_from_string(encoder), "photo", pixels[rows.compress(fresh)]
    )
    slots = (fresh.cumsum() - 1)[(present.cumsum() - 1).op("Max", 0)]
    every = vectors[slots] * present.cast("float32").unsqueeze(1)
    return graph.ops("Split", len(photos), every, axis=0, num_outputs=len(photos))
