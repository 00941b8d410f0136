"""The graph from a column's clips to unit vectors, for sound beside a table's columns."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from safetensors.numpy import load, save

from mltk.plugins import (
    Feeds,
    GraphBuilder,
    MltkError,
    Origin,
    Port,
    Session,
    Value,
    as_items,
    counted,
    encode_present,
    fetch_encoder,
    include,
    inform,
    notice,
    op,
    source_for,
    where,
)
from mltk.plugins.kinds.audio.decoding import LOWEST_RATE, Clip, as_feeds
from mltk.plugins.kinds.audio.fitting import DEFAULT, measure_shape
from mltk.plugins.kinds.audio.network import AudioEmbedder
from mltk.plugins.kinds.audio.onnx_graph import add_spectrogram, build

_CONVERTING = 15  # Seconds.
_TOLERANCE = 1e-3


def convert(files: Sequence[Path], options: Any, deadline: float) -> tuple[Origin | None, bytes]:
    """Return the graph from samples to vectors: with a published encoder, if there can be one."""
    checkpoint = spec = None
    if options.pretrained or options.try_pretrained is not False:
        try:
            source = source_for(options.pretrained, "audio") or "auto"
            checkpoint, spec = fetch_encoder(source, "audio", DEFAULT)
        except MltkError as error:
            if options.pretrained:
                raise
            notice(f"Reading the clips by their spectrograms' statistics alone. {error}")
    shape = measure_shape(as_items(files), spec)
    noise = np.random.default_rng(0).normal(size=3 * shape.config.rate).astype(np.float32)
    feeds = as_feeds([Clip(noise, shape.config.rate), Clip(noise[:5000], 8000)])
    tensors = Session(build(shape).SerializeToString()).run(feeds).values()
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        embedder = AudioEmbedder(shape).eval()
        if checkpoint:
            embedder.encoder.load(checkpoint)
        for _ in range(2):  # The first is slow.
            began, expected = time.perf_counter(), embedder.pooled(*map(torch.from_numpy, tensors))
    seconds = (time.perf_counter() - began) / shape.config.frames(6) * shape.usual * len(files)
    if spec and not options.pretrained and time.monotonic() + _CONVERTING + seconds > deadline:
        notice(
            f"{spec.origin.name} would take about {seconds:,.0f} s, so the clips are read by their "
            "spectrograms' statistics alone; see --max-time."
        )
        return convert(files, replace(options, try_pretrained=False), deadline)
    inform(f"Reading {counted(len(files), 'clip')}{f' with {spec.origin}' if spec else ''}.")

    graph = GraphBuilder("clip")
    vectors = embedder.add_pooled(*add_spectrogram(graph, shape))
    graph.output(vectors, Port("vectors", "float32", ("batch", embedder.width)))
    [found] = Session(encoder := graph.model().SerializeToString()).run(feeds).values()
    if not np.abs(found - expected.numpy()).max() <= _TOLERANCE * float(expected.abs().max()):
        raise MltkError("The encoder gives other vectors in ONNX. Name another.")
    return spec.origin if spec else None, encoder


def add_vectors(encoder: bytes, scope: str, audio: Value, lengths: Value, rates: Value) -> Value:
    """Return each row's vector, which is 0 for a clip of no samples."""
    present = ~lengths.equals(0)
    sizes = (own.cast("float32").unsqueeze(1) for own in (lengths, rates))

    def encode(rows: Value) -> Value:
        # A row with no clip is run only if no other is there, as a moment of silence.
        padded = audio[rows].op("Pad", np.array([0, 0, 0, 1]))
        own = where(present, lengths, 1)[rows], where(present, rates, LOWEST_RATE)[rows]
        return include(audio.graph, onnx.load_from_string(encoder), scope, padded, *own)[0]

    return encode_present(op("Concat", audio, *sizes, axis=1), present, encode)


def standardised(vectors: Feeds) -> tuple[bytes, Feeds]:
    """Return the mean and the spread of the vectors that are there, and those as unit vectors."""
    there = np.concatenate([own[own.any(1)] for own in vectors.values()])
    mean, spread = there.mean(0), there.std(0).clip(0.01)
    scaled = {
        name: (own - mean) / spread * own.any(1, keepdims=True) for name, own in vectors.items()
    }
    units = {n: own / np.linalg.norm(own, axis=1)[:, None].clip(1e-9) for n, own in scaled.items()}
    return save({"mean": mean, "spread": spread}), units


def add_scaling(vectors: Value, scaling: bytes) -> Value:
    stored, there = load(scaling), vectors.op("Abs").max(1).op("Sign").unsqueeze(1)
    return ((vectors - stored["mean"]) / stored["spread"]).op("LpNormalization", axis=1) * there
