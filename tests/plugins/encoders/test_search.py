"""Search, against scikit-learn's nDCG, a plain BM25 and the vectors of `transformers`."""

import json
import shutil
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from playwright.sync_api import expect
from sklearn.metrics import ndcg_score
from starlette.testclient import TestClient

import mltk
from mltk.core.analysis.report import page as report_page
from mltk.core.errors import MltkError, recording
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.plugins.kinds.search import reader, training

WORDS = ["bread", "soup", "rice", "lunch", "goal", "match", "team", "score"]
WORDS += ["run", "coach", "bank", "card", "loan", "fee", "cash", "rate"]
CODES = ["".join(letters) for letters in np.random.default_rng(0).choice([*"xyzqjkvw"], (40, 3))]


@pytest.fixture(scope="module")
def corpus():
    random = np.random.default_rng(0)
    texts = [" ".join([*random.choice(WORDS, 4), code]) for code in CODES]
    texts[7] = " ".join(["the soup"] * 60 + ["zebra"])  # Six passages, and its word in the last.
    return pd.DataFrame({"id": [f"doc-{n:03}" for n in range(40)], "text": texts})


@pytest.fixture(scope="module")
def judged(corpus):
    rows = [(f"{word} please", word) for word in WORDS]
    pairs = [(q, d, 1 + t.count(w)) for q, w in rows for d, t in corpus.to_numpy() if w in t]
    return pd.DataFrame(pairs, columns=["query", "id", "score"])


@pytest.fixture(scope="module")
def options(text_model):
    return {"task": "search", "pretrained": str(text_model("bert"))}


@pytest.fixture(scope="module")
def index(corpus, options, tmp_path_factory, write_report):
    with pytest.MonkeyPatch.context() as patched, recording() as said:
        patched.setattr(report_page, "write", write_report)
        run = mltk.train("auto", corpus, **options, out=tmp_path_factory.mktemp("search") / "index")
        mltk.export(run)
    assert "could not be" not in " ".join(said)
    assert "the ids, the words and the vectors of 40 documents" in " ".join(said)
    return run


def stock(run, queries):
    session = onnxruntime.InferenceSession(run.path / store.MODEL)
    return session.run(["prediction", "scores"], {"text": np.array(queries, object)})


