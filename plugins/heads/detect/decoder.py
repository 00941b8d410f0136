"""A detector in two stages, after CenterNet2 (Zhou et al., 2021).

Each cell of the fine map says whether an object is centred there, with a rough box. The likeliest
are then read again on a grid that is stretched over the box. That second look is the same at every
size and place, so it learns tight boxes from few photos.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, max_pool2d, normalize, pixel_shuffle

from mltk.plugins import Decoder, FeatureInfo, Tensors
from mltk.plugins.kinds.image.dense.network import Neck, block, resized

STRIDE = 8
_COARSE, _FINE, _HIDDEN = 128, 32, 256
# The points across, and their reach from the centre in sides of the box, on each map.
_EDGES, _INSIDE = (7, 0.66), (3, 0.3)


class BoxDecoder(Decoder):
    def __init__(self, maps: Sequence[FeatureInfo], classes: int, proposals: int) -> None:
        super().__init__()
        self.neck, self.proposals = Neck(maps, _COARSE, _FINE), proposals
        self.taps = self.neck.taps
        self.pixels = nn.Sequential(block(3, 24, 4, 4), block(24, _FINE, 3, 2))
        self.fine = block(_FINE, _FINE)
        # For each cell: is it a centre, the log distance to each side, and is it inside a box.
        self.centres = nn.Conv2d(_FINE, 6, 1)
        self.classes = nn.Conv2d(_COARSE, 4 * classes, 1)
        last = nn.Linear(_HIDDEN, 5 + classes)  # The quality, a shift for each side, the classes.
        self.second = nn.Sequential(
            nn.Linear(_EDGES[0] ** 2 * _FINE + _INSIDE[0] ** 2 * _COARSE + 2, _HIDDEN),
            *(nn.LayerNorm(_HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU(), last),
        )
        with torch.no_grad():  # At first, few cells hold an object, and no box is moved.
            self.centres.weight.mul_(0.3)
            self.centres.get_parameter("bias").copy_(torch.tensor([-3.5, 0, 0, 0, 0, 0]))
            last.weight.mul_(0.1)
            last.bias.zero_()

    def forward(self, image: Tensor, extent: Tensor, *maps: Tensor) -> Tensors:
        pixels = self.pixels(image)
        coarse, fine = self.neck(maps, size := pixels.shape[2:])
        fine = self.fine((fine + pixels).relu())
        first, points = self.centres(fine).flatten(2).mT, cell_centres(size, image.device)
        reach = first[..., 1:5].float().clamp(max=4).exp() * 3 * STRIDE
        rough = torch.cat([points - reach[..., :2], points + reach[..., 2:]], 2)  # [B, cells, 4]
        classes = resized(pixel_shuffle(self.classes(coarse), 2), size).flatten(2).mT
        # A slope over the cells settles ties on plain ground alike in torch and onnxruntime.
        logits = first[..., 0] - 2e-5 * torch.arange(len(points), device=image.device)
        fitted = extent[:, None, 2:].flip(2)  # [B, 1, 2], the width and the height.
        on_photo = (points - STRIDE / 2 < fitted).all(2)
        count = round((len(points) / 4) ** 0.5) if self.training else self.proposals
        places = _peaks(logits.detach() - 100 * (~on_photo).float(), size, count)

        boxes = _picked(rough, places).detach()
        if self.training:
            boxes = _jittered(boxes)
            refined, said = self._refine(boxes, fine, coarse)
            stages = {
                "centres": logits.unflatten(1, size),
                "rough": rough,
                "first_classes": classes,
            }
            second = {"proposals": boxes, "quality": said[..., 0], "classes": said[..., 5:]}
            return Tensors({"boxes": refined, "inside": first[..., 5], **stages, **second})
        boxes, said = self._refine(self._refine(boxes, fine, coarse)[0], fine, coarse)
        centred = logits.gather(1, places).sigmoid()
        chances = ((_picked(classes, places) + said[..., 5:]) / 2).softmax(2)
        scores = said[..., 0].sigmoid() ** (2 / 3) * centred ** (1 / 3)
        limits = torch.cat([fitted, fitted], 2)
        boxes = torch.minimum(boxes.clamp(min=0), limits)
        has_area = (boxes[..., 2:] - boxes[..., :2] > 0.5).all(2)
        photo = extent[:, None, :2].flip(2)
        return Tensors(
            {
                "boxes": boxes / limits * torch.cat([photo, photo], 2),
                "scores": chances * _softened(scores * has_area.float(), boxes, chances)[..., None],
            }
        )

    def _refine(self, boxes: Tensor, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """Return better boxes `[B, K, 4]`, and all that the second stage says of them."""
        centres, sides = _centres_and_sides(boxes)
        half = boxes.new_tensor([fine.shape[3], fine.shape[2]]) * STRIDE / 2
        read = [(sides / 64).log()]
        for maps, (count, reach) in ((fine, _EDGES), (coarse, _INSIDE)):
            steps = [reach * (2 * n / (count - 1) - 1) for n in range(count)]
            offsets = boxes.new_tensor([(x, y) for y in steps for x in steps])
            grid = (centres[:, :, None] + sides[:, :, None] * offsets) / half - 1
            read.append(grid_sample(maps, grid, align_corners=False).transpose(1, 2).flatten(2))
        said = self.second(torch.cat(read, 2)).float()
        return boxes + 0.2 * said[..., 1:5] * torch.cat([sides, sides], 2), said


def cell_centres(size: Sequence[int], device: torch.device) -> Tensor:
    """Return x and y, `[cells, 2]`, for a map of this height and width."""
    cells = torch.arange(size[0] * size[1], device=device)
    return (torch.stack([cells % size[1], cells // size[1]], 1).float() + 0.5) * STRIDE


def iou(boxes: Tensor, others: Tensor, *, generalized: bool = False) -> Tensor:
    """The generalized form (Rezatofighi et al., 2019) goes on falling as boxes move apart."""

    def area(starts: Tensor, ends: Tensor) -> Tensor:
        width, height = (ends - starts).clamp(min=0).unbind(-1)
        return width * height

    (start, end), (other_start, other_end) = boxes.split(2, -1), others.split(2, -1)
    shared = area(start.maximum(other_start), end.minimum(other_end))
    union = area(start, end) + area(other_start, other_end) - shared + 1e-6
    if not generalized:
        return shared / union
    hull = area(start.minimum(other_start), end.maximum(other_end)) + 1e-6
    return shared / union - (hull - union) / hull


def _softened(scores: Tensor, boxes: Tensor, chances: Tensor) -> Tensor:
    """Lower a box's score by its overlap with a better one of its class (Bodla et al., 2017).

    An object that is partly behind another so ranks lower, where suppression would lose it.
    """
    alike = normalize(chances, dim=2)
    overlaps = iou(boxes[:, :, None], boxes[:, None]) * (alike @ alike.mT)
    worst = (overlaps * (scores[:, None] > scores[:, :, None]).float()).amax(2)
    return scores * (-worst.square() / 0.3).exp()


def _peaks(logits: Tensor, size: Sequence[int], count: int) -> Tensor:
    """Return the likeliest cells. One beside a likelier one is mostly the same object."""
    around = max_pool2d(logits.unflatten(1, (1, *size)), 3, 1, 1).flatten(1)
    return torch.where(logits == around, logits, logits - 1.2).topk(count).indices


def _picked(values: Tensor, places: Tensor) -> Tensor:
    return values.gather(1, places[..., None].expand(-1, -1, values.shape[2]))


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)


def _jittered(boxes: Tensor) -> Tensor:
    centres, sides = _centres_and_sides(boxes)
    centres = centres + 0.1 * sides * torch.randn_like(sides)
    sides = sides * (0.17 * torch.randn_like(sides)).exp()
    return torch.cat([centres - sides / 2, centres + sides / 2], 2)
