"""Draws boxes, masks and heat on a photo."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from mltk.plugins import Array

# As the served page has them.
_COLOURS = ("#3b7dd8", "#d9731a", "#22996b", "#c455a0", "#8465d6", "#a68a00", "#1a9bb0", "#d64c4c")
GREEN, ORANGE, RED = _COLOURS[2], _COLOURS[1], _COLOURS[7]
_SMALLEST = 640  # A photo is enlarged to about this, so that words do not cover it.


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def alarm_colour(alarm: bool) -> str:
    return RED if alarm else GREEN


class Sheet:
    """A photo to draw on, in its own coordinates, at its own size unless a `side` is given."""

    def __init__(self, pixels: Array, side: int | None = None) -> None:
        self.image = Image.fromarray(pixels).convert("RGB")
        self._zoom = side / max(self.image.size) if side else 1
        self.image = self.image.resize([max(1, round(own * self._zoom)) for own in self.image.size])
        self._unit = max(1.0, max(self.image.size) / _SMALLEST)
        self._font = _font(round(11 * self._unit))

    def box(self, box: Array, text: str, colour: str) -> None:
        pen, corners = ImageDraw.Draw(self.image), (box * self._zoom).tolist()
        pen.rectangle(corners, outline=colour, width=round(2 * self._unit))
        if text:
            self._tag(corners[0], corners[1] - 14 * self._unit, text, colour)

    def key(self, colours: Mapping[str, str]) -> None:
        """Write names in the top left corner, each on its colour."""
        for line, (text, own) in enumerate(colours.items()):
            self._tag(0, 15 * self._unit * line, text, own)

    def _tag(self, x: float, y: float, text: str, colour: str) -> None:
        pen, text = ImageDraw.Draw(self.image), " ".join(text.split())
        width = pen.textlength(text, self._font) + 4 * self._unit
        x, y = max(0, min(x, self.image.width - width)), max(0, y)
        pen.rectangle((x, y, x + width, y + 14 * self._unit), colour)
        pen.text((x + 2 * self._unit, y), text, "white", self._font)

    def tint(self, strength: Array, colour: str) -> None:
        """Lay a colour over the photo. `strength` is from 0 to 1, and is stretched to cover it."""
        alpha = Image.fromarray((255 * strength).astype(np.uint8)).resize(self.image.size, 2)
        self.image.paste(colour, mask=alpha)

    def mask(self, mask: Array, names: Mapping[int, str]) -> None:
        """Tint each class but the first, which is the background unless there are many."""
        shown, numbers = {}, list(names)
        for number in np.unique(mask).tolist():
            if place := numbers.index(number) + (len(names) > 5):
                shown[names[number]] = colour(place - 1)
                self.tint(0.55 * (mask == number), shown[names[number]])
        self.key(shown)

    def heat(self, heat: Array, threshold: float) -> None:
        """Tint what comes near the threshold in yellow, and what passes it in red."""
        self.tint(0.3 * (heat / threshold * 4 - 3).clip(0, 1), "#ffd21f")
        self.tint(0.4 * (heat / threshold * 4 - 3.8).clip(0, 1), "#e01010")


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Return the font that matplotlib ships, which has more alphabets than Pillow's own."""
    import matplotlib

    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


def mask_file(mask: Array, palette: Mapping[int, str]) -> Image.Image:
    """Return an image that holds the class numbers, and that a viewer shows in their colours."""
    if mask.dtype != np.uint8:
        return Image.fromarray(mask.astype(np.uint16))
    image = Image.fromarray(mask)
    colours = (ImageColor.getrgb(palette.get(number, "black")) for number in range(256))
    image.putpalette([value for own in colours for value in own])
    return image
