"""One model behind the server: decodes each request alone, and answers them together."""

import gc
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec
import numpy as np
from starlette.types import Scope

from mltk.core.contract.adapter import Adapter
from mltk.core.contract.batching import Runner
from mltk.core.contract.tasks import load_head
from mltk.core.errors import (
    CellError,
    InputError,
    LimitError,
    MltkError,
    error_summary,
    quoted,
    recording,
    silenced,
    with_keywords,
)
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Feeds
from mltk.core.settings import ReadOptions
from mltk.exports.runtime.model import Model
from mltk.exports.runtime.monitor import ENOUGH_ROWS
from mltk.exports.server.batching import Batcher
from mltk.exports.server.bodies import inflated
from mltk.exports.server.limits import HTTPError, Limits, invalid
from mltk.exports.server.metrics import Meters, Oddities

MAX_NOTES = 20
_BATCH = 2**24  # Numbers that are held decoded before they are answered.


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Sequence[tuple[bytes, bytes]] = ((b"content-type", b"application/json"),)

    @staticmethod
    def refusing(error: Exception) -> "Reply":
        """Return the reply for an error. One that mltk did not foresee is not the client's."""
        status, text = 413 if isinstance(error, LimitError) else 422, str(error)
        if isinstance(error, HTTPError):
            status = error.status
        elif isinstance(error, InputError):
            text = error.cause
        elif not isinstance(error, MltkError):
            status, text = 500, f"The model failed ({error_summary(error)})."
            logging.getLogger("mltk").error("%s", text)
        place = error.parts if isinstance(error, CellError) else {}
        body = {"error": text[:1000].encode(errors="replace").decode(), **place}
        return Reply(status, msgspec.json.encode(body, enc_hook=int))  # A row is numpy's.


@dataclass(slots=True)
class Call(ABC):
    """A request in one of the protocols."""

    served: "ServedModel"
    body: bytes
    headers: dict[bytes, bytes]
    query: bytes = b""
    notes: list[str] = field(default_factory=list)  # What `predict` would have printed.

    async def unpack(self, scope: Scope) -> None:
        """Take a multipart body apart, if the protocol has them. This runs on the event loop."""
        return

    @property
    def is_usual(self) -> bool:
        """Whether its size tells how long it will take, given how long others like it took."""
        return False

    def content(self) -> bytes:
        encoding = self.headers.get(b"content-encoding", b"").decode("latin-1")
        return inflated(self.body, encoding, self.served.limits.max_body * 2**20)

    def client_notes(self) -> list[str]:
        return [with_keywords(note) for note in list(dict.fromkeys(self.notes))[:MAX_NOTES]]

    def shares_batch(self, rows: int) -> bool:
        """Say whether to run it with others. Of many rows, what is said must be of its own."""
        return rows < ENOUGH_ROWS or not self.served.model.monitor.bounds

    @abstractmethod
    def decode(self) -> tuple[Hashable, int]:
        """Read the body. Returns a key that calls share if they can run together, and a size."""

    @classmethod
    @abstractmethod
    def answer(cls, calls: Sequence[Any]) -> list[Reply]:
        """Return a reply for each of some decoded calls with one key."""


class _TensorsOnly(Adapter):
    """Stands in for a kind that is not installed. Each request's tensors are run as they come."""

    def __init__(self, advice: str) -> None:
        super().__init__(SimpleNamespace(inputs=()), ReadOptions())
        self._advice = advice

    def items(self, examples: list[Any]) -> list[Any]:
        raise HTTPError(501, self._advice)

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return run(feeds)


