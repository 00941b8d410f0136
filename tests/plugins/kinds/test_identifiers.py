"""Planted addresses and numbers stay out of every vocabulary, and their shapes stay visible."""

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from mltk.core.contract.family import load_family
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.kinds.text.characters import CharacterTable
from mltk.plugins.kinds.text.word_splitter import WordSplitter

# Each is in four rows, three times over, so that a count of occurrences would keep it.
PLANTED = "07700900123 555-867-5309 (020) 7946 0958 zq.xwyk@vjkq.example kq4471x \u202a31415926"
PIECES = ("0770", "0123", "867", "5309", "7946", "0958", "xwy", "vjk", "4471", "1415")
HELPLINE = "08001111"  # In five rows.


def frame():
    random = np.random.default_rng(0)
    words = ["please", "call", "me", "back", "about", "the", "late", "order", "thanks"]
    texts = [" ".join(random.choice(words, 7)) for _ in range(80)]
    for row in range(4):
        texts[row] += f" {PLANTED} Ottoline" * 3
    for row in range(4, 9):
        texts[row] += f" {HELPLINE}"
    tags = [" ".join("B-X" if len(word) > 4 else "O" for word in text.split()) for text in texts]
    answers = [text + " ." for text in texts]
    return pd.DataFrame({"text": texts, "label": ["a", "b"] * 40, "tags": tags, "answer": answers})


def spec_of(family, data, **options):
    if "target" in options:
        data = data[["text", options["target"], *filter(None, [options.get("group")])]]
    valid = data[20:].assign(text=data["text"][20:] + " me")
    if options.get("task") == "tag":
        valid["tags"] += " O"
    if "group" in options:
        valid["person"] += "x"
    values = {"data": data, "valid": valid, **options}
    return prepare(resolve_config(load_family(family), values, None)).spec


def stored(spec):
    """Returns every token and n-gram that a model holds, spelt out."""
    preprocessor, found = spec.preprocessor, []
    ngrams = [p for each in getattr(preprocessor, "further", ()) for p in each.featurizer.ngrams]
    for encoder in ngrams:
        weights, vocabulary = safetensors.numpy.load(encoder.weights), encoder.vocabulary
        for unit, ids in (("words", vocabulary), ("characters", CharacterTable(vocabulary))):
            names = {id_: name for name, id_ in ids.ids.items()}
            found += ["".join(names[i] for i in row if i) for row in weights[f"{unit}/ngrams"]]
    for part in (preprocessor, spec.head, *ngrams):
        found += part.vocabulary.tokens if hasattr(part, "vocabulary") else ()
    return "\n".join(found).lower()


CASES = {
    "words": ("rnn", {"target": "label", "unit": "words"}),
    "symbols": ("rnn", {"target": "label", "unit": "symbols", "keep_case": True}),
    "subwords": ("rnn", {"target": "label", "unit": "subwords"}),
    "generate": ("transformer", {"target": "answer", "task": "generate", "vocabulary": 500}),
    "language": ("transformer", {"task": "language", "text": "text", "vocabulary": 500}),
    "word2vec": ("word2vec", {"text": "text"}),
    "ngrams": ("linear", {"target": "label", "text": ["text"]}),
}


@pytest.mark.parametrize("case", CASES)
def test_no_piece_of_a_rare_identifier_is_stored(case):
    family, options = CASES[case]
    held = stored(spec_of(family, frame(), **options))
    assert [piece for piece in PIECES if piece in held] == []
    assert HELPLINE in held and "ottoline" in held
    held = stored(spec_of(family, frame(), keep_rare=True, **options))
    assert [piece for piece in PIECES if piece not in held] == []


def test_a_tagger_stores_none():
    preprocessor = spec_of("rnn", frame(), target="tags", task="tag").preprocessor
    held = repr((preprocessor.vocabulary.tokens, preprocessor.splitter))
    assert HELPLINE in held
    assert [piece for piece in PIECES if piece in held] == []
    assert WordSplitter.fit(["U.S.", "(555)", "jo@a.org.", *".()"] * 3 + ["."] * 9).whole == (
        "U.S.",
    )


def test_the_rows_of_one_person_count_once():
    data = frame().assign(person=["one"] * 10 + [f"p{n}" for n in range(70)])
    assert HELPLINE not in stored(spec_of("rnn", data, target="label", group="person"))


@pytest.mark.parametrize(
    ("unit", "text", "expected"),
    [
        ("words", f"call 01632960001 {HELPLINE}", ["call", "<long-number>", HELPLINE]),
        ("words", "AB12 me 1999 zebra", ["<letters-and-digits>", "me", "<4-digits>", "?"]),
        ("words", "12-3", ["<short-number>", "-", "<short-number>"]),
        ("symbols", "al@new.example 212-555-0100", ["<address>", "<long-number>"]),
    ],
)
def test_the_graph_gives_an_unknown_identifier_its_shape(unit, text, expected):
    preprocessor = spec_of("rnn", frame(), target="label", unit=unit).preprocessor
    names = ["", "?", *preprocessor.vocabulary.tokens]
    ids = preprocessor.encoding.ids(np.array([text], object)).values
    assert [names[id_] for id_ in ids] == expected
    assert preprocessor.stored_values()[0].endswith(f"{unit}, among which may be names")
