"""The tokeniser's graph, against plain Python that is written here."""

import functools
import unicodedata

import numpy as np
import pytest
import regex
from hypothesis import example, given, settings, strategies as st

from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.ports import Port
from mltk.core.onnx.sessions import Session
from mltk.plugins.heads.generate import Generate
from mltk.plugins.kinds.sequences.shape import Lengths
from mltk.plugins.kinds.text import onnx_graph
from mltk.plugins.kinds.text.encoding import TokenEncoder
from mltk.plugins.kinds.text.fitting import choose_unit
from mltk.plugins.kinds.text.subwords import stream, unicode_forms
from mltk.plugins.kinds.text.vocabulary import count_chunks, fit_vocabulary

CORPUS = [
    "The café wasn't open, so we ate 12 crêpes!",
    "Größe und STRASSE: zwei Wörter.",
    "Tiếng Việt rất đẹp",
    "Привет, мир! Ещё раз привет.",
    "我爱北京。 ありがとう がんばって",
    "안녕하세요 세계",
    "हिन्दी भाषा مرحبا بالعالم สวัสดี",
    "great 😍👍🏽 👨‍👩‍👧 ❤️",
] * 2
LETTERS = sorted({c for c in "".join(CORPUS) if not unicodedata.combining(c)})
known = st.text(st.sampled_from(LETTERS), max_size=40)
anything = st.text(
    st.sampled_from(LETTERS) | st.characters(exclude_categories=["Cs", "Cn", "Mn", "Mc"]),
    max_size=30,
)


@functools.cache
def encoding(unit, fold=True, limit=200):
    return TokenEncoder(fit_vocabulary(count_chunks(CORPUS, fold), unit, fold, 300), limit)


def tokens(text, unit="words", **options):
    used = encoding(unit, **options)
    names = ["", "?", *used.vocabulary.tokens]
    return [names[i] for i in used.ids(np.array([text], object)).values if i]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("THE Café wasn’t OPEN!", ["the", "café", "wasn", "'", "t", "open", "!"]),
        ("cafe\u0301\t\n we\u00a0ate", ["café", "we", "ate"]),
        ("Straße größe", ["strasse", "grösse"]),
        ("ПРИВЕТ,МИР", ["привет", ",", "мир"]),
        ("北京が", ["北", "京", "が"]),
        ("세계 हिन्दी", ["세계", "हिन्दी"]),
        ("great😍🦖❤", ["great", "😍", "?", "❤"]),
        ("unheard of ｗｅ １２", ["?", "?", "we", "12"]),
        ("gre\u00adat ope\u030an", ["great", "open"]),
        ("", []),
        (" \t ", []),
    ],
)
def test_words(text, expected):
    assert tokens(text) == expected


@given(st.text("abeot W12,.'!\t", max_size=60))
def test_words_match_a_regular_expression(text):
    vocabulary = encoding("words").vocabulary.tokens
    expected = regex.findall(r"[a-z0-9]+|\S", text.lower())
    assert tokens(text) == [word if word in vocabulary else "?" for word in expected]


@given(st.lists(st.sampled_from(regex.findall(r"[a-zA-Z]{1,4}| ", CORPUS[0])), max_size=20))
def test_subwords_are_the_longest_matches(parts):
    pieces = sorted(encoding("subwords", False).vocabulary.tokens, key=len, reverse=True)
    text = "".join(parts)
    spaced = "".join(" " + word for word in text.split())
    expected = regex.findall("|".join(map(regex.escape, pieces)), spaced)
    assert tokens(text, "subwords", fold=False) == expected


@pytest.mark.parametrize("unit", ["words", "subwords", "characters"])
@given(st.lists(anything, max_size=5))
def test_a_large_batch_gives_each_text_the_ids_that_it_has_alone(unit, texts):
    texts = np.array([*texts, *CORPUS, "", *texts, *CORPUS], object)
    alone = [encoding(unit).ids(texts[[n]]).values for n in range(len(texts))]
    assert encoding(unit).ids(texts).values.tolist() == np.concatenate(alone).tolist()


@pytest.mark.parametrize("unit", ["subwords", "characters"])
@given(known)
def test_round_trip(unit, text):
    back = "".join(tokens(text, unit, fold=False)).lstrip(" ")
    assert unicodedata.normalize("NFD", back) == unicodedata.normalize(
        "NFD", " ".join(text.split())
    )


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("unit", ["words", "symbols", "subwords", "characters"])
@given(anything)
def test_composed_and_decomposed_are_alike(unit, fold, text):
    one, other = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert tokens(one, unit, fold=fold) == tokens(other, unit, fold=fold)


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("unit", ["words", "symbols", "subwords", "characters"])
def test_marks_in_any_order_are_alike(unit, fold):
    for typed in ("Vi\u00ea\u0323t", "Vi\u1eb9\u0302t", "Vie\u0302\u0323t", "Vie\u0323\u0302t"):
        assert "".join(tokens(typed, unit, fold=fold)).strip().title() == "Việt"


