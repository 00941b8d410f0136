"""Adversarial training for text (Miyato et al., 2017)."""

from collections.abc import Callable

import torch
from torch import Tensor

from mltk.plugins import Batch, Head
from mltk.plugins.kinds.sequences.batching import PADDED, alike
from mltk.plugins.kinds.sequences.layers import SequenceEncoder, real_positions


def adversarial_loss(
    encoder: SequenceEncoder,
    read: Callable[[Tensor, Tensor], Tensor],
    batch: Batch,
    head: Head,
    strength: float,
) -> Tensor:
    """Return the loss of `read(encoder(steps), lengths)`, with the vectors nudged the worst way.

    A text's answer then cannot rest on a rare word that happened to go with it. Series, tagging
    and validation get the plain loss.
    """
    steps, lengths = batch.inputs
    whole_texts = head.level == "example" and not steps.is_floating_point()

    def outputs(steps: Tensor, lengths: Tensor, target: Tensor) -> Tensor:
        encoded = encoder(steps)
        if strength and encoder.training and whole_texts:
            probe = encoded.detach().requires_grad_()
            [slope] = torch.autograd.grad(head.loss(read(probe, lengths), target), probe)
            real = real_positions(lengths, steps.shape[1])[..., None]
            size, steepness = (v.flatten(1).norm(dim=1) for v in (probe.detach() * real, slope))
            scale = strength * size / steepness.clamp(min=1e-12)
            encoded = encoded + slope * scale[:, None, None]
        return read(encoded, lengths)

    if not whole_texts or steps.numel() <= PADDED:
        return head.loss(outputs(steps, lengths, batch.target), batch.target)
    # One long text must not make all the others as long.
    groups = [torch.from_numpy(rows).to(steps.device) for rows in alike(lengths.cpu().numpy())]
    parts = [outputs(steps[r, : lengths[r].max()], lengths[r], batch.target[r]) for r in groups]
    return head.loss(torch.cat(parts), batch.target[torch.cat(groups)])
