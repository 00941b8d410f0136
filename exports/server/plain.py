"""The plain protocol: one example or a list in, and answers of the same shape out."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
from starlette.types import Scope

from mltk.core.errors import check_limit
from mltk.core.onnx.ports import Array, Feeds
from mltk.exports.server.bodies import parsed, read_form
from mltk.exports.server.limits import MAX_FIELDS, HTTPError
from mltk.exports.server.served import Call, Reply, ServedModel

MAX_EXAMPLES = 16  # Each costs about a thousand answers, and other requests wait for them.


@dataclass(slots=True)
class PlainCall(Call):
    uploads: list[bytes] | None = None  # The files of a form, in the place of a body.
    items: list[Any] = field(default_factory=list)
    single: bool = True

    @property
    def is_usual(self) -> bool:
        return not self.served.adapter.takes_files and b"content-encoding" not in self.headers

    async def unpack(self, scope: Scope) -> None:
        if not self.served.adapter.takes_files:
            tables = " Send a table to /upload." if self.served.adapter.takes_tables else ""
            raise HTTPError(415, f"This model takes JSON, not files.{tables}")
        form = await read_form(scope, self.body, self.served.limits.max_rows, "file=@FILE")
        self.body, self.uploads = b"", form.files

    def decode(self) -> tuple[Hashable, int]:
        adapter, limits = self.served.adapter, self.served.limits
        if self.uploads is not None:
            value: Any = self.uploads[0] if len(self.uploads) == 1 else self.uploads
        else:
            body = self.content()
            # `curl --data-binary @photo.jpg` calls an image a form, so the type cannot be trusted.
            is_file = (
                adapter.takes_files and body[:64].lstrip(b" \t\r\n\xef\xbb\xbf")[:1] not in b'[{"'
            )
            value = body if is_file else parsed(body, limits.max_rows)
        self.single = type(value) is not list
        examples = [value] if self.single else value
        check_limit(len(examples), limits.max_rows, "examples")
        widest = max((len(example) for example in examples if type(example) is dict), default=0)
        check_limit(widest, MAX_FIELDS, "fields in one example")
        self.items = adapter.items(examples) if examples else []
        return None if self.shares_batch(len(self.items)) else id(self), adapter.size(self.items)

    @classmethod
    def answer(cls, calls: Sequence[Self]) -> list[Reply]:
        served = calls[0].served
        items = [item for call in calls for item in call.items]
        answer = functools.partial(served.adapter.answer, items)
        rows = json_rows(served, served.run_noting(calls, answer)[0]) if items else []
        answers, replies, start = served.adapter.gathered(items, rows), [], 0
        for call in calls:
            replies.append(call.reply(answers[start : start + len(call.items)]))
            start += len(call.items)

        for call in calls:
            call.items = []  # Decoded images are large, and the call lives until its batch ends.
        return replies

    def reply(self, answers: list[dict[str, Any]]) -> Reply:
        """A list has no place for the request's notes but in its first answer."""
        if self.notes and answers:
            answers[0].setdefault("notes", self.client_notes())
        return Reply(200, msgspec.json.encode(answers[0] if self.single else answers))


def json_rows(served: ServedModel, outputs: Feeds) -> list[dict[str, Any]]:
    hidden = {name for name, output in served.answers.items() if output.hidden}
    columns = {name: values.tolist() for name, values in outputs.items() if name not in hidden}
    for name, output in served.answers.items():
        if output.hidden:
            continue
        if output.listed:  # Without the padding.
            counts = (outputs["prediction"] != "").sum(1)
            columns[name] = [row[:count] for row, count in zip(columns[name], counts, strict=True)]
        elif output.per_pixel:  # Each example's may have another size.
            columns[name] = [_short(grid).tolist() for grid in outputs[name]]
        elif output.labels and output.keyed:
            columns[name] = [dict(zip(output.labels, row, strict=True)) for row in columns[name]]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _short(grid: Array) -> Array:
    return grid.astype(float).round(4) if grid.dtype.kind == "f" else grid


def example_call(served: ServedModel) -> PlainCall:
    return PlainCall(served, msgspec.json.encode(served.adapter.example()), {})


@dataclass(slots=True)
class ExplainCall(PlainCall):
    """`/explain`: the same answers, each with the effects of its columns."""

    @property
    def is_usual(self) -> bool:
        return False

    def decode(self) -> tuple[Hashable, int]:
        key_and_size = PlainCall.decode(self)
        check_limit(len(self.items), MAX_EXAMPLES, "examples to explain")
        return key_and_size

    @classmethod
    def answer(cls, calls: Sequence[Self]) -> list[Reply]:
        return [call.reply(call.explained()) for call in calls]

    def explained(self) -> list[dict[str, Any]]:
        if not self.items:
            return []
        served, explainer = self.served, self.served.model.explainer
        answer = functools.partial(served.adapter.answer, self.items)
        answers, batches = served.run_noting([self], answer)
        base, effects = explainer.explain(batches, answers)
        rows = json_rows(served, answers)
        for row, own, each in zip(rows, base.tolist(), effects, strict=True):
            row["effect_base"] = own
            row["effects"] = dict(zip(explainer.columns, each.tolist(), strict=True))
            row["reasons"] = [name for name, _ in explainer.reasons(each, len(each))]
            if explainer.positive:
                row["effect_class"] = explainer.positive
        return rows
