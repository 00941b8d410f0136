"""Times torch against onnxruntime on one run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from mltk.core.contract.kind import KINDS
from mltk.core.errors import counted, inform
from mltk.core.onnx.ports import PREFIX, Feeds
from mltk.core.onnx.sessions import Session, usable_cpus
from mltk.core.runs.loading import PathLike, load_run
from mltk.core.timing import time_interleaved
from mltk.core.training.devices import torch_device
from mltk.exports.onnx.assemble import Assembly
from mltk.exports.runtime.accelerated import Accelerated
from mltk.exports.runtime.devices import uses_gpu
from mltk.exports.runtime.fastest import Fastest


def bench(
    run: PathLike | None,
    sizes: Sequence[int] = (),
    threads: int | None = None,
    plugin: PathLike | None = None,
    device: str = "cpu",
) -> list[dict[str, float]]:
    """Return median milliseconds a call: of torch and the network, and of the file on raw input."""
    trained = load_run(run, plugin)
    assembly, torch_threads = Assembly(trained), torch.get_num_threads()
    threads = threads or min(torch_threads, usable_cpus())
    network, whole = assembly.network(), assembly.whole(trained.spec.head)
    function = assembly.graphs["model"].function
    target = torch_device(device)
    if target.type == "cuda" and not uses_gpu(device):
        target = torch.device("cpu")
    if target.type == "cpu":
        inform(f"Timing {trained.path} on the CPU, with {counted(threads, 'thread')} a library.")
        on_tensors, on_raw = (
            partial(Session(candidate.proto.SerializeToString(), threads).native.run, None)
            for candidate in (network, whole)
        )
    else:
        inform(f"Timing {trained.path} on {torch.cuda.get_device_name(target)}, copies included.")
        accelerated = Accelerated(whole.proto, trained.spec, "cuda", threads)
        trained.model.to(target)
        on_raw = partial(Fastest(accelerated.ways))
        on_tensors = partial(run_network, accelerated)

    results: list[dict[str, float]] = []
    torch.set_num_threads(threads)
    try:
        for size in sizes or KINDS[trained.spec.kind].batch_sizes:
            positions = np.arange(size) % assembly.count
            tensors = network.take(positions)
            inputs = list(map(torch.from_numpy, tensors.values()))
            calls = {
                "torch_ms": partial(call_eagerly, function, inputs, target),
                "onnx_ms": partial(on_tensors, tensors),
                "raw_ms": partial(on_raw, whole.take(positions)),
            }
            with torch.inference_mode():
                results.append({"batch": size, **time_interleaved(calls)})
    finally:
        torch.set_num_threads(torch_threads)
    return results


def run_network(accelerated: Accelerated, tensors: Feeds) -> Feeds:
    return accelerated.run_network({PREFIX + name: values for name, values in tensors.items()})


def call_eagerly(
    function: Callable[..., Any], inputs: Sequence[torch.Tensor], device: torch.device
) -> object:
    """Call a torch function from the host's memory to the host's memory, as a file is called."""
    if device.type == "cpu":
        return function(*inputs)
    outputs = function(*(tensor.to(device) for tensor in inputs))
    return [tensor.cpu() for tensor in (outputs if isinstance(outputs, tuple) else [outputs])]
