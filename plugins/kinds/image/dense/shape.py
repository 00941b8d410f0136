"""What a family and a head are told about photos whose places get answers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mltk.plugins import EncoderSpec, Head
from mltk.plugins.kinds.image.shape import ImageShape

if TYPE_CHECKING:
    from mltk.plugins import FeatureInfo

GREY = 114  # Of the canvas, where the photo does not cover it.


@dataclass(frozen=True)
class DenseShape(ImageShape):
    """The network is called as `model(image, extent)`.

    image: as for `ImageShape`. The photo keeps its proportions, and lies in the top left corner.
    extent: float32 `[batch, 4]`, the photo's own height and width, and then those in `image`.
    """

    cell: int = 32  # Pixels for each position of the coarsest feature map.
    crop: int = 192  # The side of the crops that training takes, a whole number of cells.
    encoder: EncoderSpec | None = None


class DenseHead(Head):
    """A head that reads an encoder's feature maps, through a decoder of its own."""

    kinds = ("image",)

    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def decoder(self, maps: Sequence[FeatureInfo]) -> Any:
        """Return its `Decoder`, for maps whose strides are in the pixels of the network's input."""
