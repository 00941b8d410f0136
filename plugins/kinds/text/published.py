"""A published text encoder with its tokeniser, and the choice of one for a user's texts."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mltk.plugins import (
    DEFAULT_ENCODER,
    Array,
    MltkError,
    Origin,
    evenly_spaced,
    fetch_checkpoint,
    notice,
)
from mltk.plugins.encoders.text_config import EncoderConfig, read_config, read_prefix
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer

if TYPE_CHECKING:
    from mltk.plugins import Value

_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
_ENGLISH_WORDS = "distilbert/distilroberta-base"  # Tagging needs the capitals that MiniLM drops.
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_COMPARED = 20_000  # Characters, padding included, on which the graph is held to the library.


@dataclass(frozen=True)
class PublishedEncoder:
    """All of a text encoder but its weights."""

    origin: Origin
    config: EncoderConfig
    tokenizer: Tokenizer

    @staticmethod
    def read(source: str, strings: Array, max_length: int | None = None) -> PublishedEncoder:
        """Fetch a model for texts `[B]`, or for sentences of words `[B, L]` padded with ''.

        `source` is a folder, a name on Hugging Face, or "auto" for one that suits the strings.
        Texts are cut at `max_length`, and without it are read whole.
        """
        by_word, chosen = strings.ndim == 2, source == DEFAULT_ENCODER
        english = chosen and is_english(strings.ravel())
        if chosen:
            source = (_ENGLISH_WORDS if by_word else _ENGLISH) if english else _MULTILINGUAL
        checkpoint = fetch_checkpoint(source)
        config = read_config(checkpoint, max_length)
        prefix = "" if by_word else read_prefix(checkpoint)
        tokenizer = Tokenizer.read(checkpoint, config.positions, prefix, by_word=by_word)
        tokenizer = replace(tokenizer, whole=not (by_word or max_length))
        if max(tokenizer.library.get_vocab().values()) >= config.vocabulary:
            raise MltkError(f"The tokeniser of {source} has ids that its encoder lacks.")
        if chosen:
            language = "English" if english else "text that may not be English"
            notice(f"Chose {checkpoint.origin}, for {language}; --pretrained NAME takes another.")
        longest = max(map(len, strings.ravel())) * strings[:1].size
        some = strings[evenly_spaced(len(strings), max(16, _COMPARED // max(1, longest)))]
        return PublishedEncoder(checkpoint.origin, config, tokenizer.checked(some))

    def weights(self, source: str) -> dict[str, Array]:
        """Return the published weights. `source` is what `read` was given."""
        from mltk.plugins.encoders.published.text_weights import read_weights

        return read_weights(self.origin.fetch(source), self.config)

    def add_vectors(self, texts: Value, weights: dict[str, Array]) -> Value:
        """Add the nodes from `[B]` strings to their vectors, float32 `[B, config.vector_size]`."""
        from mltk.plugins.encoders.published.text_graph import EncoderGraph
        from mltk.plugins.kinds.text.windows import pooled_vectors

        if reason := self.tokenizer.outside:
            raise MltkError(f"The tokeniser of {self.origin.name} cannot be in a graph: {reason}.")
        tensors = self.tokenizer.add_nodes(texts)
        return pooled_vectors(EncoderGraph(self.config, weights), **tensors)


def is_english(texts: Array) -> bool:
    """Say whether English function words are as common as they are in English prose or chat."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    joined = " ".join(text[:1000] for text in texts[texts != ""][:: 1 + len(texts) // 20_000])
    words = re.findall(r"[^\W\d_]+", joined.lower())
    foreign = sum(not letter.isascii() for word in words for letter in word)
    common = sum(word in ENGLISH_STOP_WORDS for word in words)
    return common > 0.25 * len(words) and foreign < 0.05 * sum(map(len, words))
