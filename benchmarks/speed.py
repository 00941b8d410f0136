"""Every family's file, from raw input to answer, against the best export by hand and torch eager.

Both peers have the Python of `by_hand.py` around them. Where a plain `torch.onnx.export` fails,
that peer is lent mltk's own graph of the network. Speed does not depend on how well a network was
trained, so each trains briefly, once, into `--runs`. With `--profile`, onnxruntime's profiler names
the operators that take the time. With `--device cuda`, eager and the file run on the GPU.
"""

import argparse
import json
import statistics
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import by_hand
import numpy as np
import onnxruntime as ort
import torch
from common import arguments
from graphs import SOLUBILITY

import mltk
from mltk.core.contract.kind import KINDS
from mltk.core.onnx.sessions import Session, settings, usable_cpus
from mltk.core.runs.loading import load_run
from mltk.core.timing import time_interleaved
from mltk.exports.checks.bench import call_eagerly, run_network
from mltk.exports.onnx.assemble import Assembly
from mltk.exports.onnx.convert import quiet
from mltk.exports.runtime.accelerated import Accelerated
from mltk.exports.runtime.fastest import Fastest

FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "mlp": ("adult/train.csv.gz", {"target": "income"}),
    "cnn": ("mnist_5k/mnist_5k.csv.gz", {}),
    "stn": ("", {}),
    "rnn": ("sst2/train.tsv", {}),
    "gnn": ("esol/delaney-processed.csv", SOLUBILITY),
    "transformer": ("sst2/train.tsv", {}),
    "nat": ("multi30k/train", {"pair": ("en", "de")}),
    "transformer:pretrained": ("sst2/dev.tsv", {"pretrained": "auto", "freeze": True}),
}


def plain_export(assembly: Assembly, threads: int) -> Any:
    """The trained module as it is, with free sizes, in a session. None if that fails."""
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
        session = Session(program.model_proto.SerializeToString(), threads).native
        session.run(None, assembly.network().take(np.arange(1)))
    except Exception:
        return None
    return session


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


def usual_examples(assembly: Assembly, size: int) -> np.ndarray:
    """Leave out the empty text and the long one, which a run's sample has at 8 and 9."""
    positions = np.arange(assembly.count)
    return np.resize(np.delete(positions, [8, 9]), size)


def measure(name: str, run: Path, given: argparse.Namespace) -> dict[str, float]:
    """Print the times for each batch size, and return those for one example."""
    assembly = Assembly(load_run(run))
    model, spec, network = assembly.trained.model, assembly.trained.spec, assembly.network()
    whole = assembly.whole(spec.head)
    ours, raw = (
        Session(trial.proto.SerializeToString(), given.threads).native for trial in (network, whole)
    )
    plain = plain_export(assembly, given.threads)
    ways, after = by_hand.preprocessing(spec), by_hand.postprocessing(spec.head)
    names = [value.name for value in network.proto.graph.input]

    def peer(before: by_hand.Preprocessing, feeds: Any) -> object:
        return after((plain or ours).run(None, dict(zip(names, before(feeds), strict=True)))[0])

    def eager(before: by_hand.Preprocessing, feeds: Any) -> object:
        tensors = [torch.as_tensor(v, dtype=t) for v, t in zip(before(feeds), types, strict=True)]
        return after(model(*(tensor.to(given.device) for tensor in tensors)).cpu().numpy())

    types = [tensor.dtype for tensor in assembly.graphs["model"].example.values()]
    model.to(device := torch.device(given.device))
    answer, alone = partial(raw.run, None), partial(ours.run, None)
    if given.device == "cuda" or given.split:
        accelerated = Accelerated(whole.proto, spec, given.device, given.threads)
        answer, alone = Fastest(accelerated.ways), partial(run_network, accelerated)
    compiled = torch.compile(model) if "compile" in given.also else None
    largest = KINDS[spec.kind].batch_sizes[-1]
    single: dict[str, float] = {}
    for size in (1, largest, *[10 * largest] * ("tenfold" in given.also)):
        positions = usual_examples(assembly, size)
        feeds, inputs = whole.take(positions), network.take(positions)
        for label, before in ways.items():
            pairs = zip(before(feeds), inputs.values(), strict=True)
            assert all(np.isclose(a, b, atol=1e-4).mean() > 0.98 for a, b in pairs), label
        tensors = list(map(torch.from_numpy, inputs.values()))
        calls = {
            "file": partial(answer, feeds),
            **{label: partial(peer, before, feeds) for label, before in ways.items()},
            "eager": partial(eager, list(ways.values())[-1], feeds),  # The faster of a table's.
            "eager network": partial(call_eagerly, model, tensors, device),
            "network": partial(alone, inputs),
        }
        calls |= {"plain network": partial(plain.run, None, inputs)} if plain else {}
        calls |= {"compiled": partial(compiled, *tensors)} if compiled is not None else {}
        for _ in range(8 if isinstance(answer, Fastest) else 0):  # Its trials.
            answer(feeds)
        with torch.inference_mode():
            times = time_interleaved(calls, 7 if size == 1 else 5 if size == largest else 1)
        single = single or times
        figures = (f"{label} {ms:.3f} ({ms / times['file']:.2f})" for label, ms in times.items())
        print(f"{name}, batch {size}, ms (times the file's): {', '.join(figures)}", flush=True)
        if given.profile:
            print(profile(whole.proto.SerializeToString(), feeds), flush=True)
    return single


def main() -> None:
    parser = arguments(__doc__, list(FAMILIES))
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where runs are kept")
    parser.add_argument("--also", nargs="*", choices=["compile", "tenfold"], default=[])
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--split", action="store_true", help="on the CPU, run the file as on a GPU")
    parser.add_argument("--threads", type=int, default=usable_cpus())
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    times = []
    for name in given.only:
        run, (data, options) = given.runs / f"speed-{name.replace(':', '-')}", FAMILIES[name]
        if not run.exists():
            mltk.train(
                name.partition(":")[0],
                given.data / data if data else None,
                out=run,
                max_time=3,
                **options,
            )
        times.append(measure(name, run, given))
    for label in ("by hand", "eager"):
        mean = statistics.geometric_mean(each[label] / each["file"] for each in times)
        print(f"One example: the file is {mean:.1f} times as fast as {label}, as a geometric mean")


if __name__ == "__main__":
    main()
