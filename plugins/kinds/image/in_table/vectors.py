"""The graph from columns of photos to a frozen encoder's vectors."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import onnx

from mltk.plugins import (
    EncoderSpec,
    GraphBuilder,
    MltkError,
    Origin,
    Port,
    Session,
    Value,
    encode_present,
    include,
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
            began = time.perf_counter()
            expected = encoder(example).numpy()
        seconds = (time.perf_counter() - began) / len(example) * count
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


def add_vectors(resizing: bytes, encoder: bytes, photos: Sequence[Value]) -> list[Value]:
    """Return each column's unit vectors, which are 0 for a missing photo."""
    graph, resized = photos[0].graph, []
    for number, given in enumerate(photos):
        pixels = onnx_graph.with_channels(given, 3)
        lacking = (1 - pixels.op("Shape")).op("Max", 0) * np.array([0, 1, 1, 0])
        padded = pixels.op("Pad", op("Concat", np.zeros(4, np.int64), lacking, axis=0))
        resized += include(graph, onnx.load_from_string(resizing), f"resize_{number}", padded)
    pixels = op("Concat", *resized, axis=0)
    flat = pixels.op("Flatten").cast("float32")

    def encode(rows: Value) -> Value:
        return include(graph, onnx.load_from_string(encoder), "photo", pixels[rows])[0]

    every = encode_present(flat, flat.max(1) > 0.0, encode)
    return graph.ops("Split", len(photos), every, axis=0, num_outputs=len(photos))
