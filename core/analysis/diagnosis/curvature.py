"""Where training stopped: the gradient, and the Hessian's extreme eigenvalues.

Lanczos' method needs only products of the Hessian with vectors, each of which is one more
backward pass (Pearlmutter, 1994). The matrix itself would have the weights' square of entries.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from mltk.core.data.examples import evenly_spaced
from mltk.core.errors import error_summary
from mltk.core.onnx.ports import Array
from mltk.core.training.job import Job

_PRODUCTS = 80  # That the two eigenvalues usually take.
_SETTLED = 1e-3  # A point is critical if a step downhill would gain under this share of the scale,
_LEVEL = 0.01  # and the gradient's norm is under this share of it.
_FLAT = 1e-4  # A curvature below this share of the scale, and of the greatest, is rounding.


def extremes(
    loss: Tensor, weights: Sequence[Tensor], tolerance: float = 0.01, deadline: float = np.inf
) -> tuple[float, float]:
    """Return the least and the greatest eigenvalue, to within `tolerance` of their distance."""
    gradient = _flat(loss, weights, create_graph=True)
    size, start = len(gradient), np.random.default_rng(0).normal(size=len(gradient))

    def product(vector: Array) -> Array:
        if time.monotonic() > deadline:
            raise TimeoutError("the time ran out")
        along = gradient @ gradient.new_tensor(vector.ravel())
        return _flat(along, weights, retain_graph=True).cpu().double().numpy()

    def farthest(origin: float) -> float:
        """Find the largest eigenvalue by magnitude. Near 0, a relative tolerance is never met."""
        shifted = LinearOperator(
            (size, size), lambda v: product(v) - origin * v.ravel(), dtype=float
        )
        [value] = eigsh(shifted, 1, v0=start, tol=tolerance, return_eigenvectors=False)
        return float(value) + origin

    if not gradient.requires_grad or not product(start).any():
        return 0.0, 0.0
    first = farthest(0)
    least, greatest = sorted([first, farthest(first)])
    return least, greatest


def kind_of_point(gradient: float, least: float, greatest: float, scale: float) -> str:
    """Name the kind of point that the eigenvalues show. `scale` is a loss that counts as large."""
    steepest = max(-least, greatest)
    # One steep direction makes every safe step short, however far the ground falls along others.
    if gradient > _LEVEL * scale or gradient**2 > 2 * steepest * _SETTLED * scale:
        return "not a critical point"
    flat = _FLAT * min(scale, steepest)
    falls, rises = least < -flat, greatest > flat
    return "saddle" if falls and rises else "maximum" if falls else "minimum"


def where_it_stopped(job: Job, scale: float, seconds: float) -> dict[str, Any]:
    """Measure gradient and curvature, on up to 8,192 and 1,024 examples as the time allows."""
    weights = [weight for weight in job.model.parameters() if weight.requires_grad]
    deadline = time.monotonic() + seconds

    def loss(count: int, part: slice = slice(None)) -> Tensor:
        return job.loss(job.train.batch(evenly_spaced(len(job.train), count)[part].tolist()))

    try:
        with differentiable(job):
            _flat(loss(32), weights)
            each = _timed(lambda: _flat(loss(32), weights)) / 32
            count = int(np.clip(0.15 * seconds / each, 32, min(8192, max(32, len(job.train)))))
            parts = -(-min(count, len(job.train)) // 256)
            total = sum(_flat(loss(count, slice(n, None, parts)), weights) for n in range(parts))
            norm = float(torch.as_tensor(total).norm()) / parts
            few = int(np.clip(0.5 * seconds / (3 * _PRODUCTS * each), 8, 1024))
            least, greatest = extremes(loss(few), weights, deadline=deadline)
    except (RuntimeError, TimeoutError) as error:  # Some operators have no second derivative.
        return {"point": None, "reason": error_summary(error)}
    return {
        "point": kind_of_point(norm, least, greatest, scale),
        "gradient_norm": norm,
        "least_eigenvalue": least,
        "greatest_eigenvalue": greatest,
        "examples": min(few, len(job.train)),
    }


@contextmanager
def differentiable(job: Job) -> Iterator[None]:
    """Evaluation mode, with the plain kernels: the fused ones have no second derivative."""
    job.model.eval()
    backends: Any = torch.backends
    before = backends.mkldnn.enabled, backends.cudnn.enabled
    backends.mkldnn.enabled = backends.cudnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        backends.mkldnn.enabled, backends.cudnn.enabled = before


def _flat(value: Tensor, weights: Sequence[Tensor], **how: Any) -> Tensor:
    parts = torch.autograd.grad(value, weights, materialize_grads=True, **how)
    return torch.cat([part.flatten() for part in parts])


def _timed(call: Callable[[], Tensor]) -> float:
    began = time.perf_counter()
    float(call().sum())
    return time.perf_counter() - began
