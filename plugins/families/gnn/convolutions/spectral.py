"""`--conv spectral`."""

import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from scipy.sparse.linalg import eigsh
from torch import Tensor, nn

from mltk.plugins import GraphShape, MltkError

from .. import Options
from ..adjacency import Adjacency
from .base import Convolution, Nodes, glorot

_KNOTS = 8
_DENSE = 4000  # Up to this many nodes, solving the whole matrix is quicker than iterating.


class Basis(nn.Module):
    """The eigenvectors U of the normalised Laplacian that have the lowest eigenvalues.

    ONNX has no eigensolver, so they are stored, and the model is tied to its training graph.
    """

    vectors: Tensor  # [N, F]
    knots: Tensor  # [F, knots]: each eigenvalue, as a mixture of the two knots beside it.

    def __init__(self, options: Options, shape: GraphShape) -> None:
        super().__init__()
        if not shape.fixed:
            raise MltkError("--conv spectral is tied to one graph. Leave out --no-fixed-graph.")
        count = min(options.frequencies, shape.size)
        self.register_buffer("vectors", torch.zeros(shape.size, count))
        self.register_buffer("knots", torch.zeros(count, _KNOTS))

    def solve(self, edges: Tensor, weights: Tensor) -> None:
        size, count = self.vectors.shape
        ends = tuple(edges.cpu().numpy())
        matrix = scipy.sparse.csr_array((weights.cpu().double().numpy(), ends), (size, size))
        matrix = matrix.maximum(matrix.T)  # A directed graph's eigenvectors would be complex.
        scale = scipy.sparse.diags_array(matrix.sum(1) ** -0.5)
        smoothing = scale @ matrix @ scale  # I - L, whose greatest eigenvalues are wanted.
        if size <= max(_DENSE, 2 * count):
            indices = (size - count, size - 1)
            values, vectors = scipy.linalg.eigh(smoothing.toarray(), subset_by_index=indices)
        else:
            start = np.random.default_rng(0).normal(size=size)
            values, vectors = eigsh(smoothing, count, which="LA", v0=start, tol=1e-2)
        positions = (1 - values) / max(1 - values.min(), 1e-3) * (_KNOTS - 1)
        self.vectors.copy_(torch.from_numpy(vectors))
        distances = np.abs(positions[:, None] - np.arange(_KNOTS))
        self.knots.copy_(torch.from_numpy(1 - distances).relu())


class SpectralConv(Convolution):
    """A learnt filter on the graph Fourier transform (Bruna et al., 2014).

        H' = U g(Lambda) U^T H W + c H W

    Each channel has its own g, a broken line over the eigenvalues, and its own gain c for all
    frequencies alike, which carries what the lowest ones leave out.
    """

    def __init__(self, inputs: int, outputs: int, options: Options, shape: GraphShape) -> None:
        super().__init__(inputs, outputs, options, shape)
        self.weight = glorot(inputs, outputs)
        self.filter = nn.Parameter(torch.linspace(1, 0.5, _KNOTS)[:, None].repeat(1, outputs))
        self.gain = nn.Parameter(torch.full((outputs,), 0.1))

    def forward(self, nodes: Nodes, graph: Adjacency) -> Tensor:
        assert graph.basis
        vectors, knots = graph.basis
        mapped = nodes @ self.weight
        spectrum = (vectors.T @ mapped) * (knots @ self.filter)
        return vectors @ spectrum + self.gain * mapped + self.bias
