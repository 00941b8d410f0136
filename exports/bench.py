"""Times torch against onnxruntime on one run."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from mltk.core.errors import inform
from mltk.core.kinds import KINDS
from mltk.core.sessions import Session, usable_cpus
from mltk.core.tensors import INNER
from mltk.core.trained import PathLike, load_trained
from mltk.core.training.devices import torch_device
from mltk.exports.assemble import Assembly
from mltk.exports.runtime.accelerated import Accelerated
from mltk.exports.runtime.devices import uses_gpu

_ROUNDS = 15
_SECONDS_A_TURN = 0.03
_REST = 0.06  # Each library's idle threads spin for a while, and would slow the other's turn.


def bench(
    run: PathLike | None,
    sizes: Sequence[int] = (),
    threads: int | None = None,
    plugin: PathLike | None = None,
    device: str = "cpu",
) -> list[dict[str, float]]:
    """Median milliseconds a call: torch and the network on tensors, the file on raw input."""
    trained = load_trained(run, plugin)
    assembly, before = Assembly(trained), torch.get_num_threads()
    threads = threads or min(before, usable_cpus())
    network, whole = assembly.network(), assembly.whole(trained.blueprint.head)
    function = assembly.graphs["model"].function
    place = torch_device(device)
    if place.type == "cuda" and not uses_gpu(device):
        place = torch.device("cpu")
    if place.type == "cpu":
        inform(f"Timing {trained.path} on the CPU, with {threads} threads for each library.")
        on_tensors, on_raw = (
            partial(Session(trial.proto.SerializeToString(), threads).native.run, None)
            for trial in (network, whole)
        )
    else:
        inform(f"Timing {trained.path} on {torch.cuda.get_device_name(place)}, copies included.")
        parts = Accelerated(whole.proto, trained.blueprint, "cuda", threads)
        trained.model.to(place)
        on_raw = partial(parts.run)
        on_tensors = partial(lambda found: parts.network({INNER + n: v for n, v in found.items()}))

    def in_torch(tensors: list[torch.Tensor]) -> object:
        if place.type == "cpu":
            return function(*tensors)
        outputs = function(*(tensor.to(place) for tensor in tensors))
        return [tensor.cpu() for tensor in (outputs if isinstance(outputs, tuple) else [outputs])]

    results: list[dict[str, float]] = []
    torch.set_num_threads(threads)
    try:
        for size in sizes or KINDS[trained.blueprint.kind].batch_sizes:
            positions = np.arange(size) % assembly.count
            tensors = network.take(positions)
            calls = {
                "torch_ms": partial(in_torch, list(map(torch.from_numpy, tensors.values()))),
                "onnx_ms": partial(on_tensors, tensors),
                "raw_ms": partial(on_raw, whole.take(positions)),
            }
            with torch.inference_mode():
                results.append({"batch": size, **race(calls)})
    finally:
        torch.set_num_threads(before)
    return results


def race(calls: Mapping[str, Callable[[], object]], rounds: int | None = None) -> dict[str, float]:
    """The calls take turns, so that a busy moment of the machine falls on all of them alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range((rounds or _ROUNDS) + 1):
        for name, call in calls.items():
            time.sleep(_REST)
            times[name].append(_turn(call))
    return {
        name: 1000 * statistics.median(turns[1:]) for name, turns in times.items()
    }  # 0: warm-up.


def _turn(call: Callable[[], object]) -> float:
    call()  # Wakes the threads.
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < _SECONDS_A_TURN:
        call()
        stamps.append(time.perf_counter())
    return float(np.median(np.diff(stamps)))
