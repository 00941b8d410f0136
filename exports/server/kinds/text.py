"""A text is a string, alone or in an object."""

from typing import Any

import numpy as np

from mltk.core.errors import quoted
from mltk.core.kinds.schema import Runner
from mltk.core.kinds.sequences.ragged import Ragged
from mltk.core.kinds.text.tagging import clipped_words
from mltk.core.readers.table import cell_text
from mltk.core.tensors import Feeds
from mltk.exports.server.kinds.adapter import CELL, Adapter, Json, array, in_parts, member, obj
from mltk.exports.server.limits import MAX_POSITIONS, check_most, invalid

_STRING = {"type": "string"}


class TextAdapter(Adapter):
    def items(self, examples: list[Any]) -> list[Any]:
        return [self._text(member(example, ("text", self.schema.column))) for example in examples]

    def _text(self, value: Any) -> str:
        if type(value) in (list, dict):
            raise invalid("The field 'text' takes one string, not a list or an object.")
        return cell_text(value).strip()

    def answer(self, items: list[Any], run: Runner) -> Feeds:
        return self.answer_tensors({"text": np.array(items, object)}, run)

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return super().answer_tensors({"text": self.schema.encoding.clipped(feeds["text"])}, run)

    def example(self) -> Json:
        return {"text": self.schema.typical()["text"]}

    def json_schema(self) -> Json:
        return {"anyOf": [_STRING, obj({"text": CELL})]}

    def fields(self) -> list[Json]:
        return [{"name": "text", "type": "text"}]


class WordsAdapter(TextAdapter):
    """For tagging. A text is split at its spaces, or comes as a list of words."""

    many = True

    def items(self, examples: list[Any]) -> list[list[str]]:
        sentences = []
        for example in examples:
            value = member(example, ("text", "words", self.schema.column))
            words = (
                list(map(self._text, value)) if type(value) is list else self._text(value).split()
            )
            if not (words and all(words)):
                raise invalid(f"The field {quoted('text')} has no words, or an empty one.")
            check_most(len(words), MAX_POSITIONS, "words in a sentence")
            sentences.append(words)
        return sentences

    def answer(self, items: list[list[str]], run: Runner) -> Feeds:
        words = Ragged.of_rows([clipped_words(np.array(item, object)) for item in items])
        outputs: Feeds = self.schema.answer({"words": words.values, "lengths": words.lengths}, run)
        return outputs

    def labels(self, item: list[str]) -> tuple[int, Json]:
        return len(item), {"words": item}

    def check(self, feeds: Feeds) -> None:
        check_most(feeds["words"].shape[1], MAX_POSITIONS, "words in a sentence")

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        shape = feeds["words"].shape
        words = clipped_words(feeds["words"].ravel()).reshape(shape)
        return in_parts({"words": words}, run, MAX_POSITIONS // shape[1])

    def example(self) -> Json:
        return {"text": " ".join(self.schema.typical()["words"])}

    def json_schema(self) -> Json:
        return {"anyOf": [_STRING, obj({"text": _STRING}), obj({"words": array(_STRING)})]}
