"""A published text encoder with its tokeniser, and the choice of one for a user's texts."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mltk.plugins import Array, EncoderSpec, MltkError, evenly_spaced
from mltk.plugins.encoders.hub import DEFAULT_ENCODER, fetch_again, fetch_encoder
from mltk.plugins.encoders.text_config import read_pooling, read_prefix
from mltk.plugins.kinds.text.subwords.tokenizer import Tokenizer

if TYPE_CHECKING:
    from mltk.plugins import Encoder, Value

_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
_ENGLISH_WORDS = "distilbert/distilroberta-base"  # Tagging needs the capitals that MiniLM drops.
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_NOT_ENGLISH = re.compile(  # Function words of other languages that are written in Latin letters.
    "de|la|le|les|et|des|du|un|une|el|los|las|y|con|para|por|que|il|di|che|der|die|das|und|mit|für"
    "|von|ist|ein|het|een|van|voor|och|att|det|og|em|não|uma|yang|dan|ve|bir|na|się|je|ja|kwa|ang"
)
_WINDOW = 512  # Tokens, unless the model says. Attention takes their square in memory.
_COMPARED = 20_000  # Characters, padding included, on which the graph is held to the library.


@dataclass(frozen=True, kw_only=True)
class PublishedEncoder(EncoderSpec):
    """All of a text encoder but its weights."""

    tokenizer: Tokenizer
    plugin: str = "bert"  # Format 2 had no other.

    @staticmethod
    def read(
        source: str, strings: Array, max_length: int | None = None, role: str = "classification"
    ) -> PublishedEncoder:
        """Fetch a model for texts `[B]`, or for sentences of words `[B, L]` padded with ''.

        `source` is a folder, a name on Hugging Face, or "auto" for one that suits the strings.
        Texts are cut at `max_length`, and without it are read whole.
        """
        by_word = strings.ndim == 2
        default, language = _MULTILINGUAL, "text that may not be English"
        if source == DEFAULT_ENCODER and is_english(strings.ravel()):
            default, language = _ENGLISH_WORDS if by_word else _ENGLISH, "English"
        checkpoint, spec = fetch_encoder(source, "text", default, language)
        name, most = checkpoint.origin.name, spec.config["positions"]
        if max_length and not 4 <= max_length <= most:
            raise MltkError(f"{name} takes a --max-length from 4 to {most}, not {max_length}.")
        trained = (checkpoint.read_json("sentence_bert_config.json") or {}).get("max_seq_length")
        positions = max_length or min(most, trained or _WINDOW)
        with checkpoint.loading():
            spec = spec.changed(positions=positions, **read_pooling(checkpoint))
        prefix = "" if by_word else read_prefix(checkpoint, role)
        tokenizer = Tokenizer.read(checkpoint, positions, prefix, by_word=by_word)
        tokenizer = replace(tokenizer, whole=not (by_word or max_length))
        if max(tokenizer.library.get_vocab().values()) >= spec.config["vocabulary"]:
            raise MltkError(f"The tokeniser of {name} has ids that its encoder lacks.")
        longest = max(map(len, strings.ravel())) * strings[:1].size
        some = strings[evenly_spaced(len(strings), max(16, _COMPARED // max(1, longest)))]
        return PublishedEncoder(**vars(spec), tokenizer=tokenizer.checked(some))

    def weights(self, source: str) -> dict[str, Array]:
        """Return the published weights. `source` is what `read` was given."""
        (network := self._new_network()).load(fetch_again(self.origin, source))
        return {name: value.numpy() for name, value in network.state_dict().items()}

    def add_vectors(self, texts: Value, weights: dict[str, Array]) -> Value:
        """Add the nodes from `[B]` strings to their vectors, float32 `[B, width]`."""
        import torch

        if reason := self.tokenizer.outside:
            raise MltkError(f"The tokeniser of {self.origin.name} cannot be in a graph: {reason}.")
        network = self._network  # A table's is frozen, so whatever it has converted still holds.
        tensors = {name: torch.from_numpy(value) for name, value in weights.items()}
        network.load_state_dict(tensors, strict=False)  # A caller keeps its own among them.
        vectors = network.add_nodes(*self.tokenizer.add_nodes(texts).values())
        assert vectors
        return vectors

    @functools.cached_property
    def _network(self) -> Encoder:
        return self._new_network()

    def _new_network(self) -> Encoder:
        import torch

        from mltk.plugins import build_encoder

        with torch.random.fork_rng(devices=[]):
            return build_encoder(self)


def is_english(texts: Array) -> bool:
    """Say whether English function words are as common as they are in English prose or chat."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    joined = " ".join(text[:1000] for text in texts[texts != ""][:: 1 + len(texts) // 20_000])
    words = re.findall(r"[^\W\d_]+", joined.lower())
    foreign = sum(not letter.isascii() for word in words for letter in word)
    common = sum(word in ENGLISH_STOP_WORDS for word in words)
    # Titles and listings have few function words, of any language.
    others = sum(bool(_NOT_ENGLISH.fullmatch(word)) for word in words)
    terse = common > 0.05 * len(words) and others < 0.05 * common
    return (common > 0.25 * len(words) or terse) and foreign < 0.05 * sum(map(len, words))
