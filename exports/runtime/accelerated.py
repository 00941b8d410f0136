"""Runs an exported file with its network on a GPU.

Handing the whole file to the CUDA provider is often slower than torch: strings stay on the CPU,
and every kernel is launched by itself. So the front and back graphs run on the CPU, and the
network as one recorded CUDA graph for each padded shape, in buffers that stay in place.
"""

import threading
from collections import Counter
from typing import Any

import onnx
import onnxruntime as ort

from mltk.core.blueprint import Blueprint
from mltk.core.errors import gist, listing, notice
from mltk.core.sessions import CPU, Session, settings
from mltk.core.tensors import Feeds
from mltk.exports.runtime.devices import open_on
from mltk.exports.runtime.padding import cropped, padded
from mltk.exports.runtime.splitting import Part, split

_SHAPES = 12  # That are recorded. Each holds a copy of the weights.
_LARGEST = 2**22  # Numbers in a batch. Past that, launching kernels is not what takes the time.
_UNRECORDABLE = {"Loop", "If", "Scan", "NonZero", "Compress", "Unique", "DynamicQuantizeLinear"}


class Accelerated:
    """With the device "cpu" it takes the same way, but for the recording."""

    def __init__(
        self, proto: onnx.ModelProto, blueprint: Blueprint, device: str, threads: int = 0
    ) -> None:
        self._front, self._network, self._back = split(proto)
        self._device, self._threads = device, threads
        self._outputs = [value.name for value in proto.graph.output]
        self._by_position = blueprint.head.task == "tag"
        used = {node.op_type for node in self._network.nodes}
        self._records = blueprint.kind != "graph" and not used & _UNRECORDABLE
        self._ends: dict[int, Session] = {}
        self._bound: dict[object, _Bound] = {}
        self._general: Any = None
        self._lock = threading.Lock()

    def run(self, feeds: Feeds) -> Feeds:
        with self._lock:  # The buffers serve one call at a time.
            values = feeds | self._on_cpu(self._front, feeds)
            values |= self.network(values)
            values |= self._on_cpu(self._back, values)
        return {name: values[name] for name in self._outputs}

    def network(self, tensors: Feeds) -> Feeds:
        tensors = {name: tensors[name] for name in self._network.inputs}
        if self._records and sum(values.size for values in tensors.values()) <= _LARGEST:
            even = padded(tensors)
            shapes = tuple(values.shape for values in even.values())
            if shapes not in self._bound and len(self._bound) < _SHAPES:
                try:
                    self._bound[shapes] = _Bound(self._open(even, fixed=True), even, self._device)
                except Exception as error:  # As when a node has no kernel for the GPU.
                    notice(f"The network cannot be recorded as a CUDA graph ({gist(error)}).")
                    self._records = False
            if shapes in self._bound:
                return cropped(
                    self._bound[shapes].run(even), tensors, by_position=self._by_position
                )
        self._general = self._general or self._open(tensors, fixed=False)
        return dict(zip(self._network.outputs, self._general.run(None, tensors), strict=True))

    def _open(self, example: Feeds, *, fixed: bool) -> Any:
        options = settings(self._threads)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        model = self._network.serialised(example, fixed=fixed)
        session = open_on(self._device, model, options, captured=fixed)
        first = not self._bound if fixed else True
        if first and self._device != "cpu" and (left := left_on_cpu(session)):
            counts = listing((f"{count} {name}" for name, count in left.most_common()), 12)
            notice(f"Nodes of the network that run on the CPU: {counts}.")
        return session

    def _on_cpu(self, part: Part, values: Feeds) -> Feeds:
        if not part.nodes:
            return {}
        if id(part) not in self._ends:
            self._ends[id(part)] = Session(part.serialised(values), self._threads)
        return self._ends[id(part)].run({name: values[name] for name in part.inputs})


def left_on_cpu(session: Any) -> Counter[str]:
    pieces = session.get_provider_graph_assignment_info()
    return Counter(
        node.op_type for piece in pieces if piece.ep_name == CPU for node in piece.get_nodes()
    )


class _Bound:
    """A session for one shape. A recording replays addresses, so its buffers must never move."""

    def __init__(self, session: Any, example: Feeds, device: str) -> None:
        self._session, self._binding = session, session.io_binding()
        self._inputs = {
            name: ort.OrtValue.ortvalue_from_numpy(values.copy(), device, 0)
            for name, values in example.items()
        }
        for name, buffer in self._inputs.items():
            self._binding.bind_ortvalue_input(name, buffer)
        names = [output.name for output in session.get_outputs()]
        for name in names:
            self._binding.bind_output(name, device, 0)
        unrecorded = ort.RunOptions()  # A first run finds the outputs' shapes, and allocates them.
        unrecorded.add_run_config_entry("gpu_graph_id", "-1")
        session.run_with_iobinding(self._binding, unrecorded)
        self._outputs = {
            name: ort.OrtValue.ortvalue_from_numpy(found.numpy().copy(), device, 0)
            for name, found in zip(names, self._binding.get_outputs(), strict=True)
        }
        for name, buffer in self._outputs.items():
            self._binding.bind_ortvalue_output(name, buffer)
        self.run(example)

    def run(self, tensors: Feeds) -> Feeds:
        for name, buffer in self._inputs.items():
            buffer.update_inplace(tensors[name])
        self._session.run_with_iobinding(self._binding)
        return {name: buffer.numpy().copy() for name, buffer in self._outputs.items()}
