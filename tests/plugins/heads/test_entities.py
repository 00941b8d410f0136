"""Legal tag sequences, entities in raw text, and the forms that tagged data comes in."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from seqeval.metrics import classification_report
from starlette.testclient import TestClient

import mltk
from mltk.core.contract.family import load_family
from mltk.core.onnx.builder import GraphBuilder
from mltk.core.onnx.ports import MASK, Port
from mltk.core.onnx.sessions import Session
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.heads.tag import viterbi
from mltk.plugins.kinds.text.entities import legal_transitions
from mltk.plugins.kinds.text.examples import journeys
from mltk.plugins.kinds.text.word_splitter import WordSplitter

SENTENCES = journeys().data
WORDS = SENTENCES.map(str.split).explode(["text", "tags"]).set_axis(["Word", "Tag"], axis=1)


def prepared(data, **options):
    return prepare(resolve_config(load_family("rnn"), {"data": data, **options}, None))


def conll(words):
    lines = (words["Word"] + " " + words["Tag"] + "\n").groupby(level=0).sum()
    Path("t.conll").write_text("\n".join(lines), "utf-8")
    return "t.conll"


@pytest.mark.parametrize(
    ("tags", "pattern"),
    [
        (["B-a", "B-b", "I-a", "I-b", "O"], r"(02*|13*|4)*"),
        (["B-a", "E-a", "I-a", "O", "S-a"], r"(02*1|3|4)*"),
    ],
)
def test_decoding_is_the_best_of_all_legal_sequences(tags, pattern):
    legal, edge = legal_transitions(tags), tags.index("O")
    graph = GraphBuilder("test")
    graph.input(Port(MASK, "bool", ("batch", "length")))
    logits = graph.input(Port("logits", "float32", ("batch", "length", 5)))
    path = viterbi.decode_in_onnx(graph, logits, legal, edge)
    graph.output(path, Port("path", "int64", ("batch", "length")))
    session = Session(graph.model().SerializeToString())
    scores, lengths = np.random.default_rng(0).normal(size=(40, 4, 5)), np.arange(40) % 4 + 1
    feeds = {"logits": scores.astype(np.float32), MASK: np.arange(4) < lengths[:, None]}
    together = session.run(feeds)["path"]
    for row, length in enumerate(lengths):
        every = itertools.product(range(5), repeat=length)
        paths = [p for p in every if re.fullmatch(pattern, "".join(map(str, p)))]
        best = list(max(paths, key=lambda p: scores[row, range(length), p].sum()))
        alone = session.run({name: v[row : row + 1, :length] for name, v in feeds.items()})
        assert viterbi.decode(scores[row, :length], legal, edge).tolist() == best
        assert together[row, :length].tolist() == alone["path"][0].tolist() == best


@pytest.mark.parametrize(
    ("training", "wanted"),
    [
        (
            "a , b . ( c ) @d @e U.S. U.S. do n't it 's . . .",
            "( @Al ) is n't in London , U.S. or Al 's ...",
        ),
        ("a, b. (c) don't it's end.", "(@Al) isn't in London, U.S. or Al's..."),
    ],
)
def test_raw_text_is_split_as_training_was(training, wanted):
    text = "(@Al) isn't in London, U.S. or Al's..."
    assert WordSplitter.fit(training.split()).split(text).words == wanted.split()


@given(st.text("ab'snt.,-@ \n(é"), st.booleans())
def test_splitting_loses_no_character(text, apart):
    words = WordSplitter("@", "", ("a.b.",), apart, apart).split(text).words
    assert all(words) and "".join(words) == "".join(text.split())


@pytest.mark.parametrize("numbering", ["every row", "first row", "another name"])
def test_a_table_with_a_row_for_each_word(numbering):
    table, options = WORDS.rename_axis("Sentence #").reset_index(), {}
    if numbering == "first row":
        numbers = "Sentence: " + table["Sentence #"].astype(str)
        table["Sentence #"] = numbers.mask(numbers.duplicated())
    elif numbering == "another name":
        table, options = table.rename(columns={"Sentence #": "line"}), {"group": "line"}
    result, wanted = prepared(table, target="Tag", **options), prepared(conll(WORDS))
    assert result.spec.head.classes == wanted.spec.head.classes
    lengths = result.valid.context.words.lengths
    assert lengths.tolist() == WORDS.groupby(level=0).size().tolist()


@pytest.mark.parametrize("unknown", ["-", "_", "UNK"])
def test_an_unknown_tag_is_neither_learnt_nor_scored(unknown):
    hidden = np.arange(len(WORDS)) % 9 == 0
    result = prepared(conll(WORDS.assign(Tag=WORDS["Tag"].mask(hidden, unknown))))
    assert set(result.spec.head.classes) == set(WORDS["Tag"]) and result.spec.head.legal
    assert sum(len(own["truth"]) for own in result.truths.values()) == (~hidden).sum()


def test_tags_in_which_an_i_begins_a_span_are_left_alone():
    assert not prepared(
        conll(WORDS.assign(Tag=WORDS["Tag"].str.replace("B-", "I-")))
    ).spec.head.legal


def test_entities_from_training_to_raw_text(cli):
    WORDS.rename_axis("sentence_id").reset_index().to_csv("words.csv", index=False)
    small = ("--width", 32, "--embedding", 32, "--epochs", 20, "--learning-rate", 0.01)
    cli("train", "rnn", "words.csv", "--target", "Tag", *small, "--out", "run", "--onnx")
    lines = ["  Noor Khan flew to New York, asked Ada.", "", "the train was late", "is Oslo far?"]
    Path("raw.txt").write_text("\n".join(lines))
    table = cli("predict", "run", "raw.txt", "--spans").table()
    assert list(table) == ["sentence", "start", "end", "label", "text", "probability"]
    assert table["text"].tolist() == ["Noor Khan", "New York", "Ada", "Oslo"]
    assert [lines[e.sentence - 1][e.start : e.end] for e in table.itertuples()] == [*table["text"]]
    served = TestClient(mltk.make_app("run")).post("/predict", json={"text": lines[0]}).json()
    first = table[table["sentence"] == 1].drop(columns="sentence")
    pd.testing.assert_frame_equal(pd.DataFrame(served["entities"]), first, atol=1e-5)

    # Shuffled words make mistakes, and would make illegal sequences.
    model, shuffled = (
        mltk.load("run"),
        WORDS.assign(Word=WORDS["Word"].sample(frac=1, random_state=0).values),
    )
    tags = model.predict(conll(shuffled)).groupby("sentence")["prediction"].agg(list).tolist()
    steps = {pair for row in tags for pair in itertools.pairwise(["O", *row])}
    assert all(a[2:] == b[2:] for a, b in steps if b[0] == "I")
    wanted = classification_report(
        WORDS["Tag"].groupby(level=0).agg(list).tolist(), tags, output_dict=True
    )
    scores = model.evaluate("t.conll")
    assert 0 < scores["span_f1"] == pytest.approx(wanted["micro avg"]["f1-score"])
    for name in ("LOC", "PER"):
        assert list(scores["per_type"][name].values()) == pytest.approx(list(wanted[name].values()))
    assert model.evaluate("words.csv")["span_f1"] > 0.9
    assert model.predict(["the train was late"], spans=True).shape == (0, 6)
