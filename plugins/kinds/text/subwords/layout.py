"""From strings to an encoder's inputs: ids between two special tokens, in padded rows."""

import json
from dataclasses import dataclass

import numpy as np

from mltk.plugins import MASK, Value, op, where
from mltk.plugins.kinds.text.subwords import bpe, unigram, wordpiece
from mltk.plugins.kinds.text.subwords.stream import NOTHING, require

_MODELS = {"WordPiece": wordpiece.tokenize, "BPE": bpe.tokenize, "Unigram": unigram.tokenize}


@dataclass(frozen=True)
class Tokens:
    """The ids of several texts in one vector. Some id that is not theirs stands before each's."""

    ids: Value
    offsets: Value  # Where each text's ids begin,
    counts: Value  # and how many they are.

    @staticmethod
    def of_texts(
        texts: Value, definition: str, prefix: str, limit: int, nfc: bool = False
    ) -> "Tokens":
        """Tokenise `[B]` strings as a tokenizer.json says, and keep `limit` ids of each.

        With `nfc`, their accents and syllables are composed first.
        """
        config = json.loads(definition)
        require(config["model"]["type"] in _MODELS, f"a {config['model']['type']} model")
        texts = op("StringConcat", np.array(prefix, object), texts) if prefix else texts
        ids = _MODELS[config["model"]["type"]](texts, config, limit, nfc)
        offsets = ids.equals(NOTHING).nonzero() + 1
        ends = op("Concat", offsets.slice(1) - 1, ids.op("Shape"), axis=0)
        return Tokens(ids, offsets, (ends - offsets).op("Min", limit))

    @staticmethod
    def of_rows(input_ids: Value, attention_mask: Value) -> "Tokens":
        """Take what Hugging Face's tokeniser returns, with its two special tokens."""
        offsets = input_ids.size(0).arange() * input_ids.size(1) + 1
        return Tokens(input_ids.reshape(-1), offsets, attention_mask.sum(1) - 2)

    def sentences(self, present: Value, unknown: int) -> tuple["Tokens", Value]:
        """Join words `[B, L]` into sentences, and say which token of its sentence begins each.

        A word with no token, such as a lone control character, gets the `unknown` one.
        """
        empty = present.reshape(-1) & (self.counts < 1)
        boundaries = self.ids.equals(NOTHING)
        word = boundaries.cumsum() - 1
        within = self.ids.size().arange() < (self.offsets + self.counts)[word]
        keep = within & (~boundaries | empty[word])
        ids = where(boundaries, unknown, self.ids).compress(keep).pad(1, 0, 0)
        sizes = (self.counts + empty.cast("int64")).op("Reshape", present.op("Shape"))
        counts = sizes.sum(1)
        offsets = counts.op("CumSum", 0, exclusive=1) + 1
        return Tokens(ids, offsets, counts), sizes.op("CumSum", 1, exclusive=1)


@dataclass(frozen=True)
class Layout:
    """How an encoder takes ids: after `first` and before `last`, and `room` of them at most."""

    first: int
    last: int
    room: int

    def for_texts(self, tokens: Tokens, limit: int, lead: int) -> dict[str, Value]:
        """Return rows `[B, T]` with `limit` ids of each text, and the length of each row.

        A row holds windows end to end, each between the special tokens. All but the last are full,
        and each begins with the text's first `lead` ids, which are its prompt.
        """
        size, stride = self.room + 2, self.room - lead
        counts = tokens.counts.op("Min", limit)
        later = ((counts - (lead + 1)) / stride).op("Max", 0)  # Windows after the first.
        lengths = counts + later * (lead + 2) + 2
        places, ends = lengths.max().arange(), lengths.unsqueeze(1) - 1
        within = places % size
        own = where(within > lead, places / size * stride, 0) + (within - 1)
        steps = tokens.ids[(tokens.offsets.unsqueeze(1) + own).op("Min", tokens.ids.size() - 1)]
        steps = where(places.equals(ends) | within.equals(size - 1), self.last, steps)
        steps = where(places > ends, 0, where(within > 0, steps, self.first))
        return {"steps": steps, "lengths": lengths}

    def _rows(self, tokens: Tokens) -> tuple[Value, Value]:
        """Return the ids `[..., T]`, padded with zeros, and the length of each row."""
        counts = tokens.counts.op("Min", self.room)
        lengths = counts + 2
        places, ends = lengths.max().arange(), counts.unsqueeze(-1) + 1
        sources = (tokens.offsets.unsqueeze(-1) + (places - 1)).op("Min", tokens.ids.size() - 1)
        steps = where(places < ends, tokens.ids[sources], where(places.equals(ends), self.last, 0))
        return where(places > 0, steps, self.first), lengths

    def for_words(self, sentences: Tokens, begins: Value, present: Value) -> dict[str, Value]:
        """Return rows `[B, K, T]` that cover each sentence, their sizes, and each word's start.

        A sentence that fits has one window. A longer one has windows that overlap by half, and a
        word is read in the one whose middle it is in. Its start counts through all K rows.
        """
        margin = self.room // 4
        stride = self.room - 2 * margin
        counts = sentences.counts.unsqueeze(1)
        final = ((counts - (2 * margin + 1)) / stride).op("Max", 0)  # The last window's number.
        numbers = (final.max() + 1).arange()
        skipped = numbers * stride
        sizes = where(numbers > final, 0, counts - skipped)
        steps, lengths = self._rows(
            Tokens(sentences.ids, sentences.offsets.unsqueeze(1) + skipped, sizes)
        )
        window = ((begins - margin) / stride).op("Max", 0).op("Min", final)
        starts = window * (steps.size(2) - stride) + begins + 1
        present.graph.name(present, MASK)
        words = where(present, present.size(1).arange() + 1, 1).max(1)
        return {"steps": steps, "sizes": lengths, "starts": starts, "lengths": words}
