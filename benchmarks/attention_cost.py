"""Time and memory of one attention layer in onnxruntime, against the length. Needs no data.

The layer has a width of 128 and four heads, and includes its norm and both projections. Each
figure for memory comes from a fresh process, since one's peak never falls.
"""

import argparse
import json
import multiprocessing
import re
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

NAMES = [
    *("full", "additive", "local", "strided", "global", "cluster", "mixed", "sinkhorn"),
    *("synthesizer", "linformer", "linear", "performer"),
]
LENGTHS = (410, 1024, 4096, 10_240, 40_960)
_ROUNDS = 7
# Those whose cost grows with the square, and the length at which each is stopped.
_QUADRATIC = {
    "full": 4096,
    "strided": 10_240,
    "mixed": 10_240,
    "additive": 1024,
    "synthesizer": 1024,
}
_BUILT_FOR_A_LENGTH = ("cluster", "synthesizer", "linformer")


def convert(name: str, length: int) -> bytes:
    import torch

    from mltk.plugins import to_onnx
    from mltk.plugins.families.transformer import Stack
    from mltk.plugins.families.transformer.encoder import SelfAttention
    from mltk.plugins.families.transformer.sizes import Sizes

    torch.manual_seed(0)
    layer = SelfAttention(
        Sizes(Stack(attention=name), 128, 1, "rotary", 0), length, causal=False
    ).eval()
    example = {"x": torch.randn(2, 71, 128), "real": torch.ones(2, 71, dtype=torch.bool)}
    return to_onnx(layer, example, free=dict.fromkeys(example, (0, 1))).proto.SerializeToString()


def converted(names: list[str], folder: Path) -> dict[tuple[str, int], bytes]:
    folder.mkdir(parents=True, exist_ok=True)
    graphs = {}
    for name in names:
        for length in (n for n in LENGTHS if n <= _QUADRATIC.get(name, n)):
            path = folder / f"{name}-{length * (name in _BUILT_FOR_A_LENGTH)}.onnx"
            if not path.exists():
                path.write_bytes(convert(name, length))
            graphs[name, length] = path.read_bytes()
    return graphs


def peak() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def runner(graph: bytes, length: int) -> Callable[[], object]:
    x = np.random.default_rng(0).standard_normal((1, length, 128), np.float32)
    feeds = {"x": x, "real": np.ones((1, length), bool)}
    return partial(onnxruntime.InferenceSession(graph).run, None, feeds)


def memory(graph: bytes, length: int) -> float:
    run = runner(graph, length)
    before = peak()
    run()
    return peak() - before


def milliseconds(graphs: dict[tuple[str, int], bytes]) -> dict[tuple[str, int], float]:
    """All take turns, so that a busy moment of the machine falls on them alike."""
    runs = {case: runner(graph, case[1]) for case, graph in graphs.items()}
    times: dict[tuple[str, int], list[float]] = {case: [] for case in runs}
    for _ in range(_ROUNDS + 1):
        for case, run in runs.items():
            time.sleep(0.04)  # The last session's idle threads spin for a while.
            times[case].append(1000 * min(timeit.repeat(run, number=1, repeat=2)))
    return {case: statistics.median(turns[1:]) for case, turns in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--out", type=Path, default=Path("attention_cost.json"))
    parser.add_argument("--graphs", type=Path, default=Path("runs/layers"), help="kept for reuse")
    given = parser.parse_args()
    graphs = converted(given.only, given.graphs)
    times = milliseconds(graphs)
    found: dict[str, dict[int, dict[str, float]]] = {name: {} for name in given.only}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for (name, length), graph in graphs.items():
            row = {"ms": times[name, length], "mb": pool.apply(memory, (graph, length))}
            found[name][length] = row
            print(f"{name} at {length:,}: {row['ms']:.2f} ms, {row['mb']:.1f} MB", flush=True)
    given.out.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
