"""Update rules, and how the learning rate moves."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

from mltk.core.settings import Training

_STATE = {
    "sgd": ("momentum_buffer",),
    "adagrad": ("sum", "step"),
    "rmsprop": ("square_avg", "step"),
    "adam": ("exp_avg", "exp_avg_sq", "step"),
    "adamw": ("exp_avg", "exp_avg_sq", "step"),
    "muon": ("momentum_buffer",),
}
_NARROWEST = 32  # Muon leaves to AdamW any matrix with fewer rows or columns.


class Optimizer:
    """torch's update rules with their default settings, called as functions.

    The classes of torch.optim import torch's compiler, which takes longer than a small table
    takes to train. `rates` gives parts of the model a multiple of the learning rate.
    """

    def __init__(
        self, model: nn.Module, training: Training, rates: Mapping[nn.Module, float]
    ) -> None:
        self._optimizer, self._momentum = training.optimizer, training.momentum
        factors = {p: factor for module, factor in rates.items() for p in module.parameters()}
        self._groups: dict[tuple[float, float, str], list[Tensor]] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                # Pulling a bias or a norm's gain towards zero does not make a model simpler.
                matrix = parameter.ndim > 1 and not name.endswith("bias")
                key = (factors.get(parameter, 1.0), training.weight_decay * matrix)
                self._groups.setdefault((*key, self._rule_for(parameter)), []).append(parameter)
        self._state: dict[Tensor, dict[str, Tensor]] = {}  # Of the weights that have had a step.

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        for (factor, decay, _), group in self._groups.items():
            if weights := [weight for weight in group if weight.grad is not None]:
                states = zip(*(self._state_of(weight).values() for weight in weights), strict=True)
                self._update(weights, *map(list, states), lr=learning_rate * factor, decay=decay)

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{number}/{name}": value
            for number, weight in enumerate(self._weights())
            for name, value in self._state.get(weight, {}).items()
        }

    def load_state_dict(self, stored: Mapping[str, Tensor]) -> None:
        weights = self._weights()
        for key, value in stored.items():
            number, name = key.split("/")
            self._state_of(weights[int(number)])[name].copy_(value)

    def _weights(self) -> list[Tensor]:
        return [weight for group in self._groups.values() for weight in group]

    def _rule_for(self, weight: Tensor) -> str:
        narrow = weight.ndim < 2 or min(weight.flatten(1).shape) < _NARROWEST
        return "adamw" if self._optimizer == "muon" and narrow else self._optimizer

    def _state_of(self, weight: Tensor) -> dict[str, Tensor]:
        if weight not in self._state:
            rule = self._rule_for(weight)
            # A fused rule counts its steps on the device, and pairs a weight with its moments
            # by their place in memory, which zeros_like keeps.
            step = torch.zeros((), device=weight.device if "adam" in rule else "cpu")
            self._state[weight] = {
                name: step if name == "step" else torch.zeros_like(weight) for name in _STATE[rule]
            }
        return self._state[weight]

    def _update(self, weights: list[Tensor], *state: Any, lr: float, decay: float) -> None:
        rule: Callable[..., None]
        how: dict[str, Any]
        *moments, last = state
        match name := self._rule_for(weights[0]):
            case "muon":
                rule, how = _muon, {}
            case "sgd":
                rule, state = sgd, (last if self._momentum else [],)
                how = {"momentum": self._momentum, "dampening": 0, "nesterov": False, "fused": True}
            case "adagrad":  # Fused on the CPU only.
                rule = adagrad
                how = {"lr_decay": 0, "eps": 1e-10, "fused": weights[0].is_cpu or None}
            case "rmsprop":  # Has no fused form.
                rule, state = rmsprop, (*moments, [], [], last)
                how = {"alpha": 0.99, "eps": 1e-8, "momentum": 0, "centered": False}
                how |= {"foreach": True}
            case "adam" | "adamw":
                rule, state = adam, (*moments, [], last)
                how = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "fused": True}
                how |= {"decoupled_weight_decay": name == "adamw"}
        gradients: list[Any] = [weight.grad for weight in weights]
        how |= {"lr": lr, "weight_decay": decay, "maximize": False}
        rule(weights, gradients, *state, **how)


def _muon(
    weights: list[Tensor],
    gradients: list[Tensor],
    momenta: list[Tensor],
    *,
    lr: float,
    weight_decay: float,
    maximize: bool,
) -> None:
    """Step along the nearest orthogonal matrix to the momentum (Jordan et al., 2024).

    Steps are as large as AdamW's, so the same rate serves (Liu et al., 2025). torch's own takes no
    convolution, and works in bfloat16, which most CPUs only emulate.
    """
    for weight, gradient, momentum in zip(weights, gradients, momenta, strict=True):
        direction = gradient.lerp(momentum.lerp_(gradient, 0.1), 0.9).flatten(1)
        step = _orthogonalized(direction).reshape(weight.shape)
        weight.mul_(1 - lr * weight_decay).sub_(step, alpha=0.2 * lr * max(direction.shape) ** 0.5)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, by Newton-Schulz steps on the smaller Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-9)
    gram = matrix @ matrix.T
    factor = identity = torch.eye(len(gram), device=gram.device, dtype=gram.dtype)
    for _ in range(4):
        step = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        factor, gram = step @ factor, step @ gram @ step
    return factor @ matrix


def rate_at(training: Training, done: float, step: float) -> float:
    """Return the learning rate once the share `done` is over, where a step is the share `step`.

    constant      1
    exponential   0.01^t               t runs from 0 to 1 after the warm-up
    cosine        (1 + cos(pi t)) / 2
    inverse-sqrt  sqrt(warm-up / done)  (Vaswani et al., 2017)
    """
    warmup, peak = training.warmup, training.learning_rate
    if done + step < warmup:
        return peak * (done + step) / warmup
    t = min(max(done - warmup, 0) / (1 - warmup), 1)
    match training.schedule:
        case "constant":
            return peak
        case "exponential":
            return peak * math.pow(0.01, t)
        case "cosine":
            return peak * (1 + math.cos(math.pi * t)) / 2
        case "inverse-sqrt":
            return peak * math.sqrt(max(warmup, step) / (done + step))
