"""Minimises a smooth function of a few numbers."""

from collections.abc import Callable

import torch
from torch import Tensor

from mltk.core.onnx.ports import Array


def minimise(
    function: Callable[[Tensor], Tensor],
    start: Tensor,
    *,
    low: float | None = None,
    tolerance: float = 1e-9,
    steps: int = 200,
) -> Tensor:
    """Return the vector, like `start`, at which a differentiable function is least, by L-BFGS.

    No element goes below `low`. It ends at a step that gains under `tolerance * max(value, 1)`.
    """
    # torch's own L-BFGS imports its compiler, which takes as long as a small training.
    from scipy.optimize import Bounds, minimize

    def with_gradient(values: Array) -> tuple[float, Array]:
        with torch.enable_grad():
            value = function(point := start.new_tensor(values).requires_grad_())
            [gradient] = torch.autograd.grad(value, point)
        return float(value.detach()), gradient.double().numpy(force=True)

    result = minimize(
        with_gradient,
        start.double().numpy(force=True),
        jac=True,
        method="L-BFGS-B",
        bounds=None if low is None else Bounds(low),
        options={"maxiter": steps, "maxcor": 30, "ftol": tolerance, "gtol": 1e-8},
    )
    return start.new_tensor(result.x)
