"""The attention that the text and image encoders share."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """Return `softmax(scale Q K' + bias) V`, for inputs `[B, H, L, d]`."""
    if not torch.is_autocast_enabled("cpu"):
        return scaled_dot_product_attention(query, key, value, bias, scale=scale)
    # On a CPU, the gradient of this takes eight times as long in bfloat16 as in float32.
    with torch.autocast("cpu", enabled=False):
        return attend(query.float(), key.float(), value.float(), bias, scale)
