"""The tokenisers' graphs, held to the `tokenizers` library on real vocabularies."""

import functools
from unicodedata import normalize

import numpy as np
import pytest
import tokenizers
from hypothesis import example, given, strategies as st

from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.ports import Port
from mltk.core.onnx.sessions import Session
from mltk.plugins.kinds.text.subwords import stream
from mltk.plugins.kinds.text.subwords.layout import Tokens

LIMIT = 100
MODELS = [
    "sentence-transformers/all-mpnet-base-v2",  # Uncased WordPiece, with a normalised added token.
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    pytest.param("sentence-transformers/all-MiniLM-L6-v2", marks=pytest.mark.matrix),
    # NFC, and added tokens that are runs of spaces.
    pytest.param("answerdotai/ModernBERT-base", marks=pytest.mark.matrix),
    pytest.param("google-bert/bert-base-multilingual-cased", marks=pytest.mark.matrix),
]
# What some rule treats specially, so that random texts often put two such things side by side.
PARTS = [
    *"  \t\n\r\0\x85\xa0\u200b\u200d\ufffd\ue000'.,#<>▁aeAÉéİΣßﬁª12中ｶﾞ가\u1100\u1161😀",
    *"\u0301\u0323\u0340\u0600\u0958\u093e",
    *("[MASK]", "[UNK]", "<mask>", "<unk>", "<UNK>", "</s>", "'s", "'ll", "'re", " the", "ing"),
    *("aaaaa", "x" * 50),
]
TEXTS = st.lists(st.sampled_from(PARTS) | st.characters(codec="utf-8"), max_size=12).map("".join)


def graph_of(library):
    graph = GraphBuilder("test")
    texts = graph.input(Port("text", "string", ("batch",)))
    for name, value in vars(Tokens.of_texts(texts, library.to_str(), "", LIMIT, nfc=True)).items():
        graph.output(value, Port(name, "int64", (name,)))
    return Session(graph.model().SerializeToString(), threads=1)


@pytest.fixture(scope="session")
def compare(published):
    @functools.cache
    def load(name):
        library = tokenizers.Tokenizer.from_file(published(name, "tokenizer.json"))
        library.no_padding()
        library.enable_truncation(LIMIT)
        return library, graph_of(library)

    def assert_same(name, texts):
        library, session = load(name)
        ids, offsets, counts = session.run({"text": np.array(texts, object)}).values()
        expected = library.encode_batch_fast(
            [normalize("NFC", t) for t in texts], add_special_tokens=False
        )
        for text, start, count, encoding in zip(texts, offsets, counts, expected, strict=True):
            assert ids[start : start + count].tolist() == encoding.ids, ascii(text)

    return assert_same


@pytest.mark.parametrize("name", MODELS)
@given(texts=st.lists(TEXTS, min_size=1, max_size=12))
@example(texts=["", ""])
@example(texts=["a" + " " * 50 + "[MASK]", " " * 49 + "b |||IP_ADDRESS|||PHONE_NUMBER|||"])
@example(
    texts=["a" * 100, "a" * 101, "a" * 900 + " b", " " * 900 + "b", "word " * 900, "中文" * 300]
)
@example(texts=["a  <mask> b", "don't 'tis I'LL ''s", "e\u0301 ｶﾞ ª\u0301 ª\u0301\u0301\r\n"])
@example(texts=[normalize("NFD", "배송이 늦어요 がんばって パン Tiếng Việt"), "Vi\u00ea\u0323t"])
def test_ids_are_the_librarys_for_the_composed_text(compare, name, texts):
    compare(name, texts)


@pytest.mark.parametrize("name", MODELS)
@given(texts=st.lists(TEXTS, min_size=1, max_size=6))
@example(texts=["b" + "a" * 31 + "c", "c" + "a" * 31 + "b"])  # These have one hash.
def test_words_that_a_large_batch_repeats(compare, name, texts):
    compare(name, [*texts, "the theatre's other thesis " * 5] * 5)


@pytest.mark.matrix
@pytest.mark.parametrize("name", MODELS)
def test_ids_are_the_librarys_for_every_character(compare, name):
    for plane in range(17):
        compare(name, [f"a{c}1 {c}\u0301" for c in stream.characters([plane])])


@pytest.fixture(scope="module")
def spaced():
    names = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    vocabulary = {name: number for number, name in enumerate([*sorted(names), "ab"])}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b")]))
    library.normalizer = tokenizers.normalizers.NFC()
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    library.add_tokens(["  ", "   ", "aba", "bab", "e\u0301a"])
    library.add_special_tokens([tokenizers.AddedToken("[MASK]", lstrip=True, normalized=False)])
    return library, graph_of(library)


@given(
    st.lists(st.sampled_from([" ", "   ", "a", "ab", "b", "é", "e\u0301", "[MASK]"]), max_size=20)
)
def test_added_tokens_that_overlap_are_taken_from_the_left_after_nfc(spaced, parts):
    library, session = spaced
    ids, [start], [count] = session.run({"text": np.array(["".join(parts)], object)}).values()
    assert ids[start : start + count].tolist() == library.encode("".join(parts)).ids


def test_merges_that_enable_earlier_ones_are_not_put_in_a_graph():
    names = [*tokenizers.pre_tokenizers.ByteLevel.alphabet(), "ab", "abc"]
    vocabulary = {name: number for number, name in enumerate(names)}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("ab", "c"), ("a", "b")]))
    library.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    with pytest.raises(stream.UnsupportedTokenizerError, match="out of order"):
        graph_of(library)
