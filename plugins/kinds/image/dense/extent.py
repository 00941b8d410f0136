"""Graph nodes that take a map on the canvas back to the photo's own size."""

from mltk.plugins import Value, ints


def photo_sizes(extent: Value) -> tuple[Value, Value]:
    """Return the height and the width of a batch's photos, and those on the canvas."""
    first = extent[0].cast("int64")
    # Not slices: in a file that is split for a GPU, Resize would not know their length.
    return first.op("Gather", ints(0, 1)), first.op("Gather", ints(2, 3))


def stretched(maps: Value, part: Value, size: Value) -> Value:
    """Return the top left `part` of maps `[B, C, H, W]`, resized as torch's bilinear mode does."""
    corner = maps.op("Slice", ints(0, 0), part, ints(2, 3))
    return corner.op(
        "Resize", "", "", maps.op("Shape", end=2).op("Concat", size, axis=0), mode="linear"
    )
