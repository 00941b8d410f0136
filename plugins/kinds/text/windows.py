"""A text's vector from those of its windows, in ONNX. transfer/text_encoder.py has it in torch."""

from mltk.plugins import Value, ints, op
from mltk.plugins.encoders.published.text_graph import EncoderGraph


def pooled_vectors(encoder: EncoderGraph, steps: Value, lengths: Value) -> Value:
    """Return `[B, vector_size]` for rows that hold windows of the encoder's length end to end."""
    config, width = encoder.config, steps.op("Shape", start=1)
    count, size = (
        (width + (config.positions - 1)) / config.positions,
        width.op("Min", config.positions),
    )
    padded = steps.op("Pad", op("Concat", ints(0, 0, 0), count * size - width, axis=0))
    windows = padded.op("Reshape", op("Concat", ints(-1), size, axis=0))
    skipped = count.op("Squeeze").arange() * config.positions
    sizes = (lengths.unsqueeze(1) - skipped).op("Max", 0).op("Min", config.positions)  # [B, K]
    used = sizes.reshape(-1) > 0
    rows = used.nonzero()
    vectors = encoder.text_vectors(windows[rows], sizes.reshape(-1)[rows])
    # A text with fewer than K windows repeats its last.
    vectors = vectors[(used.cumsum() - 1).op("Reshape", sizes.op("Shape"))]
    if config.pooling == "max":
        pooled = vectors.max(1)
    else:
        shares = sizes.cast("float32") / lengths.cast("float32").unsqueeze(1)
        pooled = (vectors * shares.unsqueeze(2)).sum(1)
    return pooled / pooled.op("ReduceL2", ints(1)) if config.normalize else pooled
