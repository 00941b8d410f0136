"""Batches of texts of like length."""

from dataclasses import dataclass

from mltk.plugins import Array, Batching, Feeds, Ragged, Runner
from mltk.plugins.kinds.sequences.batching import by_position, in_batches
from mltk.plugins.kinds.text.encoding import sizes
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer

_WORDS = 4096  # Of one sentence that a published encoder is given at once, in windows.


@dataclass
class TextBatching(Batching):
    characters: int  # In a batch, padding included.

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        texts = feeds["text"]
        return in_batches(sizes(texts), lambda rows: run({"text": texts[rows]}), self.characters)


class WordsBatching(Batching):
    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        words = Ragged(feeds["words"], feeds["lengths"])
        return by_position(words, lambda batch: run({"words": batch.padded("")}))

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        words = feeds["words"][positions]
        return {"words": words[:, : (words != "").sum(1).max()]}

    def unpad(self, feeds: Feeds, outputs: Feeds) -> Feeds:
        return {name: values[feeds["words"] != ""] for name, values in outputs.items()}


@dataclass
class TokenizerBatching(TextBatching):
    """For a published tokeniser, which may have to be applied before the file is run."""

    tokenizer: Tokenizer

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        return super().run(feeds, lambda batch: run(self.tokenizer.feeds(batch["text"])))

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        return self.tokenizer.feeds(feeds["text"][positions])


@dataclass
class TokenizerWordsBatching(WordsBatching):
    tokenizer: Tokenizer

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        words = Ragged(feeds["words"], feeds["lengths"]).pieces(_WORDS)
        return by_position(words, lambda batch: run(self.tokenizer.feeds(batch.padded(""))))

    def take(self, feeds: Feeds, positions: Array) -> Feeds:
        return self.tokenizer.feeds(super().take(feeds, positions)["words"])

    def unpad(self, feeds: Feeds, outputs: Feeds) -> Feeds:
        present = feeds["word_starts"] > 0 if self.tokenizer.outside else feeds["words"] != ""
        return {name: values[present] for name, values in outputs.items()}
