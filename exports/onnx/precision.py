"""Measures a network in a lower precision against itself in fp32, and refuses a great loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch

from mltk.core.contract.head import scored
from mltk.core.data.dataset import Tensors, as_array
from mltk.core.data.ragged import unnamed
from mltk.core.errors import MltkError, counted, inform, notice
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.onnx.sessions import Session
from mltk.core.runs import store
from mltk.core.timing import time_interleaved
from mltk.core.training.reopen import DataGoneError, reopen
from mltk.exports.onnx import verify
from mltk.exports.onnx.assemble import Assembly, head_outputs

_BATCH, _BATCHES, _CALIBRATING = 32, 160, 16
# The metrics that judge, and how many points each makes of 1.
_POINTS = dict.fromkeys(("accuracy", "r2", "map", "miou", "micro_f1", "mean_score"), 100) | {
    "bleu": 1
}


@dataclass(frozen=True)
class Reduced:
    assembly: Assembly
    error: float  # The greatest difference from torch.
    about: dict[str, Any]  # For the file's metadata.


class _Evaluator:
    """Scores a network's graph on up to 5,120 validation examples."""

    def __init__(self, assembly: Assembly, data: Data | None) -> None:
        self._head, network = assembly.trained.spec.head, assembly.graphs["model"].proto
        self._targets: list[torch.Tensor] = []
        self._truth: Feeds = {}
        self._unlearnt: Array | None = None  # If the network has trained on these examples.
        try:
            self.examples = list(self._validation(assembly, data, network))
        except DataGoneError as error:
            notice(f"{error} Until then, every changed answer on the run's sample counts as lost.")
            self._targets.clear()
            self.examples = [assembly.network().take(np.arange(assembly.count))]
        self._assembly = assembly
        self._original = self._outputs(network)

    def _validation(
        self, assembly: Assembly, data: Data | None, network: onnx.ModelProto
    ) -> Iterator[Feeds]:
        _, prepared = reopen(assembly.trained, data)
        valid, head = prepared.datasets["valid"], self._head
        names = [value.name for value in network.graph.input]
        stride, places, stop = -(-valid.steps(_BATCH) // _BATCHES), [], 0
        for number, batch in enumerate(valid.in_order(_BATCH)):
            start, stop = stop, stop + head.layout.rows(batch.target)
            if number % stride == 0:
                places.append(np.arange(start, stop))
                self._targets.append(batch.target)
                yield dict(zip(names, (tensor.numpy() for tensor in batch.inputs), strict=True))
        if prepared.split.folds or assembly.trained.record.get("refitted"):
            stored = store.read_arrays(assembly.trained.path / store.VALIDATION)["outputs"]
            if len(stored) != stop:
                raise DataGoneError("The data is not what the run had. Name that with --data.")
            self._unlearnt = stored[np.concatenate(places)]
        self._truth = {n: v[np.concatenate(places)] for n, v in prepared.truths["valid"].items()}

    def _outputs(self, network: onnx.ModelProto) -> Array:
        session = Session(network.SerializeToString())
        result = [head_outputs(self._head, session.run(feeds)) for feeds in self.examples]
        if names := self._head.output_names:
            named: Any = (Tensors.from_numpy({n: r[n].copy() for n in names}) for r in result)
            flat = map(self._head.layout.flatten, named, self._targets)
            return np.concatenate([as_array(own) for own, _ in flat] or result)
        if not self._targets:
            return self._assembly.network().rows(self.examples[0], {"": result[0]})[""]
        pairs = zip(map(torch.from_numpy, result), self._targets, strict=True)
        return torch.cat([self._head.layout.flatten(*pair)[0] for pair in pairs]).numpy()

    def compare(self, network: onnx.ModelProto) -> dict[str, Any]:
        """Return a metric's name, its value before and after, and the loss in points."""
        head, both = self._head, (self._original, self._outputs(network))
        if self._unlearnt is not None:
            # It knows their answers, so the change is put to the outputs of one that did not.
            moved = self._unlearnt.copy()
            for field in head.output_names or [...]:
                moved[field] += both[1][field] - both[0][field]
            both = self._unlearnt, moved
        if not np.isfinite(unnamed(both[1])).all():
            raise MltkError("The network overflows in this precision. Export it in fp32.")
        scorers = [scored(head, self._truth | {"outputs": outputs}) for outputs in both]
        scores = [scorer.metrics() for scorer in scorers]
        known = (name for name in _POINTS if scores[0].get(name) is not None)
        if "truth" in self._truth and (metric := next(known, None)):
            before, after = (float(score[metric] or 0) for score in scores)
        else:
            old, new = (scorer.answers[head.describe()[0].name] for scorer in scorers)
            metric, before = "agreement with fp32", 1.0
            if old.dtype == object:
                after = float((old == new).mean())
            else:
                after = 1 - float(np.square(old - new).mean() / (old.var() or 1))
        loss, count = (before - after) * _POINTS.get(metric, 100), len(both[0])
        return {"metric": metric, "before": before, "after": after, "loss": loss, "examples": count}


def reduce(assembly: Assembly, precision: str, max_loss: float, data: Data | None) -> Reduced:
    """Lower the precision of an assembly that has been verified in fp32."""
    from mltk.exports.onnx.quantize import in_fp16, in_int8  # Slow to import.

    network, evaluator = assembly.graphs["model"].proto, _Evaluator(assembly, data)
    some = evaluator.examples[:: -(-len(evaluator.examples) // _CALIBRATING)]
    ways = (
        in_int8(network, some)
        if precision == "int8"
        else [("weights and products", in_fp16(network))]
    )
    least = None
    for way, proto in ways:
        result = evaluator.compare(proto)
        inform(
            f"{precision}, {way}: {result['metric']} {result['before']:.4f} before and "
            f"{result['after']:.4f} after, on {counted(result['examples'], 'validation answer')}."
        )
        if result["loss"] <= max_loss + 1e-9:
            return _accepted(
                assembly, assembly.with_network(proto), {"name": precision, "how": way, **result}
            )
        least = min(result["loss"], least or np.inf)
    if least is None:
        raise MltkError("This network has no weights that int8 would help with. Export it in fp32.")
    raise MltkError(f"{precision} loses {least:.2f} points, and --max-loss is {max_loss:g}.")


def _accepted(before: Assembly, after: Assembly, about: dict[str, Any]) -> Reduced:
    old, new = (assembly.whole(before.trained.spec.head) for assembly in (before, after))
    verify.check_operators(new.proto)
    sessions = {"before": verify.open_graph(old.proto), "after": verify.open_graph(new.proto)}
    feeds = new.take(np.arange(new.count))
    answers, expected = sessions["after"].run(feeds), new.expect(feeds)
    error = new.difference(new.rows(feeds, answers), new.rows(feeds, expected))
    about |= {"milliseconds": {}}
    for size in (1, min(_BATCH, after.trained.spec.preprocessor.batching.largest)):
        batch = new.take(np.arange(size) % new.count)
        calls = {name: partial(session.run, batch) for name, session in sessions.items()}
        times = about["milliseconds"][str(size)] = time_interleaved(calls, 5)
        inform(
            f"A batch of {size} on this CPU: "
            f"{times['before']:.3g} ms before and {times['after']:.3g} ms after."
        )
    sizes = [candidate.proto.ByteSize() / 1000 for candidate in (old, new)]
    inform(f"The graph has {sizes[0]:,.0f} kB before and {sizes[1]:,.0f} kB after.")
    return Reduced(after, error, about)
