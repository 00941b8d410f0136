"""`mltk gpu-check`: trains, exports, verifies, serves and times families on one device."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import onnx
import torch

from mltk.core import registry
from mltk.core.contract.family import load_family
from mltk.core.contract.kind import KINDS
from mltk.core.errors import MltkError, counted, error_summary, inform, silenced
from mltk.core.files import temporary_folder
from mltk.core.onnx.ports import PREFIX, tensor_difference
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
from mltk.exports.onnx.verify import TOLERANCE
from mltk.exports.runtime.accelerated import Accelerated
from mltk.exports.runtime.devices import uses_gpu

_ROUNDS = 5
# A shape comes back with other examples, which a graph that froze its input would get wrong.
_BATCHES = ([0], [1, 2, 3], [4], [5, 6, 7, 8], [9, 0, 4], list(range(33)))


@dataclass
class Result:
    """What was found for one case, `FAMILY` or `FAMILY:TASK`. A failure leaves the rest unset."""

    case: str
    training_seconds: float | None = None
    difference: float | None = None  # The largest, between the device's answers and the CPU's.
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


def check_families(cases: Sequence[str], device: str, jobs: int | None = None) -> list[Result]:
    """Run every stage on each case's built-in example. With no cases, take every family."""
    cases = list(dict.fromkeys(cases or sorted(registry.entries(registry.FAMILIES))))
    for case in cases:  # A mistake in a name, or a missing GPU, fails at once.
        load_family(case.partition(":")[0])
    torch_device(device)
    uses_gpu(device)
    jobs = min(len(cases), jobs or max(1, min(4, usable_cpus() // 2)))
    with temporary_folder() as root:
        folders = {case: Path(root, case.replace(":", "-")) for case in cases}
        inform(f"Training and exporting {counted(len(cases), 'model')}, {jobs} at a time.")
        results: list[Result] = joblib.Parallel(jobs)(
            joblib.delayed(_train_and_export)(case, device, folders[case]) for case in cases
        )
        for result in results:
            if not result.problem:
                _verify_and_time(result, device, folders[result.case])
            inform(f"{result.case}: {result.problem or 'verified and timed.'}")
        if working := {folders[r.case]: r for r in results if not r.problem}:
            inform(f"Serving {counted(len(working), 'model')} at once.")
            for folder, outcome in check_serving(list(working), device).items():
                with working[folder].stage("serving"):
                    working[folder].requests = outcome.result()
    return results


def _train_and_export(case: str, device: str, folder: Path) -> Result:
    result, (name, _, task) = Result(case), case.partition(":")
    with result.stage("training"):
        family, start = load_family(name), time.perf_counter()
        config = resolve_config(family, {"device": device, "task": task or None}, None)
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
        batches = [examples.take(np.array(rows) % examples.count) for rows in _BATCHES]
        differences = [
            tensor_difference(on_device.run(feeds), on_cpu.run(feeds)) for feeds in batches
        ]
        result.difference = float(np.max(differences))
        result.captured = device == "cuda" and bool(on_device.captured_shapes)
        if not result.difference <= TOLERANCE:
            raise MltkError(f"The answers differ from the CPU's by {result.difference:.1e}.")
    if result.problem:
        return
    with result.stage("timing"), torch.inference_mode():
        model = trained.model.to(device)
        for size in (1, max(KINDS[trained.spec.kind].batch_sizes)):
            feeds = examples.take(np.arange(size) % examples.count)
            tensors = examples.tensors(feeds)
            inputs = list(map(torch.from_numpy, tensors.values()))
            prefixed = {PREFIX + name: values for name, values in tensors.items()}
            calls: dict[str, Callable[[], object]] = {
                "torch_ms": partial(call_eagerly, model, inputs, torch.device(device)),
                "onnx_ms": partial(on_device.run_network, feeds | prefixed),
                "raw_ms": partial(on_device.run, feeds),
                "cpu_ms": partial(on_cpu.run, feeds),
            }
            result.timings.append({"batch": size, **time_interleaved(calls, _ROUNDS)})
