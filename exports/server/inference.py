"""A request of the Open Inference Protocol (KServe V2), whose tensors are the file's own."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import msgspec

from mltk.core.contract.adapter import MAX_POSITIONS
from mltk.core.errors import check_limit, listing, quoted
from mltk.core.onnx.ports import Feeds, concatenate
from mltk.exports.server import tensors
from mltk.exports.server.bodies import decoded, screened
from mltk.exports.server.limits import HTTPError, invalid
from mltk.exports.server.served import Call, Reply, ServedModel

_SPLIT = b"inference-header-content-length"
_Unparsed = Annotated[msgspec.Raw, msgspec.Meta(extra_json_schema={"type": ["array", "null"]})]
_DATA = list[Any] | None
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Parameters(msgspec.Struct):
    binary_data_size: _Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = 0
    shared_memory_region: str = ""


class Input(msgspec.Struct):
    name: str
    shape: Annotated[list[_Size], msgspec.Meta(max_length=32)]
    datatype: str
    # It is parsed only once the shape is known to be within the limits.
    data: _Unparsed = msgspec.field(default_factory=lambda: msgspec.Raw(b"null"))
    parameters: Parameters | None = None


class Output(msgspec.Struct):
    name: str
    parameters: Parameters | None = None


class Request(msgspec.Struct):
    inputs: list[Input]
    outputs: Annotated[list[Output], msgspec.Meta(max_length=2**16)] | None = None
    id: str | None = None
    parameters: Parameters | None = None


def metadata(served: ServedModel) -> dict[str, Any]:
    return {
        "name": served.name,
        "versions": ["1"],
        "platform": "onnx_onnxv1",
        "inputs": list(map(tensors.described, served.inputs.values())),
        "outputs": list(map(tensors.described, served.outputs.values())),
    }


@dataclass(slots=True)
class InferenceCall(Call):
    feeds: Feeds = field(default_factory=dict)
    wanted: dict[str, bool] = field(default_factory=dict)  # Each output, and whether as bytes.
    id: str | None = None

    def decode(self) -> tuple[Hashable, int]:
        served, body = self.served, self.content()
        split = self.headers.get(_SPLIT, b"%d" % len(body))
        if not split.isdigit() or len(split) > 12 or int(split) > len(body):
            raise HTTPError(400, "Inference-Header-Content-Length is not a length within the body.")
        request: Request = decoded(screened(body[: int(split)]), Request)
        self.id, self.wanted = request.id, self._wanted(request)
        self.feeds = served.model.iso_dates.to_days(self._feeds(request.inputs, body[int(split) :]))
        served.adapter.check(self.feeds)
        shapes = tuple(values.shape[1:] for values in self.feeds.values())
        size = sum(values.size for values in self.feeds.values())
        rows = len(next(iter(self.feeds.values())))
        shared = served.stacks and self.shares_batch(rows)
        return shapes if shared else id(self), size

    def _wanted(self, request: Request) -> dict[str, bool]:
        binary, known = (request.parameters or Parameters()).binary_data_output, self.served.outputs
        wanted = {}
        for output in request.outputs or [Output(name) for name in known]:
            own = output.parameters or Parameters()
            if output.name not in known:
                raise invalid(f"There is no output {quoted(output.name)}, only {listing(known)}.")
            if own.classification or own.shared_memory_region:
                raise invalid("The extensions for classification and shared memory are not served.")
            wanted[output.name] = binary if own.binary_data is None else own.binary_data
        return wanted

    def _feeds(self, inputs: list[Input], rest: bytes) -> Feeds:
        ports, feeds, start = self.served.inputs, {}, 0
        sizes: dict[int | str, tuple[int, str]] = {}  # Of each named axis, and who first had it.
        for given in inputs:
            name = quoted(given.name)
            if given.name not in ports or given.name in feeds:
                raise invalid(f"The input {name} is unknown or repeated. Give {listing(ports)}.")
            for size, axis in zip(given.shape, ports[given.name].shape, strict=False):
                first, other = sizes.setdefault(axis, (size, name))
                if isinstance(axis, str) and size != first:
                    raise invalid(f"The inputs {other} and {name} differ in the size of '{axis}'.")
            check_limit(sizes.get("batch", (0,))[0], self.served.limits.max_rows, "examples")
            if ports[given.name].type == "string":  # Each of them is made in Python.
                check_limit(max(given.shape[1:], default=0), MAX_POSITIONS, "strings in an example")
            data: list[Any] | bytes | None = decoded(given.data, _DATA)
            if (count := (given.parameters or Parameters()).binary_data_size) is not None:
                data, start = rest[start : start + count], start + count
            if data is None:
                raise invalid(f"The input {name} has neither data nor a binary_data_size.")
            feeds[given.name] = tensors.decode(
                ports[given.name], given.datatype, given.shape, data, self.served.adapter.empty_axes
            )
        if start != len(rest):
            raise HTTPError(
                400, f"The binary_data_size add up to {start:,}, not {len(rest):,} bytes."
            )
        if absent := [name for name in ports if name not in feeds]:
            raise invalid(f"The request lacks the inputs {listing(absent)}.")
        return {name: feeds[name] for name in ports}

    @classmethod
    def answer(cls, calls: Sequence[Self]) -> list[Reply]:
        served = calls[0].served
        feeds = calls[0].feeds if len(calls) == 1 else concatenate([call.feeds for call in calls])
        outputs, _ = served.run_noting(
            calls, functools.partial(served.adapter.answer_tensors, feeds)
        )
        if len(calls) == 1:
            return [calls[0].reply(outputs)]
        replies, stop = [], 0
        for call in calls:
            start, stop = stop, stop + len(next(iter(call.feeds.values())))
            replies.append(call.reply({name: v[start:stop] for name, v in outputs.items()}))
        return replies

    def reply(self, outputs: Feeds) -> Reply:
        listed, tail = [], []
        for name, binary in self.wanted.items():
            values = outputs[name]
            entry = tensors.described(self.served.outputs[name]) | {"shape": values.shape}
            if binary:
                tail.append(tensors.as_bytes(values))
                entry["parameters"] = {"binary_data_size": len(tail[-1])}
            else:
                entry["data"] = values.ravel().tolist()
            listed.append(entry)
        named: dict[str, Any] = {} if self.id is None else {"id": self.id}
        if self.notes:  # The protocol's parameters are scalars.
            named["parameters"] = {"notes": "\n".join(self.client_notes())}
        head = msgspec.json.encode(
            {"model_name": self.served.name, "model_version": "1", **named, "outputs": listed}
        )
        if not tail:
            return Reply(200, head)
        headers = [(b"content-type", b"application/octet-stream"), (_SPLIT, b"%d" % len(head))]
        return Reply(200, b"".join([head, *tail]), headers)
