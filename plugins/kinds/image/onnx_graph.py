"""The graph from pixels of any size to the network's tensor, in stages.

Resizing goes from uint8 to uint8, so training can keep its result in a quarter of the memory.
"""

from collections.abc import Callable

import numpy as np
import onnx

from mltk.plugins import PREFIX, Array, GraphBuilder, Operand, Port, Value, if_else, ints, where
from mltk.plugins.kinds.image.shape import ImageShape, PretrainedImageShape

Stage = Callable[[Value, ImageShape], tuple[Value, Port]]
_LUMA = np.array([19595, 38470, 7471], np.float32)  # In 65,536ths, as Pillow has ITU-R 601.


def build(raw: Port, shape: ImageShape, *stages: Stage) -> onnx.ModelProto:
    graph = GraphBuilder("front")
    value = graph.input(raw)
    for stage in stages:
        value, port = stage(value, shape)
    graph.output(value, port)
    return graph.model()


def with_channels(pixels: Value, channels: int) -> Value:
    """Return grey or RGB pixels from any with 1 to 4 channels, exactly as `decode` does."""

    def converted(pixels: Value) -> Value:
        given = pixels.op("Shape", start=3)
        refusal = "An image has its channels last: 1 for grey, 3 for RGB or 4 for RGBA."
        given = given.provided((given[0] > 0) & (given[0] < 5), refusal)
        count, values = where(given > 2, 3, 1), pixels.cast("float32")
        colours = values.op("Slice", ints(0), count, ints(3))
        opaque = values.op("Pad", ints(0, 0, 0, 0, 0, 0, 0, 1), 255.0)
        alpha = opaque.op("Slice", count, count + 1, ints(3))
        on_white = 255.0 - ((255.0 - colours) * alpha / 255.0).op("Round")
        if channels == 3:
            return on_white.cast("uint8").op("Expand", ints(3))
        luma = (on_white * _LUMA).op("ReduceSum", ints(3))
        return ((luma + 2.0**15) / 2.0**16).op("Floor").cast("uint8")

    return if_else(~pixels.size(3).equals(channels), converted, pixels)


def to_colours(pixels: Value, shape: ImageShape) -> tuple[Value, Port]:
    port = Port(f"{PREFIX}colours", "uint8", ("batch", "height", "width", shape.channels))
    return with_channels(pixels, shape.channels), port


def resize(pixels: Value, shape: ImageShape) -> tuple[Value, Port]:
    size = (shape.height, shape.width, shape.channels)
    sizes = pixels.op("Shape", end=1).op("Concat", ints(*size), axis=0)
    # Without exclude_outside, antialiasing gives too much weight to the pixels at the border.
    resized = pixels.op("Resize", "", "", sizes, mode="linear", antialias=1, exclude_outside=1)
    return resized, Port(f"{PREFIX}resized", "uint8", ("batch", *size))


def resize_and_crop(pixels: Value, shape: ImageShape) -> tuple[Value, Port]:
    """Resize an image with the filter of a published encoder's processor, as Pillow has it.

    Only a run of an earlier release has a crop.
    """
    assert isinstance(shape, PretrainedImageShape)
    image, size, crop = pixels, ints(*shape.wanted.size), shape.wanted.crop
    sizes: Operand = size
    if crop:
        sides = image.op("Shape", start=1, end=3)
        shorter = sides.op("ReduceMin")
        # A thin strip would be enlarged without bound, only to be cropped.
        sides = sides.op("Min", shorter * 4)
        image = _centre(image, sides, ints(1, 2))
        sizes = sides * round(int(size.max()) / crop) / shorter
    planes = image.op("Transpose", perm=[0, 3, 1, 2]).cast("float32")
    whole = planes.op("Shape", end=2).op("Concat", sizes, axis=0)
    how = {"mode": "cubic", "cubic_coeff_a": -0.5} if shape.wanted.cubic else {"mode": "linear"}
    resized = planes.op("Resize", "", "", whole, antialias=1, exclude_outside=1, **how)
    planes = _centre(resized, size, ints(2, 3)).op("Round").op("Clip", 0.0, 255.0)
    result = planes.cast("uint8").op("Transpose", perm=[0, 2, 3, 1])
    return result, Port(f"{PREFIX}resized", "uint8", ("batch", *shape.wanted.size, 3))


def published_resize(shape: PretrainedImageShape) -> Stage:
    """Return the resizing that a published encoder wants."""
    return resize if shape.wanted.cubic is None else resize_and_crop


def _centre(images: Value, sides: Operand, axes: Array) -> Value:
    starts = (images.op("Shape")[axes] - sides) / 2
    return images.op("Slice", starts, starts + sides, axes)


def scale(pixels: Value, shape: ImageShape) -> tuple[Value, Port]:
    planes = pixels.op("Transpose", perm=[0, 3, 1, 2]).cast("float32")
    # With a mean for each of three channels, a grey image is spread over them.
    mean, std = (255 * np.array(v, np.float32)[:, None, None] for v in (shape.mean, shape.std))
    port = Port(f"{PREFIX}image", "float32", ("batch", len(mean), shape.height, shape.width))
    return (planes - mean) * (1 / std), port
