"""The loop's settings for tuning a published encoder."""

from mltk.plugins import Training
from mltk.plugins.kinds.image.shape import PretrainedImageShape
from mltk.plugins.kinds.sequences.shape import PretrainedTextShape

_TOKENS = 4096  # In a batch of the longest texts. Their activations are most of the memory.


def fine_tuning(shape: object, examples: int) -> Training:
    """Return defaults for the shape that a kind gives under `--pretrained`."""
    if isinstance(shape, PretrainedTextShape):
        # A wider or deeper encoder is upset by a smaller step.
        rate = 1.5e-4 * (384 / shape.encoder.width) * (6 / shape.encoder.layers) ** 0.5
        rate, batch = min(rate, 3e-4), min(32, max(4, _TOKENS // shape.lengths.span))
    else:
        assert isinstance(shape, PretrainedImageShape)
        rate, batch = 1e-5 if shape.encoder.vit else 3e-5, 16
    return Training(
        epochs=6 if examples < 2000 else 4 if examples < 20_000 else 2,
        batch_size=batch,
        learning_rate=float(f"{rate:.2g}"),
        warmup=0.1,
        clip=1.0,
        patience=0,
        bf16=True,
    )
