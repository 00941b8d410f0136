"""A clip is an uploaded file, a file's bytes in base64, or samples with their rate."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    Adapter,
    Feeds,
    Json,
    LimitError,
    MltkError,
    Runner,
    Unreadable,
    array_schema,
    concatenate,
    member,
    notice,
    object_schema,
    sent_bytes,
)
from mltk.plugins.kinds.audio.decoding import (
    Clip,
    TooLong,
    as_feeds,
    decode,
    fitting_runs,
    padded_size,
)
from mltk.plugins.kinds.audio.example import as_wav
from mltk.plugins.kinds.audio.sources import of_example
from mltk.plugins.kinds.files.decoding import unusable

MAX_SENT = 1200  # Seconds, of all the clips of a request.
_LEAST = 0.25  # Each counts for so many at least, since resampling has a price of its own.
SCRIPT = Path(__file__).with_name("page.js")
FILE_SCHEMA = {"type": "string", "contentEncoding": "base64"}


class AudioAdapter(Adapter):
    takes_files = True
    script = SCRIPT

    def items(self, examples: list[Any]) -> list[Clip]:
        sent = [member(example, ("audio", "file", "b64")) for example in examples]
        given = [
            own if type(value) is list else value for own, value in zip(examples, sent, strict=True)
        ]
        clips = list(decode_sent(given, "audio"))
        self._warn(clips)
        return clips

    def answer(self, items: list[Clip], run: Runner) -> Feeds:
        runs = fitting_runs([padded_size(clip.rate, clip.seconds) for clip in items])
        return concatenate([self.answer_tensors(as_feeds(items[own]), run) for own in runs])

    def size(self, items: list[Clip]) -> int:
        return sum(clip.size for clip in items)

    def check(self, feeds: Feeds) -> None:
        if len({len(values) for values in feeds.values()}) > 1:
            raise MltkError("There must be a length and a rate for each clip.")
        if (feeds["lengths"] / feeds["rate"].clip(1)).clip(_LEAST).sum() > MAX_SENT:
            raise _too_much()
        rows = zip(feeds["audio"], feeds["lengths"], feeds["rate"].clip(1).tolist(), strict=True)
        self._warn([Clip(samples[:length], rate) for samples, length, rate in rows])

    def _warn(self, clips: list[Clip]) -> None:
        for doubt in dict.fromkeys(filter(None, map(self.preprocessor.doubt, clips))):
            notice(f"A clip {doubt}.")

    def example(self) -> Json:
        return {"audio": as_wav(0.5 * np.sin(np.arange(160) / 2))}

    def json_schema(self) -> Json:
        audio = {"anyOf": [FILE_SCHEMA, array_schema({"type": "number"})]}
        return object_schema({"audio": audio, "rate": {"type": "integer"}}, ["audio"])

    def fields(self) -> list[Json]:
        return [{"name": "audio", "type": "clips"}]


def decode_sent(sent: list[Any], field: str, optional: bool = False) -> Iterator[Any]:
    """Yield a request's clips; if they are `optional`, None for an empty one."""
    room = float(MAX_SENT)
    for number, value in enumerate(sent):
        if optional and value in (None, ""):
            yield None
            continue
        if type(value) is list or (type(value) is dict and not {"audio", "rate"} <= value.keys()):
            raise MltkError('Samples need their rate, as in {"audio": [0, 0.1], "rate": 16000}.')
        sound = (
            of_example(value) if type(value) is dict else sent_bytes(value, field, "a sound file")
        )
        try:
            clip = decode(sound, room)
        except TooLong:
            raise _too_much() from None
        except Unreadable as error:
            raise unusable(field, number, len(sent), error) from None
        room -= max(clip.seconds, clip.size / 48_000, _LEAST)
        yield clip


def _too_much() -> LimitError:
    return LimitError(
        f"The request has over {MAX_SENT // 60} minutes of sound, which is the limit."
    )
