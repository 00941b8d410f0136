"""From a trained run to graphs that are ready to be verified."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import torch

from mltk.core.contract.head import Head
from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.contract.types import Graph
from mltk.core.data.ragged import records
from mltk.core.io.iso_dates import IsoDates
from mltk.core.onnx.builder import ports
from mltk.core.onnx.passes import strip_metadata
from mltk.core.onnx.ports import PREFIX, Array, Feeds, tensor_difference
from mltk.core.onnx.sessions import Session, time_one_row
from mltk.core.runs.loading import TrainedRun
from mltk.core.training.distillation import Cost
from mltk.exports.onnx.compose import compose
from mltk.exports.onnx.convert import Inputs, export_network
from mltk.exports.onnx.iso_dates import with_iso_dates
from mltk.exports.onnx.verify import TRACED, Candidate, call_torch
from mltk.exports.onnx.versions import lower_versions
from mltk.exports.runtime.sampling import NAME

_POSITIONS = 8192  # In a batch that is made larger than the sample.


@dataclass(frozen=True)
class Assembly:
    """A run's network, converted by its family."""

    trained: TrainedRun
    export_options: Any = None  # By default, the family's.
    dates: IsoDates = field(default_factory=IsoDates)  # Those that the whole file takes as strings.

    @functools.cached_property
    def graphs(self) -> dict[str, Graph]:
        trained = self.trained
        tensors = self.tensors(self.take(np.arange(TRACED) % self.count))
        example = Inputs({name: torch.from_numpy(values) for name, values in tensors.items()})
        example.outputs = [f"outputs.{name}" for name in trained.spec.head.output_names]
        example.free = {
            name: [axis for axis, size in enumerate(port.shape) if isinstance(size, str)]
            for name, port in zip(tensors, ports(self._preprocessing.graph.output), strict=True)
        }
        own = {"options": trained.options, "shape": self._preprocessor.shape}
        family, model, head = trained.family, trained.model, trained.spec.head
        return export_network(family, model, example, self.export_options, head=head, **own)

    def with_network(self, proto: onnx.ModelProto) -> "Assembly":
        """Return the assembly with another graph for the same network."""
        return self.with_graph(replace(self.graphs["model"], proto=proto))

    def with_graph(self, graph: Graph) -> "Assembly":
        changed = replace(self)
        vars(changed)["graphs"] = self.graphs | {graph.name: graph}
        return changed

    @property
    def count(self) -> int:
        return len(self._spans)

    @functools.cached_property
    def _spans(self) -> Array:
        return self._preprocessor.batching.answer_counts(self.trained.sample)

    def take(self, positions: Array) -> Feeds:
        return self._preprocessor.batching.take(self.trained.sample, positions)

    @property
    def _preprocessor(self) -> Preprocessor:
        return self.trained.spec.preprocessor

    @functools.cached_property
    def _largest(self) -> int:
        """The largest batch to verify. Attention takes a length's square, and decoding a beam."""
        if self.trained.spec.head.layout.decodes:
            return self.count
        longest = self.tensors(self.take(np.arange(self.count))).get("lengths", np.ones(1)).max()
        return min(int(_POSITIONS // longest), self._preprocessor.batching.largest)

    @functools.cached_property
    def _preprocessing(self) -> onnx.ModelProto:
        return self._preprocessor.to_onnx()

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self._preprocessing.SerializeToString(), threads=1)

    def tensors(self, feeds: Feeds) -> Feeds:
        """Run the preprocessing on raw inputs."""
        return {
            name.removeprefix(PREFIX): values for name, values in self._session.run(feeds).items()
        }

    def whole(self, head: Head) -> Candidate:
        """Join preprocessing, network and postprocessing."""
        graph, dates = self.graphs["model"], self.dates
        extras = [output.name for output in graph.proto.graph.output[len(head.output_names) or 1 :]]

        def expect(feeds: Feeds) -> Feeds:
            outputs = call_torch(graph, tensors := self.tensors(dates.to_days(feeds)))
            answers = head_answers(head, head_outputs(head, outputs), tensors)
            return answers | {name: outputs[name] for name in extras}

        def difference(answers: Feeds, expected: Feeds) -> float:
            others = tensor_difference(answers, {name: expected[name] for name in extras})
            return float(np.max([head.scorer(head, expected).difference(answers), others]))

        def take(positions: Array) -> Feeds:
            return dates.to_strings(self.take(positions))

        before = with_iso_dates(self._preprocessing, dates) if dates.inputs else self._preprocessing
        proto = compose(before, graph.proto, head.to_onnx, head.output_names)
        rows = self._preprocessor.batching.unpad
        ties = (lambda f: _ties(graph, self.tensors(dates.to_days(f)))) if graph.ties else None
        return self._on_sample(Candidate(proto, self.count, take, expect, difference, rows, ties))

    def cost(self) -> Cost:
        """Time the whole file on the sample's examples, and weigh it with its metadata."""
        spec = self.trained.spec
        content = self.whole(spec.head).proto.SerializeToString()
        rows = [self.take(np.array([place])) for place in range(self.count)]
        described = replace(spec, preprocessor=spec.preprocessor.for_metadata()).to_json()
        return Cost(time_one_row(content, rows), (len(content) + len(json.dumps(described))) / 1e6)

    def _on_sample(self, candidate: Candidate) -> Candidate:
        return replace(candidate, largest=self._largest, spans=self._spans)

    def network(self) -> Candidate:
        """Return the network alone, with preprocessed examples."""
        graph = self.graphs["model"]
        names = [value.name for value in graph.proto.graph.input]

        def take(positions: Array) -> Feeds:
            return dict(zip(names, self.tensors(self.take(positions)).values(), strict=True))

        alone = _alone(
            graph, self.count, take, functools.partial(_unpadded, self.trained.spec.head)
        )
        inputs = alone.proto.graph.input
        for value, source in zip(inputs, self._preprocessing.graph.output, strict=False):
            dims = (v.type.tensor_type.shape.dim for v in (value, source))
            for own, named in zip(*dims, strict=False):  # Not every first axis is the batch.
                if own.dim_param:
                    own.CopyFrom(named)
        return self._on_sample(alone)

    def others(self) -> dict[str, Candidate]:
        """Return the family's further graphs, each on the example that came with it."""
        return {name: _on_its_example(g) for name, g in self.graphs.items() if name != "model"}


def head_outputs(head: Head, outputs: Feeds) -> Array:
    """Return those of a network's outputs that the head reads, as its `predict` takes them."""
    named = dict(zip(head.output_names, outputs.values(), strict=False))
    return records(**named) if named else next(iter(outputs.values()))


def head_answers(head: Head, outputs: Array, tensors: Feeds) -> Feeds:
    """Return what the postprocessing must give for the network's `outputs` on one batch."""
    *_, lengths = tensors.values()
    kept = {"outputs": outputs} | head.layout.sequences(outputs, lengths)
    return head.scorer.of_batch(head, kept)


def _ties(graph: Graph, tensors: Feeds) -> Array:
    inputs = [torch.from_numpy(values) for values in tensors.values()]
    with torch.no_grad():
        assert graph.ties
        return graph.ties(*inputs).numpy()


def _unpadded(head: Head, tensors: Feeds, outputs: Feeds) -> Feeds:
    *_, lengths = tensors.values()
    return {name: head.layout.unpad(values, lengths) for name, values in outputs.items()}


def _alone(
    graph: Graph, count: int, take: Callable[[Array], Feeds], rows: Callable[[Feeds, Feeds], Feeds]
) -> Candidate:
    """Return a graph with no pre- or postprocessing, to be held to its torch function."""
    proto = lower_versions(strip_metadata(graph.proto))
    expect = functools.partial(call_torch, graph)
    ties = functools.partial(_ties, graph) if graph.ties else None
    return Candidate(proto, count, take, expect, tensor_difference, rows, ties)


def _on_its_example(graph: Graph) -> Candidate:
    example = {name: tensor.numpy() for name, tensor in graph.example.items()}

    def take(positions: Array) -> Feeds:
        return {name: values[positions] for name, values in example.items()}

    def rows(feeds: Feeds, outputs: Feeds) -> Feeds:  # Ids that a loop wrote end with its batch.
        width = max((values.shape[1] for values in feeds.values() if values.ndim > 1), default=0)
        return outputs | {
            name: np.pad(ids, ((0, 0), (0, width)))[:, :width]
            for name, ids in outputs.items()
            if graph.name == NAME and ids.dtype.kind == "i" and ids.ndim == 2
        }

    return _alone(graph, len(next(iter(example.values()))), take, rows)
