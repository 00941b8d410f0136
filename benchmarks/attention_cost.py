"""Time and memory of one attention layer in onnxruntime, against the length. Needs no data.

The layer has a width of 128 and four heads, and includes its norm and both projections. Each
figure comes from a fresh process, since one's peak memory never falls.
"""

import argparse
import json
import multiprocessing
import re
import statistics
import time
from pathlib import Path

import numpy as np

NAMES = [
    *("full", "additive", "local", "strided", "global", "cluster", "mixed", "sinkhorn"),
    *("synthesizer", "linformer", "linear", "performer"),
]
LENGTHS = (410, 1024, 4096, 10_240, 40_960)
_QUADRATIC = {"full": 4096, "additive": 1024, "synthesizer": 1024}  # And where each is stopped.
_BUILT_FOR_A_LENGTH = ("cluster", "synthesizer", "linformer")


def convert(name: str, length: int) -> bytes:
    import torch

    from mltk.plugins import to_onnx
    from mltk.plugins.transformer import Stack
    from mltk.plugins.transformer.encoder import SelfAttention
    from mltk.plugins.transformer.sizes import Sizes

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


def cost(graph: bytes, length: int) -> dict[str, float]:
    import onnxruntime

    session = onnxruntime.InferenceSession(graph)
    x = np.random.default_rng(0).standard_normal((1, length, 128), np.float32)
    feeds, before, times = {"x": x, "real": np.ones((1, length), bool)}, peak(), []
    while len(times) < 5 or sum(times[2:]) < 0.4:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            memory = peak() - before
    return {"ms": 1000 * statistics.median(times[2:]), "mb": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--out", type=Path, default=Path("attention_cost.json"))
    parser.add_argument("--graphs", type=Path, default=Path("runs/layers"), help="kept for reuse")
    given = parser.parse_args()
    graphs = converted(given.only, given.graphs)
    found: dict[str, dict[int, dict[str, float]]] = {name: {} for name in given.only}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for (name, length), graph in graphs.items():
            found[name][length] = row = pool.apply(cost, (graph, length))
            print(f"{name} at {length:,}: {row['ms']:.2f} ms, {row['mb']:.1f} MB", flush=True)
    given.out.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