@given(
    st.text(
        "aeu <=かハ가각ᄀ\u1161\u11a8\u3099\u309aệǖ\u0301\u0302\u0304\u0308\u031b\u0323"
        "\u0338\u0344\u0345\u0915\u093c\u0958\u0cc6\u0cc2\u0cd5\u0f71\u0f73\u212b豈"
    )
)
@example("".join(f"{c} {unicodedata.normalize('NFD', c)}" for c in stream.characters(range(3))))
@settings(deadline=None)
def test_the_graph_composes_as_python_does(text):
    codes = np.array([stream.BOUNDARY, *map(ord, text)])
    found = composer().run({"codes": codes})["composed"]
    assert "".join(map(chr, found[1:])) == unicodedata.normalize("NFC", text)


@functools.cache
def composer():
    graph = GraphBuilder("test")
    codes = graph.input(Port("codes", "int64", ("size",)))
    graph.output(unicode_forms.compose(codes), Port("composed", "int64", ("fewer",)))
    return Session(graph.model().SerializeToString(), threads=1)


@pytest.mark.parametrize("unit", ["words", "subwords", "characters"])
@given(st.lists(anything, min_size=1, max_size=5))
def test_a_text_is_the_same_alone_as_in_a_batch(unit, texts):
    alone = [encoding(unit).ids(np.array([text], object)).values for text in texts]
    together = encoding(unit).ids(np.array(texts, object))
    assert together.lengths.tolist() == list(map(len, alone))
    assert together.values.tolist() == np.concatenate(alone).tolist()


@pytest.mark.parametrize("unit", ["words", "subwords", "characters"])
def test_long_text_is_cut_and_counted(unit):
    text = " ".join(CORPUS)
    assert tokens(text, unit, limit=7) == tokens(text, unit)[:7]
    count = len(tokens(CORPUS[0], unit))
    texts = np.array([CORPUS[0], "we", text], object)
    assert [encoding(unit, True, n).too_long(texts) for n in (count - 1, count)] == [2, 1]


@pytest.mark.parametrize("unit", ["words", "subwords", "characters"])
def test_with_no_cut_a_text_is_read_to_its_end(unit):
    text = " ".join(CORPUS)
    whole = encoding(unit, True, None)
    expected = [whole.vocabulary.ids[token] for token in whole.vocabulary.split(f"{text} " * 40)]
    assert len(expected) > 2000
    ids = whole.ids(np.array(["we", f"{text} " * 40], object))
    assert ids.values[ids.lengths[0] :].tolist() == expected
    assert whole.too_long(["open" + " " * 99_996, "open" + " " * 99_997, "! " * 32_769]) == 2


def test_the_words_of_a_tagger():
    vocabulary = encoding("words").vocabulary
    session = Session(onnx_graph.for_words(vocabulary).SerializeToString())
    long = "abcdefghijklmnopqrstuvwxyz"
    words = np.array([["Café", "cafe\u0301", long], ["🦖", "", ""]], object)
    steps, lengths = session.run({"words": words}).values()
    assert lengths.tolist() == [3, 1]
    assert steps[..., 0].tolist() == [[2 + vocabulary.tokens.index("café")] * 2 + [1], [1, 0, 0]]
    small = ["", "?", " ", *vocabulary.alphabet]
    letters = small + [letter.upper() for letter in small]
    spelt = ["".join(letters[i] for i in word[1:]) for word in steps.reshape(6, -1)]
    assert spelt == ["Cafe\u0301", "cafe\u0301", long[:8] + long[-8:], "?", "", ""]


@pytest.mark.parametrize("unit", ["symbols", "subwords", "characters"])
def test_ids_are_joined_into_natural_text(unit):
    used = encoding(unit, False)
    head, graph = Generate("y", used.vocabulary, Lengths(9, 50, 100), 1.0), GraphBuilder("back")
    head.to_onnx(graph, graph.input(Port("ids", "int64", ("batch", "length"))))
    texts = [*CORPUS[:8], ""]
    ids = used.ids(np.array([unicodedata.normalize("NFD", t) for t in texts], object)).padded()
    after_the_end = np.pad(np.pad(ids, ((0, 0), (0, 1))), ((0, 0), (0, 3)), constant_values=5)
    answers = Session(graph.model().SerializeToString()).run({"ids": after_the_end.astype(int)})
    assert answers["prediction"].tolist() == texts


def test_the_unit_follows_the_data():
    names = [f"{a}{b}{c}" for a in "bdfg" for b in ("an", "el", "or") for c in "aeiou"]
    inflected = [" ".join(names[i : i + 5]) for i in range(0, 60, 5)]
    found = [choose_unit(count_chunks(t, True), len(t)) for t in (CORPUS, names, inflected)]
    assert found == ["words", "characters", "subwords"]
