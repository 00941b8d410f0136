"""`mltk gpu-check`: trains, exports, verifies, serves and times families on one device."""

import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import onnx
import torch

from mltk.core.contract.family import Family, load_family
from mltk.core.contract.kind import KINDS
from mltk.core.contract.tasks import installed_heads
from mltk.core.errors import MltkError, counted, error_summary, inform, silenced, suggestion
from mltk.core.files import temporary_folder
from mltk.core.onnx.ports import PREFIX, Feeds, tensor_difference
from mltk.core.onnx.sessions import Session, usable_cpus
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.timing import time_interleaved
from mltk.core.training.config import resolve_config
from mltk.core.training.devices import torch_device
from mltk.core.training.pipeline import run_training
from mltk.exports.checks.bench import call_eagerly
from mltk.exports.checks.serving import check_serving
from mltk.exports.onnx.assemble import Assembly
from mltk.exports.onnx.pipeline import export
from mltk.exports.onnx.quantize import in_fp16
from mltk.exports.onnx.verify import TOLERANCE
from mltk.exports.runtime.accelerated import Accelerated
from mltk.exports.runtime.devices import uses_gpu

PRETRAINED = "pretrained"
_ROUNDS, _TRAINING_SECONDS = 3, 10
_LAST_START = 330  # Seconds, after which no further case begins, so that all ends in 8 minutes.
_LONGEST_CALL = 0.3  # Seconds on the CPU. A slow network gets smaller batches.
_HALF_TOLERANCE = 2e-2
# A shape comes back with other examples, which a graph that froze its input would get wrong.
_BATCHES = ([0], [1, 2, 3], [4], [5, 6, 7, 8], [9, 0, 4], list(range(33)))


@dataclass
class Result:
    """What was found for a case, such as `cnn:audio`. A failure leaves the rest unset."""

    case: str
    training_seconds: float | None = None
    difference: float | None = None  # The largest, between the device's answers and the CPU's.
    fp16_difference: float | None = None  # The same, of the network in fp16.
    captured: bool | None = None
    requests: int | None = None  # That were answered while the other models were being called.
    timings: list[dict[str, float]] = field(default_factory=list)
    problem: str | None = None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Keep an exception as the case's problem, so that the other cases go on."""
        try:
            with silenced():
                yield
        except Exception as error:
            self.problem = f"{name}: {error_summary(error)}"


