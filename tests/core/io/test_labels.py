"""Labels and spans as tools export them."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st

import mltk
from mltk.core.contract.family import load_family
from mltk.core.contract.head import Target
from mltk.core.data.examples import Examples
from mltk.core.data.task import Task
from mltk.core.errors import MltkError, recording
from mltk.core.io.labels import holds_labels
from mltk.core.io.lists import parse_list
from mltk.core.io.tables import read_table
from mltk.core.runs.loading import load_run
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.heads.multilabel import Multilabel, MultilabelOptions
from mltk.plugins.kinds.text import TextOptions
from mltk.plugins.kinds.text.reader import TextReader
from mltk.plugins.kinds.text.word_splitter import WordSplitter

NAMES = np.array(["big spender", "C#", "it's"])
HAS = np.random.default_rng(0).random((120, 3)) < 0.45
LISTS = [NAMES[row].tolist() for row in HAS]


def choices(labels):
    return json.dumps({"choices": labels}) if len(labels) > 1 else "".join(labels)


NAMED = {
    "json": json.dumps,
    "python": str,
    "numpy": lambda labels: str(np.array(labels)),
    "numpy, wrapped": lambda labels: np.array2string(np.array(labels), max_line_width=16),
    "numpy's repr": lambda labels: repr(np.array(labels, object)),
    "numpy's scalars": lambda labels: str(list(np.array(labels))),
    "tuple": lambda labels: str(tuple(labels)),
    "set": lambda labels: str(set(labels)),
    "postgres": lambda labels: "{" + ",".join(f'"{n}"' if " " in n else n for n in labels) + "}",
    "r": lambda labels: f"c({json.dumps(labels)[1:-1]})" if labels else "character(0)",
    "unquoted": lambda labels: f"[{', '.join(labels)}]",
    "lines": "\n".join,
    "windows lines": "\r\n".join,
    "doccano": "#".join,
    "label studio": choices,
    "taxonomy": lambda labels: json.dumps([{"taxonomy": [[name] for name in labels]}]),
    "flags": lambda labels: json.dumps({name: float(name in labels) for name in NAMES}),
}
VECTORS = {
    "json": lambda row: str(row.astype(int).tolist()),
    "numpy": lambda row: str(row.astype(float)),
    "booleans": str,
    "postgres": lambda row: "{" + ",".join("ft"[int(flag)] for flag in row) + "}",
    "tuple": lambda row: str(tuple(row.astype(int).tolist())),
}


def column(cells):
    return read_table({"y": cells}, ReadOptions())["y"]


def fitted(cells):
    target = Target(np.arange(len(cells)), "y", Examples(column(cells).table), None, None)
    return Multilabel.fit(target, MultilabelOptions())


@pytest.mark.parametrize("form", NAMED)
def test_each_form_gives_the_same_labels_in_training_and_to_a_model_of_another_form(form):
    cells = [*map(NAMED[form], LISTS), "NA"]
    assert holds_labels(column(cells))
    for head in (fitted(cells), fitted(list(map(";".join, LISTS)))):
        truth, present = head.read(column(cells))
        assert head.labels == tuple(NAMES) and head.separator == ";"
        assert (truth[:-1, :3] == HAS).all() and not truth[:, 3].any()
        assert present.tolist() == [True] * len(HAS) + [False]


@pytest.mark.parametrize("form", VECTORS)
@pytest.mark.parametrize("width", [2, 3])
def test_a_vector_has_a_label_for_each_position(form, width):
    cells = list(map(VECTORS[form], HAS[:, :width]))
    head = fitted(cells)
    assert holds_labels(column(cells)) and head.labels == ("0", "1", "2")[:width]
    assert (head.read(column(cells))[0][:, :-1] == HAS[:, :width]).all()


def test_lists_of_numbers_still_name_labels_and_such_a_model_scores_vectors():
    head = fitted([str(np.flatnonzero(row).tolist()) for row in HAS])
    assert not head.multi_hot and head.labels == ("0", "1", "2")
    assert (head.read(column(list(map(str, HAS))))[0][:, :-1] == HAS).all()
    with pytest.raises(MltkError, match="is a vector, and the model's labels have names"):
        fitted(LISTS).read(column(["[0, 1, 1]"]))


@pytest.mark.parametrize(
    "classes",
    [
        ["C#", "C", "F#", "Java", "C#.NET", "C# and F#"],
        ["A#1", "A#2", "A#3", "B#1", "B#2", "B#3"],
        ["#red", "#green", "bug #1", "bug #2", "bug"],
        ["[spam]", "[ham]"],
        ["(0, 10]", "(10, 20]", "[20, 30]"],
        ["(18, 25)", "(26, 35)"],
    ],
)
def test_classes_that_resemble_lists_stay_classes(classes):
    assert not holds_labels(column(classes * 5))


def test_a_lone_label_beside_lists_is_not_split_at_its_comma():
    cells = ["fees, refunds", "login", choices(["fees, refunds", "login"])]
    assert fitted(cells).labels == ("fees, refunds", "login")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[0, 1, 1]", "[1, 0, 0]", "[1, 1]"], "row 2.*a 0 or a 1 for each of 3 labels"),
        (["[0, 1, 1]", "[1, 0, 0]", "[1, 2, 0]"], "row 2.*a 0 or a 1 for each of 3 labels"),
        (["a", "", "a"], "has 1 label, and not 2 to"),
        (["[0.2, 0.8]", "[0.6, 0.4]"], "row 0.*vector of numbers"),
        (["['a', 'b']", "['a', 'b"], "row 1.*not a whole one"),
        (['[{"x": 1.5, "y": 2, "rectanglelabels": ["car"]}]'], "row 0.*is nested"),
    ],
)
def test_cells_that_would_be_misread_are_refused_by_row(cells, message):
    with pytest.raises(MltkError, match=message):
        fitted(cells)


@given(st.lists(st.text(max_size=8).filter(lambda text: "\0" not in text), max_size=5))
def test_any_strings_come_back_from_python_and_numpy(items):
    for written in (str(items), str(tuple(items)), str(np.array(items)), json.dumps(items)):
        assert parse_list(written) == items


def task_of_label_studio(number, data, values, **more):
    results = [{"from_name": "label", "to_name": "text", "value": value} for value in values]
    annotation = {"id": number, "completed_by": 1, "result": results, "lead_time": 1.5 * number}
    return {"id": number, "data": data, "annotations": [annotation | more], "predictions": []}


def test_label_studios_json_trains_without_its_own_columns_or_unfinished_tasks(tmp_path):
    inputs = pd.DataFrame(HAS.astype(int), columns=list("abc"))
    tasks = [
        task_of_label_studio(n, data, [{"choices": labels}] if labels else [])
        for n, (data, labels) in enumerate(zip(inputs.to_dict("records"), LISTS, strict=True))
    ]
    ones = dict.fromkeys("abc", 1)
    tasks += [task_of_label_studio(500, ones, [], was_cancelled=True)]
    tasks += [{"id": 501, "data": ones, "annotations": []}]
    (path := tmp_path / "project.json").write_text(json.dumps(tasks, indent=2))
    with recording() as notices:
        model = mltk.load(mltk.export(mltk.train("linear", path)))
    assert any("Skipped 2 rows" in line for line in notices)
    assert model.predict(inputs)["prediction"].tolist() == list(map(";".join, LISTS))
    inputs.assign(label=list(map("#".join, LISTS))).to_csv("doccano.csv", index=False)
    for data in (path, "doccano.csv"):
        scores = model.evaluate(data)
        assert (scores["examples"], scores["micro_f1"]) == (len(HAS), 1)


TEXT = "  😀😀 Ann's bag, in New York-based 東京都"
ENTITIES = [("Ann", "first name"), ("New York", "CITY"), ("東京", "CITY")]
TAGGED = [
    *[("😀", "O"), ("😀", "O"), ("Ann", "B-first name"), ("'", "O"), ("s", "O"), ("bag", "O")],
    *[(",", "O"), ("in", "O"), ("New", "B-CITY"), ("York", "I-CITY"), ("-", "O"), ("based", "O")],
    *[("東", "B-CITY"), ("京", "I-CITY"), ("都", "O")],
]
LAYOUTS = {
    "doccano": lambda start, stop, label, _: [start, stop, label],
    "utf-16": lambda start, stop, label, _: [start + 2, stop + 2, label],
    "entities": lambda a, b, label, _: {
        "id": 1,
        "label": label,
        "start_offset": a,
        "end_offset": b,
    },
    "label studio": lambda a, b, label, text: {
        "start": a,
        "end": b,
        "text": text,
        "labels": [label],
    },
}


def spans_of(text, entities, layout="doccano"):
    write = LAYOUTS[layout]
    return [write(text.index(e), text.index(e) + len(e), label, e) for e, label in entities]


def tagged(data):
    reader = TextReader(TextOptions(), ReadOptions())
    table = reader.arrange(reader.read(data, ()), Task(target="label"), False).table
    return list(zip(table["text"].texts(), table["label"].texts(), strict=True))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_spans_become_tags_wherever_words_end(layout, suffix, tmp_path):
    rows = [
        {"text": "No one", "label": []},
        {"text": TEXT, "label": spans_of(TEXT, ENTITIES, layout)},
    ]
    path = tmp_path / f"spans.{suffix}"
    if suffix == "csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    assert TextReader(TextOptions(), ReadOptions()).recognise(path) == "position"
    assert tagged(path) == [("No", "O"), ("one", "O"), *TAGGED]


def test_spans_that_tags_cannot_hold_are_said_and_those_outside_the_text_refused():
    spans = [[0, 12, "ORG"], [8, 12, "CITY"], [13, 16, "VERB"]]
    with recording() as notices:
        words = tagged([{"text": "Bank of Oslo closes", "label": spans}])
    assert [tag for _, tag in words] == ["B-ORG", "I-ORG", "I-ORG", "B-VERB"]
    assert "left out 1 span" in notices[1] and "widened 1 span" in notices[2]
    with pytest.raises(MltkError, match=r"row 0.*from 3 to 40 that does not fit"):
        tagged([{"text": "to Oslo", "label": [[3, 40, "CITY"]]}])


def test_accents_and_vowel_signs_stay_in_their_word():
    words = ["Jose\u0301e", "दिल्ली", "42", "kg"]
    assert WordSplitter(finely=True).split("Jose\u0301e दिल्ली 42kg").words == words


def journeys(pairs, layout="doccano"):
    frames = ["Send the {} to {}.", "Is {} sold in {}?", "My {} (from {}) broke", "{}, for {}"]
    rows = []
    for number, (item, city) in enumerate(pairs * 4):
        text = frames[number // len(pairs)].format(item[0], city[0])
        rows.append({"text": text, "entities": spans_of(text, [item, city], layout)})
    return rows


def test_auto_trains_a_tagger_on_spans_and_it_scores_any_layout_and_learns_a_new_type(tmp_path):
    items = [(name, "ITEM") for name in ("oak table", "lamp", "rug", "desk chair")]
    cities = [(name, "CITY") for name in ("Oslo", "Cape Town", "Lima", "Rome")]
    pairs = [(item, city) for item in items for city in cities]
    quick = {"epochs": 8, "batch_size": 8, "learning_rate": 0.01}
    run = mltk.train("auto", journeys(pairs, "entities"), from_scratch=True, **quick)
    model = mltk.load(mltk.export(run))
    tasks = [
        task_of_label_studio(n, {"text": row["text"]}, row["entities"])
        for n, row in enumerate(journeys(pairs, "label studio"))
    ]
    (path := tmp_path / "project.json").write_text(json.dumps(tasks))
    scores = model.evaluate(path, target="label")
    assert scores["span_f1"] == 1
    assert {n: row["support"] for n, row in scores["per_type"].items()} == {"CITY": 64, "ITEM": 64}
    found = model.predict(["Send the rug to Cape Town."], spans=True)
    assert found[["start", "end", "label"]].to_numpy().tolist() == [
        [9, 12, "ITEM"],
        [16, 25, "CITY"],
    ]
    assert model.predict(["lamp, for Oslo"])["word"].tolist() == ["lamp", ",", "for", "Oslo"]

    more = journeys(pairs + [(item, ("Ann Lee", "PERSON")) for item in items] * 3)
    later = mltk.train("rnn", more, valid=more[-4:], from_=run, **quick | {"epochs": 4})
    assert later.metrics["valid"]["span_f1"] == 1  # Each of those has a PERSON.


def test_spans_are_refused_by_a_family_that_cannot_tag():
    with pytest.raises(MltkError, match="holds spans of characters, which train a tagger"):
        mltk.train("linear", journeys([(("rug", "ITEM"), ("Oslo", "CITY"))]))


def test_a_run_goes_on_with_a_new_label():
    frame = pd.DataFrame(HAS.astype(int), columns=list("abc"))
    quick = {"target": "y", "epochs": 15, "batch_size": 16, "learning_rate": 0.01}
    before = frame.assign(y=[[name for name in row if name != "C#"] for row in LISTS])
    after = frame.assign(y=list(map("#".join, LISTS)))
    run = mltk.train("mlp", after, from_=mltk.train("mlp", before, **quick), **quick)
    scores = mltk.load(mltk.export(run)).evaluate(after)
    assert list(scores["per_label"]) == ["big spender", "it's", "C#"] and scores["micro_f1"] == 1


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (['["no"]', '["yes"]', "[]"], ["no", "yes"]),
        (['{"choices": ["no"]}', "yes", ""], ["no", "yes"]),
        (["[1, 0, 0]", "[0, 0, 1]", "[0, 0, 0]"], ["0", "2"]),
    ],
)
def test_a_list_of_one_label_is_a_class(cells, classes):
    frame = pd.DataFrame({"x": [0, 1, 1] * 20, "y": cells * 20})
    config = resolve_config(load_family("linear"), {"data": frame, "task": "classify"}, None)
    head = prepare(config).spec.head
    truth, present = head.read(column(cells))
    assert list(head.classes) == classes and truth[present].tolist() == [0, 1]


def test_a_new_class_of_the_first_of_two_targets_leaves_the_seconds_weights_in_place():
    frame = pd.DataFrame(
        {"x": np.arange(90.0), "kind": list("abc" * 30), "size": np.arange(90) ** 2}
    )
    old = mltk.train("mlp", frame[frame["kind"] != "c"], target=["kind", "size"], epochs=1)
    new = mltk.train("mlp", frame, valid=frame, from_=old, epochs=1, learning_rate=0)
    before, after = (load_run(run.path) for run in (old, new))
    assert after.spec.head.heads[0].classes == ("a", "b", "c")
    torch.testing.assert_close(
        after.model.layers[-1].weight[[0, 1, 3]], before.model.layers[-1].weight
    )
