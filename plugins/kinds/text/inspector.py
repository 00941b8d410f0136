"""What is shown of text."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from mltk.plugins import Examples, Feeds, Inspector, inform, notice, text_columns
from mltk.plugins.kinds.text.alphabet import words_in
from mltk.plugins.kinds.text.conll import WORD
from mltk.plugins.kinds.text.preprocessor import TextBase

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch, Dataset


_COMMONEST = 100  # Tokens whose shares tell two data sets apart.


class TextInspector(Inspector):
    preprocessor: TextBase
    held_out = True  # Training's own words are all known.

    def log_summary(self, train: Dataset) -> None:
        vocabulary = self.preprocessor.vocabulary
        inform(
            f"Tokens: {vocabulary.unit}{', ignoring case' if vocabulary.fold else ''}; "
            f"{len(vocabulary.tokens):,} are known, "
            f"and an example has {self.preprocessor.lengths.usual:,} on average."
        )

    def describe_inputs(self) -> dict[str, str]:
        return {"text": f"any text; {self.preprocessor.encoding.reach}"}

    def preview(self, examples: Examples) -> Feeds:
        return text_columns(examples, self.preprocessor.column, WORD)

    def monitored(self, feeds: Feeds) -> Feeds:
        if (texts := feeds.get("text")) is None:
            return {}
        columns = {"length": np.array(list(map(len, texts)), float)}
        if known := self._known_words:
            split = (words_in(text.casefold()) for text in texts)
            shares = [sum(w not in known for w in words) / max(len(words), 1) for words in split]
            columns["unknown words"] = np.array(shares)
        return columns

    def warn_unknown(self, examples: Examples) -> None:
        if (shares := self.reference(examples).get("unknown words")) is not None:
            notice(f"On average, {shares.mean():.0%} of a text's words are not in the vocabulary.")

    @functools.cached_property
    def _known_words(self) -> frozenset[str]:
        vocabulary = self.preprocessor.vocabulary
        tokens = () if vocabulary.unit == "characters" else vocabulary.tokens
        return frozenset(token.strip().casefold() for token in tokens)

    def reference(self, examples: Examples) -> Feeds:
        if examples.groups is not None or self.preprocessor.column not in examples.table.cells:
            return {}
        texts = examples.table[self.preprocessor.column].texts()
        return self.monitored({"text": self.preprocessor.encoding.clipped(texts)})

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        import torch

        steps, lengths = batch.inputs[0], batch.inputs[1][:, None]
        words = ["unknown words", *self.preprocessor.shape.tokens[:_COMMONEST]]
        ids = steps if steps.ndim == 2 else steps[..., 0]
        counts = (ids[..., None] == 1 + torch.arange(len(words), device=ids.device)).sum(1)
        return ["length", *words], torch.cat([lengths, counts / lengths], 1)


class WordsInspector(TextInspector):
    def describe_inputs(self) -> dict[str, str]:
        return {"words": "a sentence in each row, padded with ''"}

    def preview(self, examples: Examples) -> Feeds:
        assert examples.items is not None
        words, owners, contexts = examples.context.words.values, examples.context.words.owners, []
        for place in examples.items:
            near = np.arange(max(0, place - 5), min(len(words), place + 6))
            contexts.append(" ".join(words[near[owners[near] == owners[place]]]))
        return super().preview(examples) | {"in": np.array(contexts, object)}


class CorpusInspector(TextInspector):
    def log_summary(self, train: Dataset) -> None:
        vocabulary = self.preprocessor.vocabulary
        inform(f"Vocabulary: {len(vocabulary.tokens):,} {vocabulary.unit}.")


class PretrainedTextInspector(TextInspector):
    _known_words = frozenset[str]()  # A published vocabulary can spell any word.
    preprocessor: Any

    def log_summary(self, train: Dataset) -> None:
        tokenizer = self.preprocessor.encoding
        prefix = f", the prefix {tokenizer.prefix!r} included" if tokenizer.prefix else ""
        inform(f"Tokens: an example has {self.preprocessor.lengths.usual:,} on average{prefix}.")
        if tokenizer.outside:
            notice(tokenizer.caveat)

    def describe_inputs(self) -> dict[str, str]:
        tokenizer = self.preprocessor.encoding
        prefix = f", after the prefix {tokenizer.prefix!r}" if tokenizer.prefix else ""
        return {
            "text": f"any text; {tokenizer.reach}",
            "words": "a sentence in each row, padded with ''",
            "input_ids": f"not text: ids from the tokeniser in the file's metadata{prefix}",
            "attention_mask": "1 for each id, then 0 for padding",
            "word_starts": "the place of each word's first id, then 0 for padding",
        }

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        """Return the length, and the share of tokens in each range of ids, which go by rarity."""
        import torch

        ids = batch.inputs[0].flatten(1)
        lengths = batch.inputs[1].view(len(batch.target), -1).sum(1)
        ranges = torch.where(ids > 0, (ids.clamp(min=1).log2() * 2).long(), -1)
        counts = (ranges[..., None] == torch.arange(40, device=ids.device)).sum(1)
        shares = counts / lengths[:, None]
        return ["length", *["vocabulary"] * 40], torch.cat([lengths[:, None], shares], 1)


class PretrainedWordsInspector(PretrainedTextInspector, WordsInspector):
    pass