def check_cases(
    cases: Sequence[str], device: str, jobs: int | None, show: Callable[[Result], None]
) -> list[Result]:
    """Run every stage on each case's built-in example, and `show` a case as soon as it is timed.

    A few train at once, and are then timed one by one, with nothing else on the device.
    """
    began, cases = time.monotonic(), list(dict.fromkeys(cases))
    torch_device(device)  # A missing GPU fails at once.
    uses_gpu(device)
    jobs, results = min(len(cases), jobs or max(1, min(8, usable_cpus() // 2))), []
    with temporary_folder() as root, joblib.Parallel(jobs) as parallel:
        folders = {case: Path(root, case.replace(":", "-")) for case in cases}
        for wave in (cases[start : start + jobs] for start in range(0, len(cases), jobs)):
            if time.monotonic() - began > _LAST_START:
                trained = [Result(case, problem="not run: the time was up.") for case in wave]
            else:
                train = joblib.delayed(_train_and_export)
                trained = parallel(train(case, device, folders[case]) for case in wave)
            for result in trained:
                if not result.problem:
                    _verify_and_time(result, device, folders[result.case])
                show(result)
            results += trained
        if working := {folders[r.case]: r for r in results if not r.problem}:
            inform(f"Serving {counted(len(working), 'model')} at once.")
            for folder, outcome in check_serving(list(working), device).items():
                with working[folder].stage("serving"):
                    working[folder].requests = outcome.result()
    return results


def parse_case(case: str) -> tuple[Family, dict[str, object]]:
    """Return the family and the options of `FAMILY[:TASK][:KIND][:pretrained]`."""
    name, *words = case.split(":")
    family, given = load_family(name), dict[str, object]()
    tasks = {head.task for head in installed_heads().values()}
    for word in words:
        if word not in (known := [*sorted(tasks), *KINDS, PRETRAINED]):
            raise MltkError(f"{word!r} is no task or kind of data. {suggestion(word, known)}")
        if word == PRETRAINED:
            given[PRETRAINED] = "auto"
        else:
            given["task" if word in tasks else "kind"] = word
    if any(option.name == "max_time" for group in family.options.values() for option in group):
        given["max_time"] = _TRAINING_SECONDS
    return family, given


def _train_and_export(case: str, device: str, folder: Path) -> Result:
    result = Result(case)
    with result.stage("training"):
        (family, given), start = parse_case(case), time.perf_counter()
        config = resolve_config(family, given | {"device": device}, None)
        run = run_training(config, folder)
        result.training_seconds = time.perf_counter() - start
        losses = [epoch["train_loss"] for epoch in run.history if "train_loss" in epoch]
        if len(losses) > 1 and min(losses[1:]) >= losses[0]:
            raise MltkError(f"The loss never fell below its first value, {losses[0]:.4g}.")
    if not result.problem:
        with result.stage("export"):
            export(folder)
    return result


def _verify_and_time(result: Result, device: str, folder: Path) -> None:
    with result.stage("verifying"):
        trained, content = load_run(folder), (folder / store.MODEL).read_bytes()
        examples, on_cpu = Assembly(trained), Session(content)
        on_device = Accelerated(onnx.load_from_string(content), trained.spec, device)
        one = partial(on_cpu.run, examples.take(np.arange(1)))
        affordable = int(_LONGEST_CALL / min(timeit.repeat(one, number=1, repeat=3)))
        most = min(max(4, affordable), trained.spec.preprocessor.batching.largest)
        batches = [examples.take(np.array(rows[:most]) % examples.count) for rows in _BATCHES]
        differences = [
            tensor_difference(way(feeds), expected)
            for feeds, expected in zip(batches, map(on_cpu.run, batches), strict=True)
            for way in on_device.ways
        ]
        result.difference = float(np.max(differences))
        result.captured = device == "cuda" and bool(on_device.captured_shapes)
        if not result.difference <= TOLERANCE:
            raise MltkError(f"The answers differ from the CPU's by {result.difference:.1e}.")
    if not result.problem:
        with result.stage("fp16"):
            _verify_in_fp16(result, examples, batches[:3], device)
    if not result.problem:
        with result.stage("timing"), torch.inference_mode():
            _time(result, examples, on_device, on_cpu, device, most)


def _verify_in_fp16(result: Result, examples: Assembly, batches: list[Feeds], device: str) -> None:
    """Compare the network's own numbers, since a label or a box may turn on the last digit."""
    spec, half = examples.trained.spec, in_fp16(examples.graphs["model"].proto)
    whole = examples.with_network(half).whole(spec.head).proto
    both = Accelerated(whole, spec, device), Accelerated(whole, spec, "cpu")
    gaps = []
    for feeds in batches:
        tensors = feeds | {PREFIX + n: values for n, values in examples.tensors(feeds).items()}
        found, expected = (each.run_network(tensors) for each in both)
        numbers = {name: values for name, values in expected.items() if values.dtype.kind == "f"}
        gaps.append(tensor_difference(found, numbers))
    result.fp16_difference = float(np.max(gaps))
    if not result.fp16_difference <= _HALF_TOLERANCE:
        raise MltkError(f"The outputs differ from the CPU's by {result.fp16_difference:.1e}.")


def _time(
    result: Result,
    examples: Assembly,
    on_device: Accelerated,
    on_cpu: Session,
    device: str,
    most: int,
) -> None:
    spec, model = examples.trained.spec, examples.trained.model.to(device)
    for size in (1, min(max(KINDS[spec.kind].batch_sizes), most)):
        feeds = examples.take(np.arange(size) % examples.count)
        tensors = examples.tensors(feeds)
        inputs = list(map(torch.from_numpy, tensors.values()))
        prefixed = {PREFIX + name: values for name, values in tensors.items()}
        calls: dict[str, Callable[[], object]] = {
            "torch_ms": partial(call_eagerly, model, inputs, torch.device(device)),
            "onnx_ms": partial(on_device.run_network, feeds | prefixed),
            "cpu_ms": partial(on_cpu.run, feeds),
            **{way.__name__: partial(way, feeds) for way in on_device.ways},
        }
        times = time_interleaved(calls, _ROUNDS)
        raw = min(times.pop(way.__name__) for way in on_device.ways)
        result.timings.append({"batch": size, "raw_ms": raw, **times})
