"""The graph convolutions. Each is made as `(inputs, outputs, options, shape)`."""

from .base import Convolution
from .cheb import ChebConv
from .dmpnn import DMPNNConv
from .gat import GATConv
from .gcn import GCNConv
from .gin import GINConv
from .monet import MoNetConv
from .nn4g import NN4GConv
from .spectral import SpectralConv

CONVOLUTIONS: dict[str, type[Convolution]] = {
    "nn4g": NN4GConv,
    "monet": MoNetConv,
    "gat": GATConv,
    "gin": GINConv,
    "spectral": SpectralConv,
    "cheb": ChebConv,
    "gcn": GCNConv,
    "dmpnn": DMPNNConv,
}
