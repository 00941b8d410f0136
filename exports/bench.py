"""Times torch against onnxruntime on one run."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from mltk.core.errors import inform
from mltk.core.kinds import KINDS
from mltk.core.sessions import Session
from mltk.core.trained import PathLike, load_trained
from mltk.exports.assemble import Assembly

_ROUNDS = 15
_SECONDS_A_TURN = 0.03
_REST = 0.06  # Each library's idle threads spin for a while, and would slow the other's turn.


def bench(
    run: PathLike | None,
    sizes: Sequence[int] = (),
    threads: int | None = None,
    plugin: PathLike | None = None,
) -> list[dict[str, float]]:
    """Median milliseconds a call: torch and the network on tensors, the file on raw input."""
    trained = load_trained(run, plugin)
    assembly = Assembly(trained)
    before = torch.get_num_threads()
    threads = threads or before
    network, whole = assembly.network(), assembly.whole(trained.blueprint.head)
    sessions = [
        Session(t.proto.SerializeToString(), threads=threads).native for t in (network, whole)
    ]
    inform(f"Timing {trained.path} on the CPU, with {threads} threads for each library.")
    results: list[dict[str, float]] = []
    torch.set_num_threads(threads)
    try:
        for size in sizes or KINDS[trained.blueprint.kind].batch_sizes:
            positions = np.arange(size) % assembly.count
            tensors = network.take(positions)
            calls = {
                "torch_ms": partial(
                    assembly.graphs["model"].function, *map(torch.from_numpy, tensors.values())
                ),
                "onnx_ms": partial(sessions[0].run, None, tensors),
                "raw_ms": partial(sessions[1].run, None, whole.take(positions)),
            }
            with torch.inference_mode():
                results.append({"batch": size, **race(calls)})
    finally:
        torch.set_num_threads(before)
    return results


def race(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The calls take turns, so that a busy moment of the machine falls on all of them alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS + 1):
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
