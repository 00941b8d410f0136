"""The losses of the detector's two stages."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from mltk.plugins import Tensors
from mltk.plugins.heads.detect.decoder import STRIDE, cell_centres, iou

_FAR = -1e4  # Where padding is put, so that it is near no cell and overlaps no box.


def detection_loss(outputs: Tensors, target: Tensors) -> Tensor:
    boxes, classes = target["boxes"].nan_to_num(_FAR), target["classes"].clamp(min=0)
    if "scores" in outputs.names:  # Out of training: a Dice loss, on each object's best box.
        scores = outputs["scores"]
        own = one_hot(classes, scores.shape[2] + 1)[..., :-1].float() @ scores.mT
        found = (own * iou(boxes[:, :, None], outputs["boxes"][:, None])).amax(2)
        return 1 - 2 * found.sum() / (scores.square().sum() + (target["classes"] >= 0).sum() + 1e-6)
    return _first_stage(outputs, boxes, classes) + _second_stage(outputs, boxes, classes)


def _first_stage(outputs: Tensors, boxes: Tensor, classes: Tensor) -> Tensor:
    """Each object is a Gaussian bump, whose cells share one unit of weight (Liu et al., 2020)."""
    logits = outputs["centres"].float()
    points, logits = cell_centres(logits.shape[1:], logits.device), logits.flatten(1)
    centres = (boxes[:, :, None, :2] + boxes[:, :, None, 2:]) / 2
    spreads = ((boxes[:, :, None, 2:] - boxes[:, :, None, :2]) / 6).clamp(min=STRIDE / 2)
    distances = ((points - centres) / spreads).square().sum(3)  # [B, objects, cells]
    # An object's nearest cell gets the whole peak, unless its centre is outside the crop.
    heat, owners = (-0.5 * (distances - distances.amin(2, True).clamp(max=2))).exp().max(1)
    heat = heat * (heat > 0.1)
    rows, cells = heat.nonzero(as_tuple=True)
    own, values = (rows, owners[rows, cells]), heat[rows, cells]
    totals = boxes.new_zeros(boxes.shape[:2]).index_put(own, values, accumulate=True)[own]

    # The quality focal loss (Li et al., 2020), in which a large object's many cells count less.
    focal = binary_cross_entropy_with_logits(logits, heat, reduction="none")
    focal = focal * (logits.sigmoid() - heat).square()
    focal = focal * torch.ones_like(heat).index_put((rows, cells), (4 / totals).sqrt())
    misfit = 2 * (1 - iou(outputs["rough"][rows, cells], boxes[own], generalized=True))
    misfit += cross_entropy(outputs["first_classes"][rows, cells], classes[own], reduction="none")
    shares = values / totals
    # Telling what is inside a box marks objects' edges on the map that the second stage reads.
    inside = ((points >= boxes[:, :, None, :2]) & (points < boxes[:, :, None, 2:])).all(3).any(1)
    edges = 3 * binary_cross_entropy_with_logits(outputs["inside"].float(), inside.float())
    return edges + (focal.sum() + (shares * misfit).sum()) / shares.sum().clamp(min=1)


def _second_stage(outputs: Tensors, boxes: Tensor, classes: Tensor) -> Tensor:
    """A proposal near an object is moved onto it, and its quality is how well that went."""
    overlap, nearest = iou(outputs["proposals"][:, :, None], boxes[:, None]).max(2)
    near = (overlap > 0.3).nonzero(as_tuple=True)
    own = near[0], nearest[near]
    fit = iou(outputs["boxes"][near], boxes[own], generalized=True)
    quality = torch.zeros_like(overlap).index_put(near, ((fit.detach() - 0.3) / 0.6).clamp(0, 1))
    misfit = 2 * (1 - fit).sum() + cross_entropy(
        outputs["classes"][near], classes[own], reduction="sum"
    )
    return 2 * binary_cross_entropy_with_logits(outputs["quality"], quality) + misfit / max(
        len(fit), 8
    )
