"""Draws validation images, each with the region that was sampled, beside the glimpse of it."""

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from mltk.plugins import ImageShape, Job, notice

from .model import STN

_COLUMNS, _ROWS = 4, 4
_SIDE, _GAP = 120, 16  # Pixels.
_CORNERS = torch.tensor([[-1.0, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]])


def save_picture(job: Job, model: STN) -> None:
    count = min(len(job.valid), _COLUMNS * _ROWS)
    [images] = job.valid.batch(torch.linspace(0, len(job.valid) - 1, count).long()).inputs
    with torch.no_grad():
        glimpses, maps = model.eval().glimpse(images)
    longer = max(job.shape.height, job.shape.width)
    width, height = (max(1, _SIDE * side // longer) for side in (job.shape.width, job.shape.height))
    across, down = 2 * width + 2 + _GAP, height + _GAP
    sheet = Image.new("RGB", (_COLUMNS * across + _GAP, _ROWS * down + _GAP), "white")
    for position in range(count):
        before, after = (_tile(t[position], job.shape, (width, height)) for t in (images, glimpses))
        corners = (_CORNERS @ maps[position].cpu().T + 1) / 2 * torch.tensor([width, height])
        ImageDraw.Draw(before).polygon(corners.flatten().tolist(), outline="orange", width=2)
        left, top = _GAP + position % _COLUMNS * across, _GAP + position // _COLUMNS * down
        sheet.paste(before, (left, top))
        sheet.paste(after, (left + width + 2, top))
    sheet.save(path := job.folder / "glimpses.png")
    notice(f"To see where the network looks, open {path}.")


def _tile(image: Tensor, shape: ImageShape, size: tuple[int, int]) -> Image.Image:
    pixels = image.cpu().permute(1, 2, 0) * torch.tensor(shape.std) + torch.tensor(shape.mean)
    colour = (255 * pixels).round().clamp(0, 255).byte().expand(-1, -1, 3)
    return Image.fromarray(colour.contiguous().numpy()).resize(size, Image.Resampling.NEAREST)
