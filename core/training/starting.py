"""Makes the untrained network, and the job of fitting it."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mltk.core.errors import MltkError, notice
from mltk.core.family import Family
from mltk.core.heads import Classify, Generate
from mltk.core.kinds import Kind
from mltk.core.options import override
from mltk.core.settings import Training
from mltk.core.trained import build
from mltk.core.training.job import Job
from mltk.core.training.prepare import Prepared

MAX_BYTES = 2**31 - 2**24  # Of weights. Protocol Buffers, and so an ONNX file, ends at 2 GB.


@contextlib.contextmanager
def new_job(
    family: Family, values: Mapping[str, Any], kind: Kind, prepared: Prepared, device: torch.device
) -> Iterator[Job]:
    """Within the block, torch is seeded. The job is still to be given its folder."""
    options, blueprint = override(family.description.options(), values), prepared.blueprint
    training, head = settled_training(family, options, prepared, values), blueprint.head
    if isinstance(head, Classify | Generate):
        head = replace(head, smoothing=training.label_smoothing)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(prepared.problem.seed)
        with _within_limit():
            model = build(family, options, blueprint)
        blueprint.schema.prime(model, override(kind.options(), values))
        train, valid = (prepared.datasets[part].to(device) for part in ("train", "valid"))
        shape, seed = blueprint.schema.shape, prepared.problem.seed
        yield Job(
            model.to(device),
            options,
            training,
            shape,
            head,
            train,
            valid,
            device,
            seed,
            Path(),
            family,
        )


@contextlib.contextmanager
def _within_limit() -> Iterator[None]:
    """Counts weights as they are made, so that a huge network fails before it fills the memory."""
    sizes: dict[int, int] = {}
    refusal = MltkError(
        "The network's weights take over 2 GB, which is more than an ONNX file holds. "
        "Make it narrower or shallower."
    )

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        sizes[id(weight)] = 0 if nn.parameter.is_lazy(weight) else weight.nbytes
        if sum(sizes.values()) > MAX_BYTES:
            raise refusal

    with nn.modules.module.register_module_parameter_registration_hook(count):
        try:
            yield
        except RuntimeError as error:
            if "can't allocate memory" in str(error):
                raise refusal from error
            raise


def settled_training(
    family: Family, options: Any, prepared: Prepared, values: Mapping[str, Any]
) -> Training:
    defaults = family.description.training
    if defaults is None:
        if idle := [o.flag for o in family.options["Training"] if o.name in values]:
            notice(
                f"'{family.name}' is fitted without the training loop; ignoring {', '.join(idle)}."
            )
        return Training()
    if callable(defaults):
        defaults = defaults(
            options, prepared.blueprint.schema.shape, len(prepared.datasets["train"])
        )
    if values.get("optimizer", defaults.optimizer) != defaults.optimizer:
        # AdamW's decay is apart from the gradient. As an L2 term, the same figure stops learning.
        defaults = replace(defaults, weight_decay=0)
    return override(defaults, values)
