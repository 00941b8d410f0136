"""Update rules, and how the learning rate moves."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from mltk.core.settings import Training


def make_optimiser(
    model: nn.Module, training: Training, rates: Mapping[nn.Module, float]
) -> torch.optim.Optimizer:
    """Each group of parameters has a `factor`, by which its learning rate differs."""
    factors = {p: factor for module, factor in rates.items() for p in module.parameters()}
    grouped: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            # Pulling a bias or a norm's gain towards zero does not make a model simpler.
            matrix = parameter.ndim > 1 and not name.endswith("bias")
            key = (factors.get(parameter, 1.0), training.weight_decay * matrix)
            grouped.setdefault(key, []).append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": parameters, "factor": factor, "weight_decay": decay}
        for (factor, decay), parameters in grouped.items()
    ]
    rate = training.learning_rate
    match training.optimizer:
        case "sgd":
            return torch.optim.SGD(groups, rate, training.momentum, fused=True)
        case "adagrad":  # Fused on the CPU only.
            return torch.optim.Adagrad(groups, rate, fused=next(model.parameters()).is_cpu or None)
        case "rmsprop":  # Has no fused form.
            return torch.optim.RMSprop(groups, rate, foreach=True)
        case "adam":
            return torch.optim.Adam(groups, rate, fused=True)
        case "adamw":
            return torch.optim.AdamW(groups, rate, fused=True)


def rate_at(training: Training, done: float, step: float) -> float:
    """The learning rate when the share `done` of training is over, and a step is the share `step`.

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