class ServedModel:
    def __init__(
        self, name: str, model: Model, limits: Limits, meters: Meters, graph: Data | None = None
    ) -> None:
        self.name, self.model, self.limits, self.meter = name, model, limits, meters.of(name)
        self.adapter = _TensorsOnly(model.missing_kind) if model.missing_kind else model.adapter
        if graph is not None:
            self.adapter = model.adapter.prepared(model.stream_answers(graph, (), {}))
        self.stacks = not model.missing_kind and model.spec.preprocessor.batching.stacks
        self.answers = model.answers
        self.inputs, self.outputs = model.ports("inputs"), model.ports("outputs")
        self.oddities = Oddities(meters, name, model.monitor)
        self.batcher = Batcher(self.work, limits.max_queue, _is_answer)
        self.scripts = _scripts(model.metadata, self.adapter)

    @property
    def explains(self) -> bool:
        try:
            return bool(self.model.explainer)
        except MltkError:
            return False

    def run(self, feeds: Feeds) -> Feeds:
        outputs = self._run(feeds)
        self.oddities.add(feeds)
        return outputs

    def _run(self, feeds: Feeds) -> Feeds:
        outputs = self.model.call(feeds)
        numbers = (v for v in outputs.values() if v.dtype.kind == "f")
        if any(np.count_nonzero(np.isfinite(v)) < v.size for v in numbers):
            floats = {n: np.nan_to_num(v) for n, v in feeds.items() if v.dtype.kind == "f"}
            name = max(floats, key=lambda name: np.abs(floats[name]).max(initial=0), default=None)
            raise invalid(
                f"A number{f' in {quoted(name)}' if name else ''} is so far outside the training "
                "data that the model overflows."
            )
        return outputs

    def run_noting(
        self, calls: Sequence[Call], answer: Callable[[Runner], Feeds]
    ) -> tuple[Feeds, list[Feeds]]:
        """Return `answer(run)` for some calls together, and the batches that it ran.

        A lone call is given notes of what was odd. If there is anything to say of several, they are
        answered apart, so that each gets its own.
        """
        monitor, batches = self.model.monitor, []

        def run(feeds: Feeds) -> Feeds:
            batches.append(feeds)
            return self._run(feeds)

        with recording() as notices:
            outputs = answer(run)
            rows = len(next(iter(outputs.values())))
            many = batches and len(calls) == 1 and rows >= ENOUGH_ROWS
            if many or any(map(monitor.has_outliers, batches)):
                monitor.warn(np.sum(list(map(monitor.count, batches)), axis=0), rows)
        if notices and len(calls) > 1:
            raise MltkError("These calls must be answered apart.")
        calls[0].notes += notices
        for feeds in batches:
            self.oddities.add(feeds)
        return outputs, batches

    def work(self, calls: Sequence[Call]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        groups: dict[Hashable, list[int]] = {}
        held = 0
        with silenced():  # Notices go to the clients, and not to the terminal.
            for place, call in enumerate(calls):
                # Collections during the parsing of a large body would take most of its time.
                collecting = gc.isenabled()
                gc.disable()
                try:
                    with recording() as notices:
                        key, size = call.decode()
                    call.notes += notices
                    key = id(call) if self.model.depends_on_batch else key
                    groups.setdefault((type(call), key), []).append(place)
                    held += size
                except Exception as error:
                    replies[place] = Reply.refusing(error)
                if collecting:
                    gc.enable()
                if held > _BATCH or place == len(calls) - 1:
                    for places in groups.values():
                        replies |= zip(places, _answer([calls[p] for p in places]), strict=True)
                        self.meter.batches.observe(len(places))
                    groups, held = {}, 0
        return [replies[place] for place in range(len(calls))]


def _is_answer(reply: Reply | Exception) -> bool:
    return isinstance(reply, Reply) and reply.status == 200


def _scripts(about: Mapping[str, Any], adapter: Adapter) -> dict[str, Path]:
    """Return the page's modules by address. A file names its plugins, and never brings code."""
    kinds = {about["kind"]: adapter.script, **adapter.further_scripts}
    scripts = {f"scripts/kinds/{kind}.js": file for kind, file in kinds.items()}
    with suppress(MltkError):  # Without the head's plugin, its outputs are drawn as described.
        scripts[f"scripts/heads/{about['task']}.js"] = load_head(about["task"]).script
    return {address: file for address, file in scripts.items() if file}


def _answer(calls: Sequence[Call]) -> list[Reply]:
    """If a batch fails, its halves are tried, down to the one request that is at fault."""
    try:
        return type(calls[0]).answer(calls)
    except Exception as error:
        if len(calls) == 1:
            return [Reply.refusing(error)]
    half = len(calls) // 2
    return _answer(calls[:half]) + _answer(calls[half:])
