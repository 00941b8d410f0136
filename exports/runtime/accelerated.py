"""Runs an exported file with its network on a GPU.

Handing the whole file to the CUDA provider is often slower than torch: strings stay on the CPU,
and every kernel is launched by itself. So preprocessing and postprocessing run on the CPU, in the
caller's thread, and the network runs in the device's thread as a CUDA graph for each padded shape.
A large batch can go in blocks, each from a thread of its own. Then several cores preprocess it,
and one block's network runs meanwhile.
"""

import math
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import onnx

from mltk.core.contract.batching import Runner, run_in_parts, side_by_side
from mltk.core.errors import error_summary, listing, notice
from mltk.core.onnx.builder import ports
from mltk.core.onnx.ports import Feeds
from mltk.core.onnx.recurrent import without_sequence_lens
from mltk.core.onnx.sessions import CPU, Session, settings, usable_cpus
from mltk.core.runs.spec import InputSpec
from mltk.exports.runtime.capture import CapturedGraph, bucket, crop, pad
from mltk.exports.runtime.device_thread import device_thread
from mltk.exports.runtime.devices import open_session
from mltk.exports.runtime.packing import packing_nodes, with_static_packing
from mltk.exports.runtime.splitting import Subgraph, split

_MAX_GRAPHS = 12  # For one model. Each holds a copy of the weights.
_MAX_VALUES = 2**22  # In a batch. Past that, launching kernels is not what takes the time.
_MAX_PACKED_VALUES = 2**9  # Past that, skipping the padding saves more than a CUDA graph does,
_LARGE = 2**24  # in a network of this many weights.
_MIN_BLOCK, _MAX_BLOCKS = 16, 8  # Examples in a block, and blocks of a batch.
# These make the host wait for a value on the device.
_UNCAPTURABLE = {"Loop", "If", "Scan", "NonZero", "Compress", "Unique", "DynamicQuantizeLinear"}
# onnxruntime keeps these on the CPU on purpose, where they work on shapes.
_SHAPE_ARITHMETIC = {
    *("Add", "Cast", "Concat", "Div", "Equal", "Gather", "Max", "Min", "Mul", "Reshape"),
    *("Slice", "Squeeze", "Sub", "Unsqueeze", "Where"),
}


