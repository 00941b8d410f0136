"""A U-Net (Ronneberger et al., 2015) on the pixels, whose deepest level is the encoder's maps.

The maps say what is there. The pixels say exactly where, so that thin things survive.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle

from mltk.plugins import Decoder, FeatureInfo, Tensors
from mltk.plugins.kinds.image.dense.network import Neck, block, resized

_COARSE, _WIDTHS = 128, (16, 32, 48)  # At the strides 2, 4 and 8.


class MaskDecoder(Decoder):
    def __init__(self, maps: Sequence[FeatureInfo], classes: int) -> None:
        super().__init__()
        self.neck = Neck(maps, _COARSE, _WIDTHS[-1])
        self.taps, wider = self.neck.taps, list(zip((3, *_WIDTHS), _WIDTHS, strict=False))
        self.down = nn.ModuleList(block(inputs, outputs, 3, 2) for inputs, outputs in wider)
        self.mix = nn.ModuleList(block(width, width) for width in reversed(_WIDTHS))
        self.up = nn.ModuleList(nn.Conv2d(wide, 4 * narrow, 1) for narrow, wide in wider[:0:-1])
        self.detail = nn.Conv2d(_WIDTHS[0], 4 * classes, 1)
        self.overall = nn.Conv2d(_COARSE, classes, 1)  # Many classes do not fit the last level.

    def forward(self, image: Tensor, extent: Tensor, *maps: Tensor) -> Tensors:
        x = image
        skips = [x := layer(x) for layer in self.down]
        coarse, x = self.neck(maps, x.shape[2:])
        for level, skip in enumerate(reversed(skips)):
            x = pixel_shuffle(self.up[level - 1](x), 2) if level else x
            x = self.mix[level]((x + skip).relu())
        logits = pixel_shuffle(self.detail(x), 2) + resized(self.overall(coarse), image.shape[2:])
        return Tensors({"logits": logits, "extent": extent * 1})


def mask_loss(logits: Tensor, extent: Tensor, target: Tensor) -> Tensor:
    """Return cross-entropy, plus the Dice loss, in which every class counts alike."""
    if logits.shape[2:] != target.shape[1:]:  # A whole photo's mask, at its own size.
        logits = resized(_on_photo(logits, extent), target.shape[1:])
    logs = logits.float().contiguous().log_softmax(1)
    numbers = torch.arange(logs.shape[1], device=logs.device)[:, None, None]
    true, counts = (target[:, None] == numbers).float(), (target[:, None] >= 0).float()
    chances, axes = logs.exp() * counts, (0, 2, 3)
    totals = true.sum(axes)
    dice = 1 - 2 * (chances * true).sum(axes) / (chances.sum(axes) + totals + 1)
    present = totals > 0
    return -(logs * true).sum() / totals.sum().clamp(min=1) + (
        dice * present
    ).sum() / present.sum().clamp(min=1)


def whole_masks(logits: Tensor, extent: Tensor, finest: int) -> Tensor:
    """Return the likeliest class of each pixel, for a batch of photos of one size."""
    size, fitted = extent[0].long().split(2)
    worked = size.minimum(fitted * finest).tolist()
    places = resized(_on_photo(logits, extent), worked).max(1).indices.short()
    for axis, (whole, part) in enumerate(zip(size.tolist(), worked, strict=True), 1):
        nearest = (2 * torch.arange(whole, device=logits.device) + 1) * part // (2 * whole)
        places = places.index_select(axis, nearest)
    return places


def _on_photo(logits: Tensor, extent: Tensor) -> Tensor:
    height, width = extent[0, 2:].long().tolist()
    return logits[:, :, :height, :width]
