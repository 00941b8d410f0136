"""From a trained run to graphs that are ready to be verified."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch

from mltk.core.contract import Graph
from mltk.core.errors import MltkError
from mltk.core.graphs import ports
from mltk.core.heads import Generate, Head
from mltk.core.kinds.schema import Schema
from mltk.core.kinds.sequences.ragged import Ragged
from mltk.core.sessions import Session
from mltk.core.tensors import INNER, Array, Feeds
from mltk.core.trained import Trained
from mltk.core.training.starting import MAX_BYTES
from mltk.exports.compose import compose, tidied
from mltk.exports.convert import Inputs
from mltk.exports.runtime.sampling import NAME
from mltk.exports.verify import TRACED, Trial, call_torch, tensor_difference

_POSITIONS = 8192  # In a batch that is made larger than the sample.


@dataclass(frozen=True)
class Assembly:
    """A run's network, converted by its family."""

    trained: Trained
    export_options: Any = None  # By default, the family's.

    @functools.cached_property
    def graphs(self) -> dict[str, Graph]:
        trained = self.trained
        tensors = self.tensors(self.take(np.arange(TRACED) % self.count))
        example = Inputs({name: torch.from_numpy(values) for name, values in tensors.items()})
        example.free = {
            name: [axis for axis, size in enumerate(port.shape) if isinstance(size, str)]
            for name, port in zip(tensors, ports(self._front_graph.graph.output), strict=True)
        }
        result = trained.family.call(
            "export",
            model=trained.model,
            example=example,
            options=trained.options,
            export_options=self.export_options or trained.family.description.export_options(),
            shape=trained.blueprint.schema.shape,
            head=trained.blueprint.head,
        )
        graphs = result if isinstance(result, list | tuple) else [result]
        names = [graph.name if isinstance(graph, Graph) else "" for graph in graphs]
        plain = all(re.fullmatch(r"[\w-]+", name) for name in names)
        if not plain or "model" not in names or len(set(names)) < len(names):
            raise MltkError(
                f"{trained.family.entry}: mltk_export must return to_onnx(model, example), or a "
                "list of graphs with different plain names, one of them 'model'."
            )
        for graph in graphs:
            sizes = (len(tensor.raw_data) for tensor in graph.proto.graph.initializer)
            if (size := sum(sizes)) > MAX_BYTES:
                raise MltkError(f"The graph takes {size / 2**30:.1f} GB; ONNX holds under 2 GB.")
        return dict(zip(names, graphs, strict=True))

    def with_network(self, proto: onnx.ModelProto) -> "Assembly":
        """With another graph for the same network."""
        changed = replace(self)
        vars(changed)["graphs"] = self.graphs | {
            "model": replace(self.graphs["model"], proto=proto)
        }
        return changed

    @property
    def count(self) -> int:
        return len(self._spans)

    @functools.cached_property
    def _spans(self) -> Array:
        return self._schema.answer_counts(self.trained.sample)

    def take(self, positions: Array) -> Feeds:
        return self._schema.take(self.trained.sample, positions)

    @property
    def _schema(self) -> Schema:
        return self.trained.blueprint.schema

    @functools.cached_property
    def _largest(self) -> int:
        """Attention needs memory for the square of a length, and decoding for every candidate."""
        if isinstance(self.trained.blueprint.head, Generate):
            return self.count
        longest = self.tensors(self.take(np.arange(self.count))).get("lengths", np.ones(1)).max()
        return int(_POSITIONS // longest)

    @functools.cached_property
    def _front_graph(self) -> onnx.ModelProto:
        return self._schema.front()

    @functools.cached_property
    def _front(self) -> Session:
        return Session(self._front_graph.SerializeToString(), threads=1)

    def tensors(self, feeds: Feeds) -> Feeds:
        """What the front graph makes of raw inputs."""
        return {name.removeprefix(INNER): values for name, values in self._front.run(feeds).items()}

    def whole(self, head: Head) -> Trial:
        """Front graph, network and back graph."""
        graph = self.graphs["model"]
        first, *extras = (output.name for output in graph.proto.graph.output)

        def expect(feeds: Feeds) -> Feeds:
            outputs = call_torch(graph, self.tensors(feeds))
            return head.answers(outputs.pop(first)) | outputs

        def difference(answers: Feeds, expected: Feeds) -> float:
            others = tensor_difference(answers, {name: expected[name] for name in extras})
            return float(np.max([head.difference(answers, expected), others]))

        def ties(feeds: Feeds) -> Array:
            return _ties(graph, self.tensors(feeds))

        proto = compose(self._front_graph, graph.proto, head.back)
        return Trial(
            proto,
            self.count,
            self.take,
            expect,
            difference,
            self._schema.unpadded,
            ties if graph.ties else None,
            self._largest,
            self._spans,
        )

    def network(self) -> Trial:
        """The network alone, on the front graph's tensors."""
        graph = self.graphs["model"]
        names = [value.name for value in graph.proto.graph.input]

        def take(positions: Array) -> Feeds:
            return dict(zip(names, self.tensors(self.take(positions)).values(), strict=True))

        expect = functools.partial(call_torch, graph)
        rows = functools.partial(_unpadded, self.trained.blueprint.head)
        proto = tidied(graph.proto)
        for value, source in zip(proto.graph.input, self._front_graph.graph.output, strict=False):
            dims = (v.type.tensor_type.shape.dim for v in (value, source))
            for own, named in zip(*dims, strict=False):  # Not every first axis is the batch.
                if own.dim_param:
                    own.CopyFrom(named)
        return Trial(
            proto,
            self.count,
            take,
            expect,
            tensor_difference,
            rows,
            functools.partial(_ties, graph) if graph.ties else None,
            self._largest,
            self._spans,
        )

    def others(self) -> dict[str, Trial]:
        """The family's further graphs, each on the example that came with it."""
        return {name: _on_its_example(g) for name, g in self.graphs.items() if name != "model"}


def _ties(graph: Graph, tensors: Feeds) -> Array:
    inputs = [torch.from_numpy(values) for values in tensors.values()]
    with torch.no_grad():
        assert graph.ties
        return graph.ties(*inputs).numpy()


def _at_width(ids: Array, width: int) -> Array:
    return np.pad(ids, ((0, 0), (0, width)))[:, :width]


def _unpadded(head: Head, tensors: Feeds, outputs: Feeds) -> Feeds:
    if isinstance(head, Generate):  # The ids' width follows the batch.
        return {name: _at_width(ids, head.lengths.limit) for name, ids in outputs.items()}
    if head.task != "tag":
        return outputs
    *_, lengths = tensors.values()
    return {name: Ragged.of_padded(values, lengths).values for name, values in outputs.items()}


def _on_its_example(graph: Graph) -> Trial:
    example = {name: tensor.numpy() for name, tensor in graph.example.items()}

    def take(positions: Array) -> Feeds:
        return {name: values[positions] for name, values in example.items()}

    count = len(next(iter(example.values())))
    expect = functools.partial(call_torch, graph)

    def rows(feeds: Feeds, outputs: Feeds) -> Feeds:  # Ids that a loop wrote end with its batch.
        width = max((values.shape[1] for values in feeds.values() if values.ndim > 1), default=0)
        return {
            n: _at_width(v, width)
            if graph.name == NAME and v.dtype.kind == "i" and v.ndim == 2
            else v
            for n, v in outputs.items()
        }

    ties = functools.partial(_ties, graph) if graph.ties else None
    return Trial(tidied(graph.proto), count, take, expect, tensor_difference, rows, ties)
