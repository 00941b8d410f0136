"""Every family's network in onnxruntime, against torch eager, torch.compile and a plain export.

Speed does not depend on how well a network was trained, so each trains briefly, once, into
`--runs`. With `--profile`, onnxruntime's profiler names the operators that take the time.
"""

import json
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime as ort
import torch
from common import arguments
from graphs import SOLUBILITY

import mltk
from mltk.core.kinds import KINDS
from mltk.core.sessions import Session, settings
from mltk.core.trained import load_trained
from mltk.exports.assemble import Assembly
from mltk.exports.bench import race
from mltk.exports.convert import quiet

FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "mlp": ("adult/train.csv.gz", {"target": "income"}),
    "cnn": ("mnist_5k/mnist_5k.csv.gz", {}),
    "stn": ("", {}),
    "rnn": ("sst2/train.tsv", {}),
    "gnn": ("esol/delaney-processed.csv", SOLUBILITY),
    "transformer": ("sst2/train.tsv", {}),
    "nat": ("multi30k/train", {"pair": ("en", "de")}),
}


def plain_export(assembly: Assembly) -> Callable[[Any], object] | None:
    """The trained module as it is, with free sizes, in a default session. None if that fails."""
    example = assembly.graphs["model"].example
    free = [
        dict.fromkeys(range(min(2, tensor.ndim)), torch.export.Dim.AUTO)
        for tensor in example.values()
    ]
    try:
        with quiet(), mock.patch("torch.onnx.is_in_onnx_export", lambda: False):
            program = torch.onnx.export(
                assembly.trained.model,
                tuple(example.values()),
                input_names=list(example),
                dynamic_shapes=free,
                verbose=False,
            )
        session = ort.InferenceSession(program.model_proto.SerializeToString())
        session.run(None, assembly.network().take(np.arange(1)))
    except Exception:
        return None
    return partial(session.run, None)


def profile(model: bytes, feeds: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        options = settings()
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = ort.InferenceSession(model, options)
        for _ in range(20):
            session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_text())
    times: Counter[str] = Counter()
    for event in (event for event in events if event["cat"] == "Node"):
        times[event["args"]["op_name"]] += event["dur"]
    counts = Counter(event["args"]["op_name"] for event in events if event["cat"] == "Node")
    shares = (f"{n} x{counts[n] // 20} {t / times.total():.0%}" for n, t in times.most_common(12))
    return f"  {counts.total() // 20} nodes: {', '.join(shares)}"


def measure(name: str, run: Path, peers: list[str], profiling: bool) -> None:
    assembly = Assembly(load_trained(run))
    model, network = assembly.trained.model, assembly.network()
    whole = assembly.whole(assembly.trained.blueprint.head)
    ours, raw = (Session(trial.proto.SerializeToString()).native for trial in (network, whole))
    plain = plain_export(assembly) if "plain" in peers else None
    compiled = torch.compile(model) if "compile" in peers else None
    largest = KINDS[assembly.trained.blueprint.kind].batch_sizes[-1]
    for size in (1, largest, *[10 * largest] * ("tenfold" in peers)):
        positions = np.arange(size) % assembly.count
        feeds = network.take(positions)
        tensors = list(map(torch.from_numpy, feeds.values()))
        calls = {
            "network": partial(ours.run, None, feeds),
            "whole file": partial(raw.run, None, whole.take(positions)),
            "eager": partial(model, *tensors),
        }
        if size <= largest:
            calls |= {"plain export": partial(plain, feeds)} if plain else {}
            calls |= {"compiled": partial(compiled, *tensors)} if compiled is not None else {}
        with torch.inference_mode():
            times = race(calls, 9 if size == 1 else 5 if size == largest else 1)
        figures = (f"{label} {ms:.3f} ({ms / times['network']:.2f})" for label, ms in times.items())
        print(f"{name}, batch {size}, ms (times the network's): {', '.join(figures)}", flush=True)
        if profiling:
            print(profile(network.proto.SerializeToString(), feeds), flush=True)


def main() -> None:
    parser = arguments(__doc__, list(FAMILIES))
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where runs are kept")
    parser.add_argument("--also", nargs="*", choices=["plain", "compile", "tenfold"], default=[])
    parser.add_argument("--profile", action="store_true")
    given = parser.parse_args()
    for name in given.only:
        run, (data, options) = given.runs / f"speed-{name}", FAMILIES[name]
        if not run.exists():
            mltk.train(name, given.data / data if data else None, out=run, max_time=20, **options)
        measure(name, run, given.also, given.profile)


if __name__ == "__main__":
    main()
