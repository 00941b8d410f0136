"""Steps that several variants share. Shapes: B batch, H heads, N positions, d a head's size."""

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

TIE = 1e-5  # Of cosines.
_MASKED = -1e9  # Its exponential is exactly 0, and a row of nothing else gives no NaN.
_CHUNK = 32


def weigh(scores: Tensor, allowed: Tensor) -> Tensor:
    """A softmax in which what is not allowed has no weight."""
    return (scores + torch.where(allowed, 0.0, _MASKED)).softmax(-1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Tensor:
    """softmax(Q K^T / sqrt(d)) V over the last two axes."""
    if queries.ndim == 4 and not torch.onnx.is_in_onnx_export():
        # The fused kernel keeps no N x N matrix. Exported, it is slower than the plain form.
        bias = torch.where(allowed, 0.0, _MASKED).to(queries.dtype)
        return scaled_dot_product_attention(queries, keys, values, bias)
    return weigh((queries * queries.shape[-1] ** -0.5) @ keys.mT, allowed) @ values


def visible(real: Tensor, causal: bool) -> Tensor:  # [..., N] -> [..., 1 or N, N]
    """Which keys each query may see."""
    places = torch.arange(real.shape[-1], device=real.device)
    keys = real.unsqueeze(-2)
    return keys & (places <= places[:, None]) if causal else keys


def in_blocks(x: Tensor, size: int) -> Tensor:  # [B, H, N, d] -> [B, H, n, size, d]
    """Padded with zeros to whole blocks."""
    batch, heads, length, width = x.shape
    count = (length + size - 1) // size  # -(-length // size) converts wrongly.
    padded = pad(x, (0, 0, 0, count * size - length))
    return padded.reshape(batch, heads, count, size, width)


def from_blocks(x: Tensor, length: int) -> Tensor:
    return x.flatten(2, 3).narrow(2, 0, length)


def as_column(real: Tensor) -> Tensor:  # [B, N] -> [B, 1, N, 1] of 0 and 1
    return real[:, None, :, None].float()


def in_window(
    queries: Tensor, keys: Tensor, values: Tensor, labels: Tensor, size: int, causal: bool
) -> Tensor:
    """Attention to the keys that are within `size` places and have the query's label.

    `labels` is `[B, 1 or H, N, 1]`, and above 0 where a position is real. A block of queries
    meets its own block of keys and the one on each side.
    """
    length, own = queries.shape[2], in_blocks(queries, size)
    places = torch.arange(-size, size if causal else 2 * size, device=queries.device)
    seen = size * torch.arange(own.shape[2], device=queries.device)[:, None] + places
    rows = seen.clamp(0, length - 1)

    def around(x: Tensor) -> Tensor:  # -> [B, H, n, 2 or 3 size, d], in one copy
        return torch.unflatten(x.index_select(2, rows.flatten()), 2, rows.shape)

    ahead = places - places[size : 2 * size, None]
    band = (ahead >= -size) & (ahead <= (0 if causal else size)) & (seen == rows)[:, None]
    allowed = (in_blocks(labels, size) == around(labels).mT) & band
    return from_blocks(attend(own, around(keys), around(values), allowed), length)


def by_kernel(queries: Tensor, keys: Tensor, values: Tensor, real: Tensor, causal: bool) -> Tensor:
    """sum_j (q . k_j) v_j / sum_j (q . k_j) for positive features q and k, in linear time."""
    present = as_column(real)
    if not causal:
        summary, total = (values * present).mT @ keys, present.mT @ keys  # [B, H, d or 1, features]
        return queries @ summary.mT / (queries @ total.mT + 1e-20)
    # Within a chunk, a masked product; from earlier chunks, a running sum of K^T V. A column of
    # ones among the values gives the denominator.
    q, k, v = (
        in_blocks(x, _CHUNK) for x in (queries, keys, pad(values, (0, 1), value=1.0) * present)
    )
    earlier = pad((k.mT @ v).cumsum(2), (0, 0, 0, 0, 1, 0))[:, :, :-1]
    within = (q @ k.mT * q.new_ones(_CHUNK, _CHUNK).tril()) @ v
    sums = from_blocks(q @ earlier + within, queries.shape[2])
    return sums[..., :-1] / (sums[..., -1:] + 1e-20)


def near_tie(scores: Tensor) -> Tensor:  # [..., choices] -> [...]
    best, second = pad(scores, (0, 1), value=-torch.inf).topk(2).values.unbind(-1)
    return best - second < TIE
