from torch import Tensor
from torch.nn.functional import elu

from mltk.plugins import Attention

from .shared import by_kernel


class Linear(Attention):
    """All keys, with the softmax replaced by a product of features (Katharopoulos et al., 2020).

    phi(Q) (phi(K)^T V) / phi(Q) (phi(K)^T 1),   phi = elu + 1
    """

    can_be_causal = True
    block = 32

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor, real: Tensor) -> Tensor:
        return by_kernel(elu(queries) + 1, elu(keys) + 1, values, real, self.spec.causal)
