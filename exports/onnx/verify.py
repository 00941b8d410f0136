"""Holds an ONNX graph to the torch function that it came from. No plugin can skip this."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
import torch

from mltk.core.contract.types import Graph
from mltk.core.errors import MltkError, counted, error_summary
from mltk.core.onnx.passes import all_nodes
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.onnx.sessions import Session

TOLERANCE = 1e-4
TRACED = 5  # The batch size that a network is converted at; it is verified at others.
_SIZES = (1, 2, 3, 17, 64)
_ALONE = 32  # Examples that are run one by one.
_MOST_TIES = 0.1  # The share of examples whose answers may differ because of a near-tie.
_THREADS = 2  # A race does not show on one.
_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}

FROZEN = (
    "The batch size or a length seems frozen: in `forward`, take it from x.shape or write -1, "
    "and do not pass it through int() or len() or loop over it."
)
UNREPEATABLE = (
    "The torch model answers the same examples differently each time. Is dropout left on? "
    "Use nn.Dropout, or pass training=self.training to F.dropout."
)


@dataclass(frozen=True)
class Candidate:
    """A graph, some examples for it, and what it should answer."""

    proto: onnx.ModelProto
    count: int  # Of the examples.
    take: Callable[[Array], Feeds]  # The examples at some positions, as a batch.
    expect: Callable[[Feeds], Feeds]  # torch's answers to a batch.
    difference: Callable[[Feeds, Feeds], float]
    rows: Callable[[Feeds, Feeds], Feeds] = lambda feeds, outputs: outputs  # Drops padding.
    ties: Callable[[Feeds], Array] | None = None  # As in Graph.
    largest: int = max(_SIZES)  # The batch that there is memory for, if that is above `count`.
    spans: Array | None = None  # Each example's rows of the outputs, if not always one.
    excused: set[int] = field(default_factory=set)  # Examples that differed on a near-tie.


def verify(candidate: Candidate) -> float:
    """Return the greatest difference from torch, or raise an error that says what is wrong."""
    check_operators(candidate.proto)
    session = open_graph(candidate.proto)
    check_repeatable(candidate)
    return max(check_sizes(candidate, session), check_neighbours(candidate, session))


def check_operators(proto: onnx.ModelProto) -> None:
    for node in all_nodes(proto) + [node for function in proto.functions for node in function.node]:
        reduces = any(a.name == "reduction" and a.s != b"none" for a in node.attribute)
        if node.op_type == "ScatterND" and reduces:
            raise MltkError(
                "The graph has a ScatterND with a reduction, which gives wrong answers at random "
                "on more than one thread. Replace index_add or index_put with scatter_add."
            )
        if node.op_type in _RANDOM:
            raise MltkError(
                f"The graph draws random numbers ({node.op_type}), so its answers would not "
                "repeat. Draw noise only when self.training is true."
            )


def open_graph(proto: onnx.ModelProto) -> Session:
    try:
        onnx.checker.check_model(proto)
        return Session(proto.SerializeToString(), threads=_THREADS)
    except Exception as error:
        raise MltkError(
            f"The graph is not one that onnxruntime can load ({error_summary(error)})."
        ) from error


def check_repeatable(candidate: Candidate) -> None:
    feeds = candidate.take(np.arange(TRACED) % candidate.count)
    first, second = candidate.expect(feeds), candidate.expect(feeds)
    if not all(np.isfinite(v).all() for v in first.values() if v.dtype != object):
        raise MltkError("The torch model gives NaN or infinity on validation examples.")
    if candidate.difference(first, second) > TOLERANCE:
        raise MltkError(UNREPEATABLE)


def check_sizes(candidate: Candidate, session: Session) -> float:
    worst = 0.0
    for size in sorted(
        {candidate.count, *(min(n, max(candidate.count, candidate.largest)) for n in _SIZES)}
    ):
        feeds = candidate.take(np.arange(size) % candidate.count)
        answers = _run(session, feeds, size)
        try:
            expected = candidate.expect(feeds)
            gap = _gap(
                candidate, candidate.rows(feeds, answers), candidate.rows(feeds, expected), size
            )
            if gap > TOLERANCE and candidate.ties:
                ones = ([_one(v, i) for v in (feeds, answers, expected)] for i in range(size))
                gaps = [
                    candidate.difference(candidate.rows(f, a), candidate.rows(f, e))
                    for f, a, e in ones
                ]
                gap = _apart_from_ties(candidate, np.array(gaps), feeds)
        except (RuntimeError, ValueError, IndexError) as error:
            raise MltkError(
                f"The torch model fails on {_batch(size)} ({error_summary(error)}). {FROZEN}"
            ) from error
        if not gap <= TOLERANCE:
            raise MltkError(
                f"On {_batch(size)}, onnxruntime's answers differ from torch's by {gap:.2g}; the "
                f"tolerance is {TOLERANCE:g}. Look for a Python `if` or number that depends on the "
                "input and was frozen in converting, or for arithmetic that is unstable in float32."
            )
        worst = max(worst, gap)
    return worst


def neighbour_gaps(candidate: Candidate, session: Session) -> Array:
    """Return by how much each of the first examples is answered differently alone."""
    everyone = candidate.take(np.arange(candidate.count))
    together, gaps = _run(session, everyone, candidate.count), []
    stops = np.cumsum(np.ones(candidate.count, int) if candidate.spans is None else candidate.spans)
    for position, own in enumerate(map(slice, [0, *stops], stops[:_ALONE])):
        feeds = candidate.take(np.array([position]))
        among = candidate.rows(_one(everyone, position), {n: v[own] for n, v in together.items()})
        gaps.append(_gap(candidate, candidate.rows(feeds, _run(session, feeds, 1)), among, 1))
    return np.array(gaps)


def check_neighbours(candidate: Candidate, session: Session) -> float:
    gaps, everyone = neighbour_gaps(candidate, session), candidate.take(np.arange(candidate.count))
    if not (gap := _apart_from_ties(candidate, gaps, everyone)) <= TOLERANCE:
        raise MltkError(
            f"An example's answer changes by {gap:.2g} when others join its batch. Look for a "
            "mean, a softmax or a norm over the batch's axis, or for padding that is not masked."
        )
    return gap


def _apart_from_ties(candidate: Candidate, gaps: Array, feeds: Feeds) -> float:
    """Return the greatest gap of a batch's first examples, less a few that near-ties explain."""
    off = gaps > TOLERANCE
    if candidate.ties and off.any() and candidate.ties(feeds)[: len(gaps)][off].all():
        candidate.excused.update((np.flatnonzero(off) % candidate.count).tolist())
        if len(candidate.excused) <= max(1, _MOST_TIES * candidate.count):
            gaps = gaps[~off]
    return float(gaps.max(initial=0))


