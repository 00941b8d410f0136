"""SentencePiece's normaliser: a table of replacements, applied as Hugging Face applies it.

A grapheme of under six bytes is replaced whole by the entry for its shortest prefix that has one.
In any other grapheme, each character is replaced by itself.

Two of Unicode's rules for graphemes are left out: those that join emoji across U+200D, and Indic
consonants across a virama. They matter only if the character so joined has an entry, as `™` has,
and carries just one accent of two bytes.
"""

import base64
import functools
from collections.abc import Callable

import numpy as np
from tokenizers import normalizers

from mltk.plugins import Value, op, take, where
from mltk.plugins.kinds.text.subwords import stream, trie
from mltk.plugins.kinds.text.subwords.stream import BOUNDARY, NOTHING, require

_SHORT = 5  # Bytes.
_OTHER, _EXTEND, _PREPEND, _CONTROL, _CR, _LF = range(6)


class CharsMap:
    def __init__(self, encoded: str) -> None:
        blob = base64.b64decode(encoded)
        self.normalize_str: Callable[[str], str] = normalizers.Precompiled(blob).normalize_str
        self._entries = _entries(blob)
        self._roles = _roles(blob)

    @property
    def characters(self) -> set[str]:
        """The characters that the normaliser must be able to tell apart."""
        return {*"".join(self._entries), *self._roles}

    def normalize(self, codes: Value) -> Value:
        keys = sorted(self._entries, key=len)
        entries = [(list(map(ord, key)), number) for number, key in enumerate(keys)]
        matches = trie.match(codes, entries)
        single, any_size = matches[0], matches.max(0)  # No key begins with another.

        starts = self._grapheme_starts(codes)
        grapheme = starts.cumsum() - 1
        sizes = (codes.unsqueeze(1) > np.array([-1, 0x7F, 0x7FF, 0xFFFF])).cast("int64").sum(1)
        empty = grapheme.full_like(0)
        short = (
            op("ScatterElements", empty, grapheme, sizes, reduction="add")[grapheme] < _SHORT + 1
        )
        # An entry counts only if it ends in the grapheme in which it starts.
        reach = take(np.array([*(len(key) - 1 for key in keys), 0]), any_size)
        within = grapheme[codes.size().arange() + reach].equals(grapheme)
        whole = starts & short & within & (any_size > NOTHING)
        entry = where(whole, any_size, single)

        rows = [*(list(map(ord, self._entries[key])) for key in keys), []]
        replaced = take(stream.padded(rows), entry).cast("int64")
        unchanged = where(entry > NOTHING, NOTHING, codes).unsqueeze(1)
        absorbed = whole.compress(starts)[grapheme] & ~starts
        return stream.flatten(op("Concat", unchanged, replaced, axis=1).compress(~absorbed))

    def _grapheme_starts(self, codes: Value) -> Value:
        joined = np.zeros((6, 6), bool)  # By the roles of a character and the next.
        joined[:_CONTROL, _EXTEND] = joined[_PREPEND, :_CONTROL] = joined[_CR, _LF] = True
        table = {ord(character): role for character, role in self._roles.items()}
        roles = codes.op("Min", BOUNDARY).lookup(table | {BOUNDARY: _CONTROL}, _OTHER)
        return take(~joined.ravel(), roles.shift(1, _CONTROL) * len(joined) + roles)


@functools.cache
def _entries(blob: bytes) -> dict[str, str]:
    """Return the short entries that no shorter one hides.

    The blob is the size of a double-array trie in darts-clone's format, the trie, and the
    replacements, each ended by a zero byte.
    """
    size = int.from_bytes(blob[:4], "little")
    units = np.frombuffer(blob, "<u4", size // 4, offset=4).astype(np.int64)
    offsets = (units >> 10) << ((units & 0x200) >> 6)
    labels, bytes_ = units & 0x800000FF, np.arange(1, 256)
    entries, pending = {}, [(b"", int(offsets[0]))]
    while pending:
        prefix, base = pending.pop()
        for byte in bytes_[labels[base ^ bytes_] == bytes_].tolist():
            key, child = prefix + bytes([byte]), base ^ byte ^ int(offsets[base ^ byte])
            if units[base ^ byte] & 0x100:
                start = 4 + size + int(units[child] & 0x7FFFFFFF)
                entries[key.decode()] = blob[start : blob.index(0, start)].decode()
            elif len(key) < _SHORT:
                pending.append((key, child))
    return entries


@functools.cache
def _roles(blob: bytes) -> dict[str, int]:
    """Return each character's part in forming graphemes, as the library's Unicode tables have it.

    `ª` or U+0340 with an accent is a short grapheme that has an entry, so it loses the accent. The
    accent stays if the character beside them joins the grapheme.
    """
    normalize = normalizers.Precompiled(blob).normalize_str
    accent, parting = "\u0363", "\0\0"
    require(accent not in normalize(f"ª{accent}\0\u0340{accent}"), "a normaliser that is not NFKC")
    probed = stream.characters((0, 1, 14))[1 : 0x20000 - 0x800 + 0x1000].replace(accent, "")

    def joining(before: str, candidates: str, after: str) -> set[str]:
        text = parting.join(before + character + after for character in candidates)
        results = normalize(text).split(parting)
        return {c for c, result in zip(candidates, results, strict=True) if accent in result}

    invisible = "".join(character for character in probed if not character.isprintable())
    controls = {"\0", *invisible} - joining("", invisible, f"\u0340{accent}")
    roles = dict.fromkeys(sorted(controls), _CONTROL) | {"\r": _CR, "\n": _LF}
    roles |= dict.fromkeys(sorted(joining("", probed, f"ª{accent}")), _PREPEND)
    return roles | dict.fromkeys([*sorted(joining(f"ª{accent}", probed, "")), accent], _EXTEND)
