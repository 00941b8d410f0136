import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from mltk.plugins import Attention, AttentionSpec

from .shared import in_window, near_tie

_MOST_CLUSTERS = 128
_PACE = 0.05  # Of the way to its members' mean, that a centroid moves in a step.


class Cluster(Attention):
    """The keys in a query's own cluster.

        cluster(i) = argmax_c  centre_c . (q_i + k_i)

    The centres are random directions, which is a hash (Kitaev et al., 2020), or with `centroids`
    follow the data by k-means (Roy et al., 2021). There are enough of them for a cluster to hold
    about `window` positions. In a larger one, a query sees the nearest `window` on each side.
    """

    centres: Tensor

    def __init__(self, spec: AttentionSpec) -> None:
        super().__init__(spec)
        self.block = spec.window
        count = min(_MOST_CLUSTERS, max(2, spec.length // spec.window))
        self.register_buffer("centres", normalize(torch.randn(spec.heads, count, spec.size), dim=2))

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
        batch, heads, length, _ = queries.shape
        points = (queries + keys).detach()
        nearest = (points @ self.centres.mT).argmax(3)  # [B, H, N]
        if self.training and self.spec.centroids:
            members = one_hot(nearest, self.centres.shape[1]) * real[:, None, :, None]
            means = normalize(
                (members.mT.to(points.dtype) @ normalize(points, dim=3)).sum(0), dim=2
            )
            self.centres.copy_(normalize(self.centres.lerp(means, _PACE), dim=2))
        labels = torch.where(real[:, None], nearest + 1, _MOST_CLUSTERS + 1)  # Padding sorts last.

        # The place in the key rules out ties, which torch and onnxruntime break differently.
        places = torch.arange(length, device=real.device)
        order = (labels * length + places).argsort(2)
        starts = length * torch.arange(batch * heads, device=real.device).reshape(batch, heads, 1)

        def taken(x: Tensor, rows: Tensor) -> Tensor:
            return x.flatten(0, 2).index_select(0, (rows + starts).flatten()).reshape(x.shape)

        q, k, v, sorted_labels = (
            taken(x, order) for x in (queries, keys, values, labels[..., None])
        )
        mixed = in_window(q, k, v, sorted_labels, self.block, causal=False)
        return taken(mixed, order.scatter(2, order, places.expand_as(order)))

    def ties(self, queries: Tensor, keys: Tensor, real: Tensor) -> Tensor:
        close = near_tie(normalize(queries + keys, dim=3) @ self.centres.mT)
        return (close & real[:, None]).flatten(1).any(1)