def plain_scores(folder, passages, query):
    """Return each passage's score, from the formulas alone."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)

    def terms(text):
        words = [tokenizer.tokenize(word) for word in text.split()]
        stems = [f"~{piece.removeprefix('##')[:5]}" for word in words for piece in word]
        return Counter([*("".join(sorted(p.lstrip("#") for p in word)) for word in words), *stems])

    with torch.no_grad():
        states = (model(**tokenizer(t, return_tensors="pt"))[0][0] for t in (query, *passages))
        asked, *vectors = (torch.nn.functional.normalize(s.mean(0), dim=0).numpy() for s in states)
    counts, vectors = list(map(terms, passages)), np.array(vectors)
    frequency = Counter(term for own in counts for term in own)
    idf = {
        term: np.log(1 + (len(counts) - n + 0.5) / (n + 0.5))
        for term, n in frequency.items()
        if n <= len(counts) / 2
    }
    sizes = np.array([sum(n for term, n in own.items() if term in idf) for own in counts])
    norms, wanted = 1.2 * (0.25 + 0.75 * sizes / sizes.mean()), list(terms(query).elements())
    bm25 = [
        sum(idf.get(term, 0) * own[term] / (own[term] + norm) for term in wanted)
        for own, norm in zip(counts, norms, strict=True)
    ]
    words = 0.8 * np.array(bm25) / sum(idf.get(term, 0) for term in wanted)
    centre = vectors[np.argsort(-(vectors @ asked + words))[:3]].sum(0)
    moved = asked + 0.75 * centre / np.linalg.norm(centre)
    return vectors @ moved / np.linalg.norm(moved) + words


@pytest.mark.usefixtures("_also_on_the_oldest_runtime")
def test_scores_are_those_of_the_formula(corpus, options):
    short = corpus.drop(index=7)
    run = mltk.train("transformer", short, **options, top_k=100)
    mltk.export(run)
    for query in ("bank loan fee", f"soup {CODES[3]} soup"):
        [ids], [scores] = stock(run, [query])
        wanted = pd.Series(plain_scores(options["pretrained"], short.text, query), short.id)
        assert sorted(ids) == sorted(short.id) and (np.diff(scores) <= 0).all()
        assert scores == pytest.approx(wanted[ids].to_numpy(), abs=0.01)  # Both are in bytes.


def test_a_long_document_is_found_by_its_end_and_listed_once(index):
    ids, scores = stock(index, ["zebra", "the soup", "", "?!"])
    assert ids[0, 0] == "doc-007" and list(ids[1]).count("doc-007") == 1 and all(ids[1])
    assert (ids[2:] == "").all() and (scores[2:] == 0).all()


def test_predict_and_evaluate(index, corpus, judged, cli):
    Path("asked.txt").write_text("bank card\nzebra\n")
    hits = cli("predict", index.path, "asked.txt").table()
    assert list(hits) == ["query", "rank", "prediction", "score"]
    assert hits["rank"].tolist() == [*range(1, 11)] * 2
    assert hits.prediction.tolist() == stock(index, ["bank card", "zebra"])[0].ravel().tolist()

    grades = judged.pivot_table("score", "query", "id", fill_value=0).reindex(columns=corpus.id)
    ids = stock(index, list(grades.index))[0]
    ranks = [[10 - list(row).index(d) if d in row else 0 for d in corpus.id] for row in ids]
    scores, grades = mltk.load(index).evaluate(judged), grades.fillna(0).to_numpy()
    assert scores["ndcg_10"] == pytest.approx(ndcg_score(grades, ranks, k=10))
    recall = ((grades > 0) & (np.array(ranks) > 0)).sum(1) / (grades > 0).sum(1)
    assert scores["recall_10"] == pytest.approx(recall.mean())
    lists = judged.groupby("query").id.agg(list).rename("Relevant documents").reset_index()
    assert mltk.load(index).evaluate(lists)["recall_10"] == scores["recall_10"]


def test_judgements_as_people_write_them(index, corpus, judged):
    model, plain = mltk.load(index), judged[["query", "id"]]
    wrong = pd.DataFrame({"query": judged["query"].unique(), "id": "doc-039"})
    wrong = wrong[~wrong["query"].isin(plain["query"][plain.id == "doc-039"])]
    tables = [
        pd.concat([plain.assign(label=1), wrong.assign(label=0)]),
        pd.concat([plain.assign(Relevant="Yes"), wrong.assign(Relevant="no")]),
        plain.set_axis(["Question", "doc_id"], axis=1).assign(id=range(len(plain))),
        plain.groupby("query").id.agg(", ".join).rename("relevant").reset_index(),
    ]
    for table in tables:
        assert model.evaluate(table)["ndcg_10"] == pytest.approx(model.evaluate(plain)["ndcg_10"])
    assert model.predict(tables[2])["query"][0] == plain["query"][0]


def test_a_run_is_opened_again(corpus, judged, options, monkeypatch):
    corpus.to_csv("corpus.csv", index=False)
    judged.to_csv("judged.csv", index=False)
    given = {"queries": "judged.csv", "out": "run", **options}
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(training, "_keeps_tuning", Mock(side_effect=KeyboardInterrupt))
        mltk.train("auto", "corpus.csv", **given)
    run = mltk.train("auto", "corpus.csv", **given, resume=True)
    small = mltk.load(mltk.export(run, precision="int8", max_loss=50))
    assert small.predict(["zebra"]).prediction[0] == "doc-007"
    with pytest.raises(MltkError, match="built in one go"):
        mltk.train("transformer", "corpus.csv", from_=run, queries="judged.csv")


def test_excerpts_give_no_score_of_relevance_and_nothing_passed_on_shows_them(index):
    assert list(index.metrics["valid"]["baseline"]) == ["excerpts_found"]
    with TestClient(mltk.make_app(index)) as client:
        routes = [
            client.get(path).text for path in ("/models", "/openapi.json", "/v2/models/index")
        ]
    for text in (*routes, (index.path / store.REPORT).read_text("utf-8")):
        assert "doc-0" not in text and "zebra" not in text


def test_the_server_and_its_page(index, serving, page, splits_alike):
    splits_alike(index.path)
    [ids], [scores] = stock(index, ["zebra"])
    with TestClient(mltk.make_app(index)) as client:
        found, nothing = client.post("/predict", json=[{"query": "zebra"}, ""]).json()
        lines = client.post("/upload", content="query\nzebra\nbank\n").text.splitlines()
    assert found == {"prediction": list(ids), "scores": pytest.approx(scores, abs=1e-5)}
    assert nothing["prediction"] == []
    assert len(lines) == 21 and lines[1].startswith("zebra,1,doc-007,")
    with serving(index.path) as process:
        page.goto(process.url)
        page.locator("textarea").first.fill("zebra")
        page.get_by_role("button", name="Predict").click()
        expect(page.get_by_role("row").nth(1)).to_contain_text("doc-007")


@pytest.mark.parametrize("kept", [True, False])
def test_tuning_from_a_beir_folder(corpus, judged, options, monkeypatch, kept):
    Path("beir/qrels").mkdir(parents=True)
    numbers, queries = pd.factorize(judged["query"])
    corpus.rename(columns={"id": "_id"}).to_json("beir/corpus.jsonl", orient="records", lines=True)
    listed = pd.DataFrame({"_id": [f"q{n}" for n in range(len(queries))], "text": queries})
    listed.to_json("beir/queries.jsonl", orient="records", lines=True)
    qrels = pd.DataFrame(
        {"query-id": listed._id[numbers].to_numpy(), "corpus-id": judged.id, "score": 1}
    )
    qrels[numbers < 13].to_csv("beir/qrels/train.tsv", sep="\t", index=False)
    qrels[numbers >= 13].to_csv("beir/qrels/test.tsv", sep="\t", index=False)
    monkeypatch.setattr(training, "_keeps_tuning", lambda *_: kept)
    run = mltk.train("auto", "beir", pretrained=options["pretrained"], learning_rate=3e-3, epochs=4)
    frozen = mltk.train("auto", "beir", pretrained=options["pretrained"], freeze=True)
    assert run.history[-1]["train_loss"] < run.history[0]["train_loss"]
    assert (run.metrics["valid"]["examples"], run.metrics["test"]["examples"]) == (3, 3)
    vectors = [load_run(own).model.index.vectors for own in (run, frozen)]
    assert torch.equal(*vectors) != kept == ("refitted" in store.read_record(run.path))
    model = mltk.load(mltk.export(run))
    assert model.evaluate("beir")["ndcg_10"] == pytest.approx(run.metrics["test"]["ndcg_10"])
    assert model.predict("beir")["query"].nunique() == 16


def test_no_relevant_document_is_a_negative(corpus, judged, options, monkeypatch):
    seen = []
    monkeypatch.setattr(training, "_tune", lambda job, train, *_: seen.append(train))
    mltk.train("transformer", corpus, **options, queries=judged, valid_fraction=0.2)
    [pairs] = seen
    for negatives, relevant, positive in zip(
        pairs.negatives, pairs.relevant, pairs.positives, strict=True
    ):
        assert pairs.owners[positive] in relevant
        assert not np.isin(pairs.owners[negatives], relevant).any()
    target = pairs._batch([0, 1], pairs.negatives[0][:2]).target  # Two documents of one query.
    assert target.tolist() == [[1, -1, 0, 0], [-1, 1, 0, 0]]


def test_faults_in_the_data_are_named(corpus, judged, options, monkeypatch):
    def train(documents, **more):
        with recording() as said:
            mltk.train("transformer", documents, **options, freeze=True, **more)
        return " ".join(said)

    odd = pd.DataFrame({"id": ["blank", "doc-001"], "text": ["", corpus.text[1]]})
    lost = pd.DataFrame({"query": ["bank", "BANK please?"], "id": ["gone", "DOC-002"], "score": 1})
    said = train(pd.concat([corpus, odd]), queries=pd.concat([judged, lost]))
    assert "1 empty document: 'blank'" in said and "repeat a document: 'doc-001'" in said
    assert "1 document that the index lacks" in said and "'gone'" in said
    with pytest.raises(MltkError, match="'doc-003' in rows 3 and 40, for different texts"):
        train(pd.concat([corpus, odd[:1].assign(id="doc-003", text="a b")]), id="id")
    pointed = mltk.train("transformer", corpus.assign(id=[f"{n}.0" for n in range(40)]), **options)
    assert load_run(pointed).spec.head.ids[:2] == ("0", "1")
    with pytest.raises(MltkError, match=r"No id in .* is a document's"):
        train(corpus, queries=judged.assign(id="x"))
    monkeypatch.setattr(training, "MAX_PASSAGES", 42)
    with pytest.raises(MltkError, match=r"over 42 passages.*--embedding.*vector database"):
        train(corpus)
    monkeypatch.setattr(reader, "MAX_PASSAGES", 39)
    with pytest.raises(MltkError, match="over 39 documents"):
        train(corpus)


@pytest.mark.parametrize("kind", ["roberta", "xlm-roberta"])
def test_one_document_with_no_id_and_other_tokenisers(text_model, kind):
    one = pd.DataFrame({"text": ["bank card, 中文"]})
    run = mltk.train("transformer", one, task="search", pretrained=str(text_model(kind)))
    shutil.move(mltk.export(run), "moved.onnx")
    assert mltk.load("moved.onnx").predict(["card"]).prediction.tolist() == ["0"]
    assert json.loads((run.path / store.SCHEMA).read_text("utf-8"))["head"]["hits"] == 1


def test_a_caller_needs_no_mltk(index, programs_run):
    assert all("doc-0" in printed for printed in programs_run(index))


def test_diagnose_says_that_it_cannot_and_is_not_suggested(index):
    with pytest.raises(mltk.MltkError, match="say little of the task 'search'"):
        mltk.diagnose(index)
    assert "mltk diagnose" not in (index.path / store.REPORT).read_text("utf-8")
