"""Text as users save it, read to the same examples."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors

from mltk import MltkError
from mltk.core.contract.family import load_family
from mltk.core.onnx.ports import SEQUENCE
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.heads.tag import TagClasses
from mltk.plugins.kinds.text import encoding
from mltk.plugins.kinds.text.entities import spans
from mltk.plugins.kinds.text.examples import reviews, spelling
from mltk.plugins.kinds.text.vectors import read_vectors

REVIEWS = reviews(False).data
SENTENCES = [[("Ada", "N"), ("sings", "V")], [("#", "X"), ("NA", "N"), ("ran", "V")]] * 5
TEXTS = ["Good, really good", 'He said "no"', "NA", "a; b | c"]


def prepared(data, family="transformer", valid=None, **values):
    sources = {"data": data} | ({} if valid is None else {"valid": valid})
    return prepare(resolve_config(load_family(family), {"kind": "text"} | sources | values, None))


def saved(name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return name


def conll(mark="\t", end="\n", middle=""):
    blocks = [end.join(f"{w}{mark}{middle}{t}" for w, t in sentence) for sentence in SENTENCES]
    return (end * 2).join(blocks) + end


def conllu():
    lines = []
    for sentence in SENTENCES:
        lines += ["# text = some words", "1-2\tjoined" + "\t_" * 8]
        lines += [f"{i}\t{w}\t_\t{t}\tx{t}" + "\t_" * 5 for i, (w, t) in enumerate(sentence, 1)]
        lines += ["2.1\telided" + "\t_" * 8, ""]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def preprocessor():
    return prepared(REVIEWS, target="verdict").spec.preprocessor


def test_each_text_is_tokenised_once_and_to_the_same_ids(monkeypatch):
    counts, real = [], encoding.preprocess_in_batches
    monkeypatch.setattr(
        encoding, "preprocess_in_batches", lambda *a: counts.append(len(a[0])) or real(*a)
    )
    data = prepared(REVIEWS, target="verdict")
    assert sum(counts) == len(REVIEWS)
    vocabulary = data.spec.preprocessor.vocabulary
    [(texts, limit, _)] = vocabulary.encoded
    for most in (limit, 100, 3):
        kept, fresh = (
            encoding.TokenEncoder(own, most).ids(texts) for own in (vocabulary, replace(vocabulary))
        )
        np.testing.assert_array_equal(kept.padded(), fresh.padded())


def streamed(preprocessor, data, expected=(), **reading):
    return [
        t
        for b in preprocessor.stream(data, ReadOptions(**reading), expected)
        for t in b.feeds["text"]
    ]


def test_the_text_column_is_found_among_others(caplog):
    frame = REVIEWS.assign(
        id=[f"c0ffee-abcdef-{n}" for n in range(400)], city="Buenos Aires", on="3 March 2024", n=1.5
    )
    assert prepared(frame, target="verdict").spec.preprocessor.column == "review"
    assert "Not used: 'id', 'city', 'on', 'n'" in caplog.text
    assert prepared(frame, target="verdict", text="ID").spec.preprocessor.column == "id"
    with pytest.raises(MltkError, match=r"no column of text.*--id and --time"):
        prepared(frame[["verdict", "n", "on"]], target="verdict")


def test_the_vocabulary_comes_from_training_rows_alone():
    valid = pd.DataFrame({"review": ["zebra was lovely"], "verdict": ["good"]})
    result = prepared(REVIEWS, valid=valid, target="verdict")
    tokens = result.spec.preprocessor.shape.tokens
    steps, lengths = result.datasets["valid"].batch([0]).inputs
    assert steps.tolist() == [[1, 2 + tokens.index("was"), 2 + tokens.index("lovely")]]
    assert lengths.tolist() == [3]


def test_batches_are_grouped_by_length():
    data = prepared(REVIEWS, target="verdict").datasets["train"]
    batches = [batch.inputs for batch in data.batches(16, shuffle=True)]
    assert sum(len(lengths) for _, lengths in batches) == len(data)
    assert sum(steps.numel() for steps, _ in batches) < 1.2 * sum(n.sum() for _, n in batches)


def test_cut_texts_are_counted(caplog):
    texts = REVIEWS.assign(review=["a b c d e"] * 7 + ["a b c d"] * 393)
    preprocessor = prepared(
        texts, valid=texts[7:], target="verdict", max_length=4
    ).spec.preprocessor
    assert "Cut 7 texts to the first 4 words" in caplog.text
    streamed(preprocessor, ["a b c d", "a, b, c"])
    assert "Cut 1 text to" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join(TEXTS)),
        ("lines.txt.gz", "\ufeff" + "\r\n".join(TEXTS) + "\r\n"),
        ("title.csv", "My reviews\n\n" + pd.DataFrame({"review": TEXTS}).to_csv(index=False)),
        ("headed.txt", "\n".join(["Review", *TEXTS])),
        ("one.csv", pd.DataFrame({"review": TEXTS}).to_csv(index=False)),
        ("unquoted.csv", "\n".join(["REVIEW", TEXTS[0], "", *TEXTS[1:]])),
        ("other.csv", pd.DataFrame({"comment": TEXTS}).to_csv(index=False)),
        ("table.txt", pd.DataFrame({"n": 1, "review": TEXTS}).to_csv(index=False, sep="\t")),
        ("titled.csv", "Reviews\n\n" + pd.DataFrame({"n": 1, "text": TEXTS}).to_csv(sep=";")),
        ("rows.jsonl", "\n".join(json.dumps({"review": text}) for text in TEXTS)),
    ],
)
def test_texts_to_predict(preprocessor, name, content):
    assert streamed(preprocessor, saved(name, content)) == TEXTS


@pytest.mark.parametrize("data", [TEXTS, pd.Series(TEXTS), np.array(TEXTS), {"review": TEXTS}])
def test_texts_in_memory(preprocessor, data):
    assert streamed(preprocessor, data) == TEXTS


def test_an_empty_text_keeps_its_place(preprocessor):
    assert streamed(preprocessor, saved("a.txt", "a\n\nb\n\n \n")) == ["a", "", "b"]
    assert streamed(preprocessor, saved("a.csv", 'review\na\n""\nb\n')) == ["a", "", "b"]
    assert streamed(preprocessor, ["a", None, "b"]) == ["a", "", "b"]
    with pytest.raises(MltkError, match="has no text"):
        streamed(preprocessor, saved("none.txt", ""))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conllu.gz", conllu()),
        ("conllu.txt", conllu().replace("\n", "\r\n")),
        ("a.conll", conll()),
        ("spaces.txt", conll(" ", "\r\n")),
        ("headed.tsv", "word\ttag\n" + conll()),
        ("train", "-DOCSTART- -X- O\n\n" + conll(" ", middle="NP ").replace("\n\n", "\n \n\n")),
        ("sheet.csv", "Word;Tag\n" + conll(";").replace("\n\n", "\n;\n")),
        ("titled.txt", "Tagged by the lab, 2024\n\n" + conll()),
        ("a.iob2", "word pos tag\n" + conll(" ", middle="NP ")),
        ("numbered.conll", "1 Ada N\n2 sings V\n\n1 # X\n2 NA N\n3 ran V\n\n" * 5),
        (
            "a.jsonl",
            "\n".join(
                json.dumps(dict(zip(("words", "label"), zip(*s, strict=True), strict=True)))
                for s in SENTENCES
            ),
        ),
        ("a.csv", "text,label\n" + "Ada sings,N V\n# NA  ran,X N V\n" * 5),
    ],
)
def test_tagged_sentences(name, content):
    result = prepared(saved(name, content), valid=name)
    preprocessor, head = result.spec.preprocessor, result.spec.head
    assert (head.task, head.classes) == ("tag", ("N", "V", "X"))
    (steps, lengths), target = result.datasets["train"].batch([0, 1])
    assert (lengths.tolist(), target.tolist()) == ([2, 3], [[0, 1, -1], [2, 0, 1]])
    assert [preprocessor.shape.tokens[i - 2] for i in steps[1, :, 0]] == ["#", "na", "ran"]
    [block] = preprocessor.stream(name, ReadOptions(), ())
    assert block.columns["word"].tolist() == [w for sentence in SENTENCES for w, _ in sentence]
    assert block.columns["sentence"][:6].tolist() == [1, 1, 2, 2, 2, 3]


@pytest.mark.parametrize(
    "content", ["Ada\tN\nsings\tV\n\nran\tV", "Ada\nsings\n\nran\n", "Ada sings\nran"]
)
def test_a_few_sentences_to_tag(content):
    preprocessor = prepared(saved("a.conll", conll())).spec.preprocessor
    for data in (saved("new.txt", content), [["Ada", "sings"], ["ran"]]):
        [block] = preprocessor.stream(data, ReadOptions(), ())
        assert [v.tolist() for v in block.feeds.values()] == [["Ada", "sings", "ran"], [2, 1]]


def test_a_sentence_with_no_tags_is_left_out():
    frame = pd.DataFrame({"text": ["a b", "c d e"] * 5, "label": ["N V", None] * 5})
    assert prepared(frame, valid=frame).truths["train"]["truth"].tolist() == [0, 1] * 5


@pytest.mark.parametrize(("name", "mark"), [("a.tsv", "\t"), ("a.txt", ",")])
def test_a_file_with_no_header_is_read_as_in_training(name, mark):
    saved(name, "".join(f"film {n}{mark}{n % 2}\n" for n in range(30)))
    preprocessor = prepared(name, target="2", no_header=True).spec.preprocessor
    for reading in ({}, {"no_header": True}):
        assert streamed(preprocessor, name, **reading) == [f"film {n}" for n in range(30)]


def test_no_row_is_lost_or_gained(preprocessor):
    assert streamed(preprocessor, saved("a.csv", "comment\na\nText\nb\n")) == ["a", "Text", "b"]
    assert streamed(preprocessor, saved("a.txt", "a\rb\nc\n")) == ["a\rb", "c"]
    assert streamed(preprocessor, saved("mac.txt", "a\rb\r")) == ["a", "b"]


def test_another_column_of_conllu():
    head = prepared(saved("a.conllu", conllu()), target="xpos").spec.head
    assert head.classes == ("xN", "xV", "xX")


def test_sentences_are_split_whole_and_long_ones_lose_no_word():
    result = prepared(saved("a.conll", conll()), max_length=2)
    assert sum(len(own["truth"]) for own in result.truths.values()) == 25
    assert not set(result.truths["train"][SEQUENCE]) & set(result.truths["valid"][SEQUENCE])
    [batch] = result.datasets["train"].batches(100)
    assert batch.target.shape[1] == 2 and (batch.target >= 0).sum() == len(
        result.truths["train"]["truth"]
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", conll(" ") + "\nNew York N\n", "line 36 has 3 fields"),
        ("a.conllu", conllu() + "\n1\tcut\n", "is not CoNLL-U"),
        ("a.conll", "\n\n", "has no sentences"),
        ("a.csv", "text,label\n" + "a b,N V\n" * 20 + "a b,N\n", "row 22.*1 tag for 2 words"),
    ],
)
def test_bad_sentences(name, content, message):
    with pytest.raises(MltkError, match=message):
        prepared(saved(name, content))


def test_a_table_of_single_words_is_not_taken_for_sentences():
    frame = pd.DataFrame([pair for sentence in SENTENCES for pair in sentence], columns=["w", "y"])
    with pytest.raises(MltkError, match="one word in each row"):
        prepared(frame, task="tag")
    gappy = saved("a.csv", "name,kind\n" + conll(","))
    assert prepared(gappy, target="kind").spec.head.task == "classify"


def test_spans():
    tags = np.array(["B-A", "I-A", "B-A", "I-B", "O", "I-A", "I-A", "E-A", "S-A", "I-A"])
    assert spans(tags, np.array([0] * 6 + [1] * 4)) == {
        *((0, 1, "A"), (2, 2, "A"), (3, 3, "B"), (5, 5, "A")),
        *((6, 7, "A"), (8, 8, "A"), (9, 9, "A")),
    }


def test_span_f1_counts_whole_spans_only():
    head = TagClasses("tag", ("B-A", "I-A", "O"), (0.3, 0.2, 0.5))
    answers = head.predict(np.eye(3)[[0, 2, 2, 0, 0]]) | {SEQUENCE: np.zeros(5)}
    scores = head.metrics(answers, np.array([0, 1, 2, 0, 2]))
    assert [scores[f"span_{n}"] for n in ("precision", "recall", "f1")] == [1 / 3, 1 / 2, 0.4]
    plain = TagClasses("tag", ("B", "NOUN", "O"), (0.3, 0.2, 0.5))
    assert "span_f1" not in plain.metrics(plain.predict(np.eye(3)), np.arange(3))


@pytest.mark.parametrize("name", ["v.txt", "glove.txt.gz", "v.bin"])
def test_vectors_that_gensim_wrote(name):
    words, values = ["Lovely", "was", "zèbre"], np.float32([[1, 2], [-3, 0.5], [0, 1e-3]])
    vectors = KeyedVectors(2)
    vectors.add_vectors(words, values)
    vectors.save_word2vec_format(name, binary="bin" in name, write_header="glove" not in name)
    found = read_vectors(Path(name).resolve())
    assert found[0] == words
    np.testing.assert_array_equal(found[1], values)
    shape = prepared(
        REVIEWS, target="verdict", vectors=Path(name).resolve()
    ).spec.preprocessor.shape
    assert (shape.tokens[shape.seen :], shape.vector_size) == (("zèbre",), 2)


def test_bad_vectors():
    with pytest.raises(MltkError, match="line 2 is not a word and then its numbers"):
        read_vectors(Path(saved("v.txt", "a 1 2\nb 1\n")).resolve())
    with pytest.raises(MltkError, match="not a whole binary"):
        read_vectors(Path(saved("v.bin", "2 3\na xy")).resolve())


def test_a_corpus_is_ids_with_a_zero_after_each_line():
    text = "The cat, the hat.\n\nrare cat sat\n" + "the cat sat\n" * 20
    result = prepared(saved("c.txt", text), "word2vec", valid="c.txt", min_count=2)
    names = ["|", "?", *result.spec.preprocessor.shape.tokens]
    [steps] = result.datasets["train"].batch([0]).inputs[0]
    assert " ".join(names[i] for i in steps[:11]) == "the cat the | cat sat | the cat sat |"


def test_aligned_files():
    saved("t.en.gz", "one dog\ntwo dogs\n\n" * 9)
    saved("t.de", "ein Hund\r\nzwei Hunde\r\n\r\n" * 9 + "\r\n")
    for name in ("t", "t.de"):
        result = prepared(name, valid="t", pair=("en", "de"))
        assert result.truths["train"]["truth"].tolist() == ["ein Hund", "zwei Hunde"] * 9
    assert streamed(result.spec.preprocessor, "t")[:3] == ["one dog", "two dogs", ""]
    saved("t.de", "ein Hund\n" * 5)
    with pytest.raises(MltkError, match=r"t\.en\.gz has 26 lines and t\.de has 5"):
        prepared("t", pair=("en", "de"))
    with pytest.raises(MltkError, match=r"no t\.fr"):
        prepared("t", pair=("en", "fr"))
    with pytest.raises(MltkError, match="give their endings to --pair"):
        prepared("t")


def test_each_side_of_a_pair_gets_its_own_unit():
    codes = spelling().data
    spec = prepared(codes, target="spoken").spec
    assert (spec.preprocessor.vocabulary.unit, spec.head.vocabulary.unit) == (
        "characters",
        "symbols",
    )
    prose = pd.DataFrame({"a": REVIEWS["review"] + codes["code"][:400], "b": codes["code"][:400]})
    spec = prepared(prose, target="b", task="generate").spec
    assert (spec.preprocessor.vocabulary.unit, spec.head.vocabulary.unit) == (
        "subwords",
        "characters",
    )
    assert not spec.preprocessor.vocabulary.fold


@pytest.mark.parametrize(
    "column",
    [{"customer_id": ["ab", "cd"]}, {"verdict": ["good", "bad"]}, {"buyer": ["C1001", "C1002"]}],
    ids=lambda column: next(iter(column)),
)
def test_one_column_that_is_not_the_text_is_refused(preprocessor, column):
    frame = pd.DataFrame(column)
    for data in (frame, saved("t.csv", frame.to_csv(index=False))):
        with pytest.raises(MltkError, match=f"its one column, '{frame.columns[0]}', does not"):
            streamed(preprocessor, data)
    assert streamed(preprocessor, pd.DataFrame({"comment": TEXTS[:2]})) == TEXTS[:2]


def test_a_dash_among_span_tags_is_no_tag():
    text = "Bo B-PER\nwent O\nto O\nLima -\n\nOslo B-LOC\n- O\n\n" * 10
    assert prepared(saved("t.conll", text), "rnn").spec.head.classes == ("B-LOC", "B-PER", "O")
