"""A text is a string, alone or in an object."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    CELL_SCHEMA,
    MAX_POSITIONS,
    Adapter,
    Data,
    Feeds,
    Json,
    Lexicon,
    MltkError,
    Output,
    Ragged,
    ReadOptions,
    Runner,
    Table,
    array_schema,
    cell_text,
    check_limit,
    length_mask,
    object_schema,
    quoted,
    run_in_parts,
)
from mltk.plugins.kinds.records import member
from mltk.plugins.kinds.text.entities import Sentence, entities, marks_spans
from mltk.plugins.kinds.text.tagging import clipped_words

_MAX_CHARACTERS = 200_000
_SPANS = {"start": int, "end": int, "label": object, "text": object, "probability": np.float32}
_STRING = {"type": "string"}


class TextAdapter(Adapter):
    takes_tables = True

    def items(self, examples: list[Any]) -> list[Any]:
        preprocessor = self.preprocessor
        texts = [self._text(member(example, ("text", preprocessor.column))) for example in examples]
        preprocessor.warn_truncated(preprocessor.too_long(texts))
        return texts

    def _text(self, value: Any) -> str:
        if type(value) in (list, dict):
            raise MltkError("The field 'text' takes one string, not a list or an object.")
        return cell_text(value).strip()

    def answer(self, items: list[Any], run: Runner) -> Feeds:
        texts = self.preprocessor.encoding.clipped(np.array(items, object))
        outputs: Feeds = self.preprocessor.batching.run({"text": texts}, run)
        return outputs

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return self.answer(feeds["text"].tolist(), run)

    def example(self) -> Json:
        words = self.preprocessor.words if isinstance(self.preprocessor, Lexicon) else ()
        return {"text": words[len(words) // 100] if words else "Any text."}

    def json_schema(self) -> Json:
        return {"anyOf": [_STRING, object_schema({"text": CELL_SCHEMA})]}

    def fields(self) -> list[Json]:
        return [{"name": "text", "type": "text"}]


class WordsAdapter(TextAdapter):
    """For tagging. A text comes as a list of words, or is split: as in training, for entities."""

    many = True
    answers_rows = False
    script = Path(__file__).with_name("page.js")

    def items(self, examples: list[Any]) -> list[Sentence]:
        sentences, splitter = [], self.preprocessor.splitter
        for example in examples:
            value = member(example, ("text", "words", self.preprocessor.column))
            if type(value) is str:
                check_limit(len(value), _MAX_CHARACTERS, "characters in a sentence")
                sentence = splitter.split(value) if splitter else Sentence.at_spaces(value)
            else:
                words = value if type(value) is list else self._text(value).split()
                check_limit(len(words), MAX_POSITIONS, "words in a sentence")
                sentence = Sentence.of_words(list(map(self._text, words)))
            check_limit(len(sentence.bounds), MAX_POSITIONS, "words in a sentence")
            if not (sentence.bounds and all(sentence.words)):
                raise MltkError(f"The field {quoted('text')} has no words, or an empty one.")
            sentences.append(sentence)
        return sentences

    def answer(self, items: list[Sentence], run: Runner) -> Feeds:
        words = Ragged.of_rows([clipped_words(np.array(item.words, object)) for item in items])
        outputs: Feeds = self.preprocessor.batching.run(
            {"words": words.values, "lengths": words.lengths}, run
        )
        return outputs

    def labels(self, item: Sentence) -> tuple[int, Json]:
        return len(item.bounds), {"words": item.words}

    def gathered(self, items: list[Sentence], rows: list[Json]) -> list[Json]:
        answers = super().gathered(items, rows)
        if not (rows and marks_spans(rows[0].get("probabilities", ()))):
            return answers
        for sentence, answer in zip(items, answers, strict=True):
            tags = answer["prediction"]
            chances = [row[tag] for row, tag in zip(answer["probabilities"], tags, strict=True)]
            answer["entities"] = entities(sentence, tags, chances)
        return answers

    def spans(
        self, data: Data, reading: ReadOptions, expected: Sequence[str], output: Output, run: Runner
    ) -> Iterator[tuple[Table, Feeds]]:
        if not marks_spans(output.choices):
            raise MltkError("--spans needs BIO tags, such as B-PER, and this tagger has others.")
        places, before = {tag: place for place, tag in enumerate(output.choices)}, 0
        for table, sentences in self.preprocessor.raw_sentences(data, reading, expected):
            filled = [row for row, sentence in enumerate(sentences) if sentence.bounds]
            rows, listed, stop = [], [], 0
            answers = self.answer([sentences[row] for row in filled], run) if filled else {}
            for row in filled:
                own = np.arange(stop, stop := stop + len(sentences[row].bounds))
                chosen = answers["prediction"][own].tolist()
                chances = answers["probabilities"][own, list(map(places.__getitem__, chosen))]
                listed += (new := entities(sentences[row], chosen, chances.tolist()))
                rows += [row] * len(new)
            owners = np.array(rows, int)
            columns: Feeds = {n: np.array([e[n] for e in listed], t) for n, t in _SPANS.items()}
            yield table.take(owners), {"sentence": before + 1 + owners} | columns
            before += len(sentences)

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        shape = feeds["words"].shape
        words = clipped_words(feeds["words"].ravel()).reshape(shape)
        return run_in_parts({"words": words}, run, MAX_POSITIONS // shape[1])

    def example(self) -> Json:
        return {"text": "Any words ."}

    def json_schema(self) -> Json:
        return {
            "anyOf": [
                _STRING,
                object_schema({"text": _STRING}),
                object_schema({"words": array_schema(_STRING)}),
            ]
        }


class _TakesIds(Adapter):
    """Serves the tensors of a file whose published tokeniser is outside its graph."""

    def check(self, feeds: Feeds) -> None:
        if "input_ids" not in feeds:
            return super().check(feeds)
        ids, known = feeds["input_ids"], self.preprocessor.encoder.config["vocabulary"]
        longest = max(values.shape[1] for values in feeds.values())
        check_limit(longest, 4 * MAX_POSITIONS, "tokens in an example")
        if ids.min() < 0 or ids.max() >= known:
            raise MltkError(f"'input_ids' must be from 0 to {known - 1}.")
        lengths = feeds["attention_mask"].sum(1)
        if (
            lengths.min() < 2
            or (feeds["attention_mask"] != length_mask(lengths, ids.shape[1])).any()
        ):
            raise MltkError("A row of 'attention_mask' must be two or more ones, and then zeros.")
        if (feeds.get("word_starts", 0) >= lengths[:, None]).any():
            raise MltkError("'word_starts' must point into the row's tokens.")
        return None

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        if "input_ids" not in feeds:
            return super().answer_tensors(feeds, run)
        return run_in_parts(feeds, run, MAX_POSITIONS // feeds["input_ids"].shape[1])


class PretrainedTextAdapter(_TakesIds, TextAdapter):
    pass


class PretrainedWordsAdapter(_TakesIds, WordsAdapter):
    pass
