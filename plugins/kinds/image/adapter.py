"""An image is an uploaded file, or a file's bytes in base64."""

import base64
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image

from mltk.plugins import (
    Adapter,
    Array,
    Feeds,
    Json,
    LimitError,
    Runner,
    Unreadable,
    object_schema,
    read_table,
    run_in_parts,
    sent_bytes,
)
from mltk.plugins.kinds.files.decoding import unusable
from mltk.plugins.kinds.image.decoding import TooLarge
from mltk.plugins.kinds.records import cells, member

MAX_PIXELS = 64_000_000  # Of all the images of a request.
_BATCH, _NUMBERS = 64, 2**24  # The most images that run together, and the most of their bytes.


class ImageAdapter(Adapter):
    takes_files = True
    script = Path(__file__).with_name("page.js")

    def items(self, examples: list[Any]) -> list[Feeds]:
        return [{"image": pixels[None]} for pixels in self._decode(examples)]

    def _decode(self, examples: list[Any]) -> list[Array]:
        if self.preprocessor.pixels and all(type(e) is dict and len(e) > 3 for e in examples):
            layout = self.preprocessor.layout
            table = read_table(cells(examples, layout, "Example"), self.reading)
            if table.find(layout[len(layout) // 2]):  # A row of pixels.
                pictures = self.preprocessor.pixels.images(table)
                return list(map(self.preprocessor.decode, pictures))
        sent = [member(example, ("image", "file", "b64")) for example in examples]
        return list(decode_sent(sent, "image", self.preprocessor.decode))

    def size(self, items: list[Feeds]) -> int:
        return sum(item["image"].size for item in items)

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return run_in_parts(feeds, run, min(_BATCH, _NUMBERS // feeds["image"][0].size))

    def example(self) -> Json:
        file = io.BytesIO()
        Image.new("L", (8, 8), 128).save(file, "PNG")
        return {"image": base64.b64encode(file.getvalue()).decode()}

    def json_schema(self) -> Json:
        return object_schema({"image": {"type": "string", "contentEncoding": "base64"}})

    def fields(self) -> list[Json]:
        return [{"name": "image", "type": "image"}]


def decode_sent(
    sent: list[Any], field: str, decode: Callable[[BinaryIO, int], Array], optional: bool = False
) -> Iterator[Any]:
    """Yield the pixels of a request's files; if they are `optional`, None for an empty one."""
    room = MAX_PIXELS
    for number, value in enumerate(sent):
        if optional and value in (None, ""):
            yield None
            continue
        try:
            pixels = decode(io.BytesIO(sent_bytes(value, field, "an image file")), room)
        except TooLarge:
            raise LimitError(f"The images are over the limit of {MAX_PIXELS:,} pixels.") from None
        except Unreadable as error:
            raise unusable(field, number, len(sent), error) from None
        room -= pixels.shape[0] * pixels.shape[1]
        yield pixels