class Accelerated:
    """An exported file that any thread may call. With the device "cpu", nothing is captured."""

    def __init__(
        self, proto: onnx.ModelProto, spec: InputSpec, device: str, threads: int = 0
    ) -> None:
        preprocessing, network, postprocessing = split(proto)
        self._preprocess = _HostStage(preprocessing, threads)
        self._postprocess = _HostStage(postprocessing, threads)
        self._network = _DeviceStage(network, spec, device, threads)
        self._outputs = [value.name for value in proto.graph.output]
        cores = min(threads or usable_cpus(), _MAX_BLOCKS)
        self._blocks = cores if spec.preprocessor.batching.stacks and _outputs_join(proto) else 1
        # For a caller's batches, and for the blocks of one. Threads start on first use.
        self.pool, self._block_pool = (ThreadPoolExecutor(cores, "mltk") for _ in range(2))
        thread = device_thread(device)
        self._run_network: Callable[[Feeds], Feeds] = partial(thread.call, self._network)
        if any(node.domain == "ai.onnx.ml" for node in network.nodes):
            notice("onnxruntime has no GPU kernel for trees, so this model runs on the CPU.")
            self._run_network = _HostStage(network, threads)
        # Freeing device memory on the collector's thread would spoil another model's capture.
        weakref.finalize(self, thread.submit, self._network.close).atexit = False

    @property
    def ways(self) -> list[Runner]:
        """The ways to answer, between which `Fastest` may choose."""
        return [self.run, self.run_in_blocks] if self._blocks > 1 else [self.run]

    def run(self, feeds: Feeds) -> Feeds:
        """Return the file's outputs for raw inputs."""
        values = feeds | self._preprocess(feeds)
        values |= self.run_network(values)
        values |= self._postprocess(values)
        return {name: values[name] for name in self._outputs}

    def run_in_blocks(self, feeds: Feeds) -> Feeds:
        """Return what `run` does. A block's size is a power of two, as a captured one is."""
        count = len(next(iter(feeds.values())))
        with side_by_side(self._block_pool):
            return run_in_parts(feeds, self.run, bucket(-(-count // self._blocks), _MIN_BLOCK))

    def run_network(self, tensors: Feeds) -> Feeds:
        """Return the network's outputs for tensors that have been preprocessed."""
        return self._run_network(tensors)

    @property
    def captured_shapes(self) -> list[tuple[tuple[int, ...], ...]]:
        """The shapes of the network's inputs, for each graph that has been captured."""
        return list(self._network.graphs)


def _outputs_join(model: onnx.ModelProto) -> bool:
    """Say whether each block's outputs have the sizes that the whole batch's would."""
    given = {size for port in ports(model.graph.input) for size in port.shape}
    sizes = (size for port in ports(model.graph.output) for size in port.shape)
    return all(isinstance(size, int) or size in given for size in sizes)


class _HostStage:
    """Runs a subgraph on the CPU. The first call opens it, since that shows its inputs' types."""

    def __init__(self, subgraph: Subgraph, threads: int) -> None:
        self._subgraph, self._threads = subgraph, threads
        self._session: Session | None = None

    def __call__(self, values: Feeds) -> Feeds:
        if not self._subgraph.nodes:
            return {}
        if self._session is None:
            model = self._subgraph.to_model(values)
            self._session = Session(model.SerializeToString(), self._threads)
        return self._session.run({name: values[name] for name in self._subgraph.inputs})


class _DeviceStage:
    """Runs the network, and owns all that is on the device. Only the device's thread calls it."""

    def __init__(self, subgraph: Subgraph, spec: InputSpec, device: str, threads: int) -> None:
        self._subgraph, self._device, self._threads = subgraph, device, threads
        self._per_position = spec.level == "position"
        packing = packing_nodes(subgraph.nodes, subgraph.inputs)
        weights = sum(math.prod(tensor.dims) for tensor in subgraph.parent.graph.initializer)
        self._max_values = _MAX_PACKED_VALUES if packing and weights > _LARGE else _MAX_VALUES
        operators = {node.op_type for node in subgraph.nodes if node not in packing}
        self._capturable = spec.preprocessor.batching.stacks and not operators & _UNCAPTURABLE
        self.graphs: dict[tuple[tuple[int, ...], ...], CapturedGraph] = {}
        self._dynamic: Any = None  # The session for any shape.

    def __call__(self, values: Feeds) -> Feeds:
        tensors = {name: values[name] for name in self._subgraph.inputs}
        if self._capturable and sum(t.size for t in tensors.values()) <= self._max_values:
            padded = pad(tensors)
            if graph := self._graph_for(padded):
                return crop(graph.run(padded), tensors, per_position=self._per_position)
        return self._run_dynamic(tensors)

    def close(self) -> None:
        self.graphs.clear()
        self._dynamic = None

    def _graph_for(self, tensors: Feeds) -> CapturedGraph | None:
        shapes = tuple(tensor.shape for tensor in tensors.values())
        if shapes not in self.graphs and len(self.graphs) < _MAX_GRAPHS:
            expected = self._run_dynamic(tensors)
            model = self._subgraph.to_model(tensors, static=True)
            content = with_static_packing(without_sequence_lens(model)).SerializeToString()
            try:
                session = open_session(self._device, content, settings(self._threads), capture=True)
                self.graphs[shapes] = CapturedGraph(session, tensors, expected, self._device)
            except Exception as error:  # As when a node has no kernel for the GPU.
                notice(f"The network runs without a CUDA graph ({error_summary(error)}).")
                self._capturable = False
        return self.graphs.get(shapes)

    def _run_dynamic(self, tensors: Feeds) -> Feeds:
        if self._dynamic is None:
            options = settings(self._threads)
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            model = self._subgraph.to_model(tensors).SerializeToString()
            self._dynamic = open_session(self._device, model, options)
            if self._device != "cpu" and (operators := cpu_operators(self._dynamic)):
                notice(
                    f"The GPU has no kernel for {listing(operators)}, so the CPU does that part."
                )
        return dict(zip(self._subgraph.outputs, self._dynamic.run(None, tensors), strict=True))


def cpu_operators(session: Any) -> list[str]:
    """Return the operators that a session leaves to the CPU, where onnxruntime can say."""
    subgraphs: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
    nodes = (node for part in subgraphs if part.ep_name == CPU for node in part.get_nodes())
    return sorted({node.op_type for node in nodes} - _SHAPE_ARITHMETIC)
