from torch import Tensor

from mltk.plugins import Attention

from .shared import attend, visible


class Full(Attention):
    """Every key, by dot product (Vaswani et al., 2017).

    softmax(Q K^T / sqrt(d)) V
    """

    can_be_causal = True

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
        return attend(queries, keys, values, visible(real[:, None], self.spec.causal))