def _one(batch: Feeds, position: int) -> Feeds:
    return {name: values[position : position + 1] for name, values in batch.items()}


def _batch(size: int) -> str:
    return f"a batch of {counted(size, 'example')}"


def _run(session: Session, feeds: Feeds, size: int) -> Feeds:
    try:
        return session.run(feeds)
    except Exception as error:
        cause = str(error).strip().rsplit(" was false. ", 1)[-1][-200:]  # After its source's place.
        raise MltkError(f"onnxruntime fails on {_batch(size)} ({cause}). {FROZEN}") from error


def _gap(candidate: Candidate, answers: Feeds, expected: Feeds, size: int) -> float:
    for name, values in expected.items():
        if answers[name].shape != values.shape:
            raise MltkError(
                f"On {_batch(size)}, '{name}' has the shape {list(answers[name].shape)} and not "
                f"{list(values.shape)}. {FROZEN}"
            )
    return candidate.difference(answers, expected)


def call_torch(graph: Graph, tensors: Feeds) -> Feeds:
    """Return the outputs of a graph's torch function, under the graph's names for them."""
    with torch.no_grad():
        results = graph.function(*map(torch.from_numpy, tensors.values()))
    values = results if isinstance(results, tuple) else (results,)
    names = [output.name for output in graph.proto.graph.output]
    return {name: value.detach().numpy() for name, value in zip(names, values, strict=True)}
