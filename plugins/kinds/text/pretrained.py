"""Text for a published encoder, with an answer for each text or for each word."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.plugins import (
    Array,
    Batching,
    Examples,
    Feeds,
    MltkError,
    Port,
    PretrainedPreprocessor,
    Pupil,
    Ragged,
    Source,
    Table,
    Task,
    counted,
    evenly_spaced,
    inform,
    notice,
    quoted,
    text_array,
)
from mltk.plugins.kinds.sequences.shape import Lengths, PretrainedTextShape
from mltk.plugins.kinds.text import TextOptions
from mltk.plugins.kinds.text.batching import TokenizerBatching, TokenizerWordsBatching
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.identifiers import privacy_of
from mltk.plugins.kinds.text.limits import MAX_TOKENS
from mltk.plugins.kinds.text.preprocessor import TextInput
from mltk.plugins.kinds.text.published import PublishedEncoder
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer
from mltk.plugins.kinds.text.tagging import WordsInput, clipped_words

if TYPE_CHECKING:
    import onnx

    from mltk.plugins import Dataset

_MEASURED = 2000  # Examples whose tokens are counted.
_COUNTED = 50_000  # Those in which a bag's common tokens are looked for.
_BAG_WIDTH, _BAG_TOKENS = 128, 5000  # With 30,000 published tokens, a file of under 10 MB.
_FIXED = ("unit", "vocabulary", "min_count", "keep_case", "vectors")  # By the tokeniser.


@dataclass(frozen=True)
class PretrainedTextPreprocessor(PretrainedPreprocessor, TextInput):
    encoder: PublishedEncoder

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: TextOptions, task: Task) -> Self:
        column, texts = cls.find_texts(examples, rows, options, task)
        longest = texts[[sizes(texts).argmax()]]
        some = np.concatenate([texts[evenly_spaced(len(texts), _MEASURED)], longest])
        return cls(column, tuple(examples.table.cells), task.target, *_read(some, options, task))

    @property
    def encoding(self) -> Tokenizer:
        return self.encoder.tokenizer

    @property
    def inputs(self) -> list[Port]:
        return self.encoding.inputs

    @property
    def shape(self) -> PretrainedTextShape:
        return PretrainedTextShape(
            self.lengths, self.encoder.changed(by_word=self.encoding.by_word)
        )

    @property
    def batching(self) -> Batching:
        return TokenizerBatching(self.BATCH, self.encoding)

    def to_onnx(self) -> onnx.ModelProto:
        return self.encoding.to_onnx()

    def transform(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.plugins.kinds.text.dataset import TokenizedDataset

        texts = examples.table[self.column].texts()
        self.warn_truncated(self.too_long(texts))
        steps = Ragged(self.encoding.clipped(texts), np.ones(len(texts), np.int64))
        return TokenizedDataset(steps, target).using(self.encoding)

    def from_phrases(self, phrases: Sequence[str], source: Source) -> Examples:
        return Examples(Table(source, {self.column: text_array(phrases)}, np.arange(len(phrases))))

    def pupils(self, examples: Examples, task: Task) -> list[list[Pupil]]:
        from mltk.plugins import load_encoder

        spec = self.encoder
        if spec.tokenizer.by_word:
            return []
        encoder = load_encoder(spec.plugin)
        parts = [
            Pupil(name, replace(self, encoder=spec.changed(**changes)))
            for name, changes in encoder.smaller(spec.view(encoder.config_type)).items()
        ]
        config = {name: spec.config[name] for name in ("vocabulary", "positions")}
        config |= {"width": _BAG_WIDTH, "layers": 1, "tuned": self._common_tokens(examples, task)}
        bag = replace(self, encoder=replace(spec, plugin="bag", config=config))
        return [parts, [Pupil("a bag of token vectors", bag)]]

    def _common_tokens(self, examples: Examples, task: Task) -> list[int]:
        """Return the commonest of the tokens that enough texts share for them to be stored."""
        rows, size = evenly_spaced(len(examples), _COUNTED), self.encoder.config["vocabulary"]
        ids = self.encoding.ids(examples.table[self.column].texts()[rows])
        tokens = Ragged.of_rows([np.array(own, np.int64) for own in ids])
        shared = privacy_of(examples.table, rows, task).shared(tokens.values, size, tokens.owners)
        counts = np.bincount(tokens.values, minlength=size) * shared
        return sorted(np.argsort(-counts)[: min(_BAG_TOKENS, int(shared.sum()))].tolist())

    def stored_values(self) -> list[str]:
        tuned = self.encoder.config.get("tuned")
        return [f"which {len(tuned):,} of the encoder's tokens are common"] if tuned else []

    def verify(self, sample: Feeds) -> None:
        [strings] = sample.values()
        if self.encoding.outside:
            notice(self.encoding.caveat)
        elif len(wrong := self.encoding.differences(strings)):
            text = " ".join(np.atleast_1d(wrong[0])).strip()
            raise MltkError(f"The file's tokeniser and Hugging Face's differ on {quoted(text)}.")
        else:
            count = counted(len(strings), "validation example")
            inform(f"The tokeniser is in the file, and gives Hugging Face's ids on {count}.")


@dataclass(frozen=True)
class PretrainedWordsPreprocessor(WordsInput, PretrainedTextPreprocessor):
    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: TextOptions, task: Task) -> Self:
        context = examples.context
        words = context.words.take(np.unique(context.words.owners[examples.take(rows).items]))
        words = words.pieces(options.max_length or 512)
        some = words.take(np.append(evenly_spaced(len(words), _MEASURED), words.lengths.argmax()))
        padded = Ragged(clipped_words(some.values), some.lengths).padded("")
        fitted = cls(context.column, context.layout, task.target, *_read(padded, options, task))
        return fitted.with_conventions(examples, rows)

    @property
    def batching(self) -> Batching:
        return TokenizerWordsBatching(self.encoding)

    def transform(self, examples: Examples, target: Array, options: TextOptions) -> Dataset:
        from mltk.plugins.kinds.text.dataset import TokenizedDataset

        assert examples.items is not None
        words = examples.context.words
        pieces = Ragged(clipped_words(words.values), words.lengths).pieces(self.lengths.limit)
        return TokenizedDataset.tagged(pieces, examples.items, target).using(self.encoding)


def _read(strings: Array, options: TextOptions, task: Task) -> tuple[Lengths, PublishedEncoder]:
    if idle := [f"--{name.replace('_', '-')}" for name in _FIXED if getattr(options, name)]:
        notice(f"A pretrained model has its own tokens; ignoring {', '.join(idle)}.")
    encoder = PublishedEncoder.read(str(task.pretrained), strings, options.max_length)
    real = strings != ""
    counts = np.zeros(strings.shape, int)
    counts[real] = list(map(len, encoder.tokenizer.ids(strings[real])))
    tokens = 2 + counts.reshape(len(strings), -1).sum(1)
    positions = encoder.tokenizer.positions
    if encoder.tokenizer.whole:
        return Lengths.of(tokens, MAX_TOKENS, positions), encoder
    return Lengths.of(tokens, positions), encoder
