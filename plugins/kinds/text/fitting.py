"""Chooses the unit and learns the vocabulary, with the user's word vectors if there are any."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from mltk.plugins import MIN_ROWS, MltkError, Task, counted, inform
from mltk.plugins.kinds.text import TextOptions, Unit
from mltk.plugins.kinds.text.alphabet import composed, fit_alphabet, plain, words_in
from mltk.plugins.kinds.text.identifiers import rare_identifiers
from mltk.plugins.kinds.text.vectors import read_vectors
from mltk.plugins.kinds.text.vocabulary import (
    LONGEST,
    MOST_WORDS,
    Vocabulary,
    count_words,
    fit_vocabulary,
)


def choose_unit(chunks: Mapping[str, int], texts: int) -> Unit:
    """Choose words, unless too many of those in new text would be unknown."""
    words = count_words(chunks)
    total = sum(words.values())
    # The share of words seen just once estimates the share of new ones (Good, 1953).
    novel = sum(count == 1 for count in words.values()) / max(1, total)
    if sum(chunks.values()) < 2.5 * texts and total < 4 * texts and novel > 0.1:
        return "characters"  # Names, codes, single words.
    return "subwords" if novel > 0.15 or len(words) > MOST_WORDS else "words"


def withhold(chunks: Mapping[str, int], shared: Collection[str], unit: Unit) -> set[str]:
    """Return the identifiers that a vocabulary must not hold, and say how many they are."""
    if unit == "characters":  # One character tells nothing of anybody.
        return set()
    if withheld := rare_identifiers(chunks, shared, split=unit != "symbols"):
        inform(
            f"Known only by shape: {counted(len(withheld), 'word')} of addresses, accounts or "
            f"numbers that under {MIN_ROWS} rows share. --keep-rare stores them."
        )
    return withheld


def fit_tokens(
    chunks: Mapping[str, int],
    unit: Unit,
    options: TextOptions,
    task: Task,
    shared: Collection[str],
) -> tuple[Vocabulary, int, int]:
    """Return the vocabulary, its count of tokens from the chunks, and the size of given vectors.

    Of identifiers, it has those that are `shared`.
    """
    if options.target_unit and task.level != "sequence":
        raise MltkError("--target-unit is for --task generate. Leave it out.")
    fold = not options.keep_case
    withheld = () if task.keep_rare else withhold(chunks, shared, unit)
    least = options.min_count or 1
    vocabulary = fit_vocabulary(chunks, unit, fold, options.vocabulary, least, withheld)
    seen = len(vocabulary.tokens)
    if not chunks or not seen:
        raise MltkError("The text has no token that is common enough to learn. Is it empty?")
    if options.vectors is None:
        return vocabulary, seen, 0
    if not vocabulary.whole:
        raise MltkError(f"--vectors holds words, so it cannot go with --unit {unit}.")
    words, vectors = read_vectors(options.vectors, task.load_run)
    spelt = dict.fromkeys(plain(word, fold)[:LONGEST] for word in words)
    covered = len(spelt.keys() & vocabulary.ids.keys())
    if not covered:
        raise MltkError(f"{options.vectors} has none of the words in the training text.")
    single = (w for w in spelt if [w] == (words_in(w) if unit == "words" else w.split()))
    added = [word for word in single if word not in vocabulary.ids]
    added = added[: max(0, (options.vocabulary or MOST_WORDS) - seen)]
    inform(
        f"{options.vectors} has {covered:,} of the {counted(seen, 'training word')}, "
        f"and adds {len(added):,}."
    )
    alphabet = fit_alphabet([vocabulary.alphabet, *added], fold)
    tokens = (*vocabulary.tokens, *map(composed, added))
    return replace(vocabulary, alphabet=alphabet, tokens=tokens), seen, vectors.shape[1]
