"""A published tokeniser, as a run and an exported file store it."""

from __future__ import annotations

import base64
import functools
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from mltk.plugins import (
    PREFIX,
    Array,
    Feeds,
    MltkError,
    Port,
    Ragged,
    Session,
    counted,
    length_mask,
    notice,
)
from mltk.plugins.encoders.hub import load_tokenizer
from mltk.plugins.kinds.text.alphabet import composed
from mltk.plugins.kinds.text.limits import MAX_CHARACTERS, MAX_TOKENS, WHOLE, warn_past_limits

if TYPE_CHECKING:
    import onnx
    import tokenizers

    from mltk.plugins import Checkpoint, Value

_TEXT_TENSORS = {"steps": ("batch", "width"), "lengths": ("batch",)}
_WORD_TENSORS = {
    "steps": ("batch", "windows", "width"),
    "sizes": ("batch", "windows"),
    "starts": ("batch", "length"),
    "lengths": ("batch",),
}


@dataclass(frozen=True)
class Tokenizer:
    """Takes `text`, or `words` in tagging, and gives the encoder's tensors."""

    packed: str  # tokenizer.json, compressed.
    first: int  # The ids of the special tokens.
    last: int
    unknown: int
    positions: int  # The most tokens that the encoder reads at once.
    prefix: str = ""
    by_word: bool = False
    outside: str = ""  # If the library must tokenise, and the graph takes ids: the reason.
    nfc: bool = False  # Whether a text's accents and syllables are composed first.
    whole: bool = False  # Whether a text of over `positions` is read in windows, and not cut.

    @staticmethod
    def read(checkpoint: Checkpoint, positions: int, prefix: str, *, by_word: bool) -> Tokenizer:
        """Load a model's tokeniser as `transformers` builds it."""
        import tokenizers

        loaded, name = load_tokenizer(checkpoint), checkpoint.origin.name
        library = getattr(loaded, "backend_tokenizer", None)
        # Given no files, transformers makes a tokeniser that knows only the special tokens.
        if library is None or library.get_vocab_size() <= len(loaded.all_special_ids):
            raise MltkError(f"{name} has no tokeniser that the `tokenizers` library can run.")
        library.no_padding()
        library.no_truncation()
        if by_word and isinstance(library.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel):
            library.pre_tokenizer.add_prefix_space = True  # Or no word would be one after a space.
        lower = (checkpoint.read_json("sentence_bert_config.json") or {}).get("do_lower_case")
        if lower and not getattr(library.normalizer, "lowercase", False):
            steps = [tokenizers.normalizers.Lowercase(), library.normalizer]
            library.normalizer = tokenizers.normalizers.Sequence([step for step in steps if step])
        first, *middle, last = library.encode("a").ids
        if middle != library.encode("a", add_special_tokens=False).ids:
            raise MltkError(
                f"The tokeniser of {name} does not put one token at each end of a text."
            )
        packed = base64.b64encode(zlib.compress(library.to_str().encode())).decode()
        unknown = last if loaded.unk_token_id is None else loaded.unk_token_id
        return Tokenizer(packed, first, last, unknown, positions, prefix, by_word, nfc=True)

    @property
    def room(self) -> int:
        return self.positions - 2

    @property
    def limit(self) -> int:
        """The most tokens that are read of a text, or in tagging of a word."""
        return MAX_TOKENS if self.whole else self.room

    @property
    def reach(self) -> str:
        """How much of a text counts."""
        return WHOLE if self.whole else f"the first {self.room:,} tokens count"

    @property
    def definition(self) -> str:
        return zlib.decompress(base64.b64decode(self.packed)).decode()

    @functools.cached_property
    def library(self) -> tokenizers.Tokenizer:
        import tokenizers

        return tokenizers.Tokenizer.from_str(self.definition)

    @property
    def inputs(self) -> list[Port]:
        if not self.outside:
            words = Port("words", "string", ("batch", "length"))
            return [words if self.by_word else Port("text", "string", ("batch",))]
        ids = [Port(name, "int64", ("batch", "tokens")) for name in ("input_ids", "attention_mask")]
        return ids + [Port("word_starts", "int64", ("batch", "length"))] * self.by_word

    @property
    def caveat(self) -> str:
        """What a user must know of a tokeniser that is `outside`."""
        return (
            f"The tokeniser is not in the graph, since {self.outside}. The file takes ids, and "
            "holds the tokeniser in its metadata; mltk's predict and serve apply it."
        )

    def clipped(self, texts: Array) -> Array:
        """Cut off what the graph would split into characters only to pass over."""
        return np.array([text[:MAX_CHARACTERS] for text in texts], object)

    def too_long(self, texts: Iterable[str]) -> int:
        long = [text for text in texts if len((self.prefix + text).encode()) > self.limit]
        return sum(
            len(self.prefix + text) > MAX_CHARACTERS or len(ids) > self.limit
            for text, ids in zip(long, self.ids(long) if long else (), strict=True)
        )

    def warn_truncated(self, count: int) -> None:
        if self.whole:
            warn_past_limits(count)
        elif count:
            notice(f"Cut {counted(count, 'text')} to the {self.positions:,} tokens that are read.")

    def feeds(self, strings: Array) -> Feeds:
        """Return the graph's inputs for texts `[B]`, or for words `[B, L]` padded with ''."""
        if not self.outside:
            return {self.inputs[0].name: strings}
        pieces = [ids[: self.limit] for ids in self.ids(strings.ravel())]
        extra = {}
        if self.by_word:
            words = zip(strings.ravel(), pieces, strict=True)
            pieces = [(ids or [self.unknown]) if word else [] for word, ids in words]
            sizes = np.reshape(list(map(len, pieces)), strings.shape)
            extra["word_starts"] = (sizes.cumsum(1) - sizes + 1) * (sizes > 0)
            width = strings.shape[1]
            pieces = [list(chain(*pieces[n : n + width])) for n in range(0, len(pieces), width)]
        rows = Ragged.of_rows([np.array([self.first, *ids, self.last]) for ids in pieces])
        mask = length_mask(rows.lengths, rows.lengths.max()).astype(np.int64)
        return {"input_ids": rows.padded(), "attention_mask": mask, **extra}

    def ids(self, texts: Iterable[str]) -> list[list[int]]:
        """Return the library's ids for each text, uncut and with no special tokens."""
        prefixed = [(self.prefix + text)[:MAX_CHARACTERS] for text in texts]
        prefixed = list(map(composed, prefixed)) if self.nfc else prefixed
        encoded = self.library.encode_batch_fast(prefixed, add_special_tokens=False)
        return [encoding.ids for encoding in encoded]

    def tensors(self, strings: Array) -> Feeds:
        """Run the graph."""
        return _session(self).run(self.feeds(strings))

    def to_onnx(self) -> onnx.ModelProto:
        import onnx

        return onnx.load_from_string(_serialized(self))

    def differences(self, strings: Array) -> Array:
        """Return the examples to which the graph and the library give different ids."""
        ours, theirs = self.tensors(strings), replace(self, outside="compared").tensors(strings)
        steps = f"{PREFIX}steps"
        if ours[steps].shape == theirs[steps].shape:
            wrong = (ours[steps] != theirs[steps]).reshape(len(strings), -1).any(1)
            return strings.compress(wrong, axis=0)
        if len(strings) == 1:
            return strings
        return np.concatenate([self.differences(half) for half in np.array_split(strings, 2)])

    def checked(self, strings: Array) -> Tokenizer:
        """Return the tokeniser, or one that is `outside` if no graph is exact on these examples."""
        from mltk.plugins.kinds.text.subwords.stream import UnsupportedTokenizerError

        try:
            wrong = len(self.differences(strings))
        except UnsupportedTokenizerError as error:
            return replace(self, outside=f"it has {error}")
        return replace(self, outside="the graph gave other ids") if wrong else self

    @property
    def _prompt_length(self) -> int:
        return len(self.library.encode(self.prefix.rstrip(), add_special_tokens=False).ids)

    def add_nodes(self, *inputs: Value) -> dict[str, Value]:
        """Add the nodes from values like `inputs` to the encoder's tensors, to their graph."""
        from mltk.plugins.kinds.text.subwords.layout import Layout, Tokens

        layout = Layout(self.first, self.last, self.room)
        if self.outside:
            tokens = Tokens.of_rows(*inputs[:2])
        else:
            texts = inputs[0].reshape(-1)
            tokens = Tokens.of_texts(texts, self.definition, self.prefix, self.limit, self.nfc)
        if not self.by_word:
            lead = self._prompt_length if self.prefix else 0
            return layout.for_texts(tokens, self.limit, min(lead, self.room // 2))
        if self.outside:
            return layout.for_words(tokens, (inputs[2] - 1).op("Max", 0), inputs[2] > 0)
        present = ~inputs[0].equals(np.array("", object))
        return layout.for_words(*tokens.sentences(present, self.unknown), present)


@functools.lru_cache(maxsize=2)  # A tokeniser, and the same one `outside` to compare it with.
def _serialized(tokenizer: Tokenizer) -> bytes:
    from mltk.plugins import GraphBuilder

    graph = GraphBuilder("front")
    tensors = tokenizer.add_nodes(*(graph.input(port) for port in tokenizer.inputs))
    for name, shape in (_WORD_TENSORS if tokenizer.by_word else _TEXT_TENSORS).items():
        graph.output(tensors[name], Port(f"{PREFIX}{name}", "int64", shape))
    content: bytes = graph.model().SerializeToString()
    return content


@functools.lru_cache(maxsize=2)
def _session(tokenizer: Tokenizer) -> Session:
    return Session(_serialized(tokenizer), threads=1)
