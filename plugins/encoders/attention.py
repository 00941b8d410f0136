"""The attention that the text and image encoders share."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `softmax(Q K' / sqrt(d) + bias) V`, for inputs `[B, H, L, d]`."""
    if not query.is_cpu or query.dtype == torch.float32:
        return scaled_dot_product_attention(query, key, value, bias)
    # On a CPU, the gradient of this takes eight times as long in bfloat16 as in float32.
    with torch.autocast("cpu", enabled=False):
        return scaled_dot_product_attention(query.float(), key.float(), value.float(), bias)
