"""The plain protocol: one example or a list in, and answers of the same shape out."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from mltk.core.tensors import Feeds
from mltk.exports.server.bodies import inflated, parsed
from mltk.exports.server.limits import check_most
from mltk.exports.server.served import Call, Reply, Served


@dataclass(slots=True)
class PlainCall(Call):
    uploads: list[bytes] | None = None  # The files of a form, in the place of a body.
    items: list[Any] = field(default_factory=list)
    single: bool = True

    def decode(self) -> tuple[Hashable, int]:
        adapter, limits = self.served.adapter, self.served.limits
        if self.uploads is not None:
            value: Any = self.uploads[0] if len(self.uploads) == 1 else self.uploads
        else:
            encoding = self.headers.get(b"content-encoding", b"").decode("latin-1")
            body = inflated(self.body, encoding, limits.max_body * 2**20)
            # `curl --data-binary @photo.jpg` calls an image a form, so the type cannot be trusted.
            is_file = (
                adapter.takes_files and body[:64].lstrip(b" \t\r\n\xef\xbb\xbf")[:1] not in b'[{"'
            )
            value = body if is_file else parsed(body)
        self.single = type(value) is not list
        examples = [value] if self.single else value
        check_most(len(examples), limits.max_rows, "examples")
        self.items = adapter.items(examples) if examples else []
        return None, adapter.size(self.items)

    @classmethod
    def answer(cls, calls: Sequence[Self]) -> list[Reply]:
        served = calls[0].served
        items = [item for call in calls for item in call.items]
        rows = _rows(served, served.adapter.answer(items, served.run)) if items else []
        answers, replies, start = served.adapter.gathered(items, rows), [], 0
        for call in calls:
            own = answers[start] if call.single else answers[start : start + len(call.items)]
            replies.append(Reply(200, msgspec.json.encode(own)))
            start += len(call.items)

        for call in calls:
            call.items = []  # Decoded images are large, and the call lives until its batch ends.
        return replies


def _rows(served: Served, outputs: Feeds) -> list[dict[str, Any]]:
    columns = {name: values.tolist() for name, values in outputs.items()}
    if served.classes:
        classes = served.classes
        columns["probabilities"] = [
            dict(zip(classes, p, strict=True)) for p in columns["probabilities"]
        ]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def example_call(served: Served) -> PlainCall:
    return PlainCall(served, msgspec.json.encode(served.adapter.example()), {})
