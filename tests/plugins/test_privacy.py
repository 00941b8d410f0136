"""Values are planted in a few rows. None may be in the file, the report or a route's reply."""

import base64
import json
import re

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx.numpy_helper import to_array
from starlette.testclient import TestClient

import mltk
from mltk.core import registry
from mltk.core.analysis.report import page
from mltk.core.contract.family import load_family
from mltk.core.contract.kind import KINDS
from mltk.core.onnx.passes import graphs_in
from mltk.core.runs import store
from mltk.core.runs.loading import load_run
from mltk.core.training.config import resolve_config

SMALL = {"width": 16, "layers": 1}
OPTIONS = {
    "auto": {"member": ["trees", "mlp"], "max_time": 10},
    "trees": {"rounds": 5},
    "rnn": {"width": 16, "embedding": 16},
    "transformer": SMALL,
    "nat": SMALL,
}
QUICK = {("trees", "table", "regress"), ("linear", "forecast", "forecast")}
CASES = [
    (name, kind, task)
    for name, entry in registry.entries(registry.FAMILIES).items()
    if entry.package == "mltk-onnx"
    for kind in load_family(name).description.kinds
    for task in load_family(name).tasks(KINDS[kind])
]
SECRETS = re.compile(rb"(?i)quokka|5558675|867-?5309")
LEAST, GREATEST = 1234.567, 987_654.3


def emails(count, rows_each):
    """Half of the rows have a shared address, so that the column is worth keeping."""
    own = [f"quokka{row // rows_each}@corp.example" for row in range(count // 2)]
    return own + [f"desk{row % 18}" for row in range(count - len(own))]


def pay(count):
    values = np.random.default_rng(0).uniform(20_000, 90_000, count).round(2)
    values[[3, 5, 7]] = LEAST, GREATEST, GREATEST
    return values


def with_phone_numbers(texts):
    ends = [f" quokka{n // 4}@corp.example 555-867-5309 5558675{n // 4:03}" for n in range(4)]
    ends += [f" quokka{n // 3}x@corp.example 5558675{n // 3:03}" for n in range(6, 90)]
    return texts + pd.Series(ends).reindex(texts.index, fill_value="")


def planted(kind, task, data):
    if kind == "graph":
        nodes = data["nodes"]
        return data | {"nodes": nodes.assign(email=emails(len(nodes), 4), pay=pay(len(nodes)))}
    count = len(data)
    if kind == "table":
        return data.assign(email=emails(count, 4), pay=pay(count))
    if kind == "forecast":  # One address has hundreds of rows, but they are of one series.
        moved = np.where(data.index < 20, "old.quokka@", "quokka@") + data["shop"]
        salary = data["shop"].map({"A": 10.0, "B": LEAST, "C": GREATEST})
        return data.assign(email=moved, pay=salary)
    if kind == "series":
        return data.assign(id="quokka" + data["id"].astype(str), pay=pay(count))
    if kind == "image":
        return data
    data = data.assign(**{data.columns[0]: with_phone_numbers(data.iloc[:, 0])})
    if task == "generate":
        return data.assign(**{data.columns[1]: with_phone_numbers(data.iloc[:, 1])})
    if task == "tag":
        extra = data["text"].str.split().str.len() - data["tags"].str.split().str.len()
        return data.assign(tags=data["tags"] + extra.map(" O".__mul__))
    return data


def numbers_in(path):
    """Return the file's numbers, and what they would be in `pay`'s units if they are scaled."""
    model = onnx.load(path)
    text = model.metadata_props[0].value
    found = [np.array(re.findall(r"-?\d+\.\d+", text), float)]
    for graph in graphs_in(model.graph):
        tensors = (to_array(tensor).ravel() for tensor in graph.initializer)
        found += [values for values in tensors if values.dtype.kind == "f" and values.size < 1000]
    values = np.concatenate(found)
    stats = re.search(r'"name":"pay","spread":\{"centre":([^,]+),"scale":([^,]+)', text)
    return np.append(values, float(stats[1]) + float(stats[2]) * values if stats else [])


def passed_on(run):
    """Return the files that users send, with the report's pictures unpacked, and the replies."""
    report = (run.path / store.REPORT).read_bytes()
    pictures = re.findall(rb'src="data:image/([^;]+);base64,([^"]+)"', report)
    assert {kind for kind, _ in pictures} <= {b"svg+xml"}, "The report holds a photo."
    contents = [report, *(base64.b64decode(content) for _, content in pictures)]
    contents += [path.read_bytes() for path in run.path.glob("*.onnx")]
    with TestClient(mltk.make_app(run)) as client:
        [about] = client.get("/models").json()
        routes = ("/", "/models", "/openapi.json", "/metrics", f"/v2/models/{about['name']}")
        replies = [client.get(route) for route in routes]
        replies.append(client.post("/predict", json=about["example"]))
    assert all(reply.status_code == 200 for reply in replies)
    return b"".join([*contents, *(reply.content for reply in replies)])


@pytest.fixture(autouse=True)
def _with_reports(write_report, monkeypatch):
    monkeypatch.setattr(page, "write", write_report)


@pytest.mark.parametrize(
    ("name", "kind", "task"),
    [pytest.param(*case, marks=[pytest.mark.matrix] * (case not in QUICK)) for case in CASES],
)
def test_nothing_planted_is_passed_on(name, kind, task):
    family = load_family(name)
    example = resolve_config(family, {"kind": kind, "task": task}, None).example
    options = example.options | OPTIONS.get(name, {}) | {"kind": kind, "split": "random"}
    if family.description.training is not None and name != "auto":
        options["epochs"] = 2
    run = mltk.train(name, planted(kind, task, example.data), **options)
    mltk.export(run)
    assert not SECRETS.findall(passed_on(run))
    for path in run.path.glob("*.onnx"):
        assert not np.isclose(
            numbers_in(path)[:, None], [LEAST, GREATEST], rtol=3e-7, atol=0.02
        ).any()


@pytest.fixture(scope="module")
def salaries():
    """Each address has three rows and its own salary, and nothing else tells of that."""
    random = np.random.default_rng(0)
    people = np.arange(600) // 3
    frame = pd.DataFrame({"email": [f"quokka{n}@corp.example" for n in people]})
    frame["age"] = random.integers(20, 60, 600)
    frame["salary"] = random.uniform(3e4, 9e4, 200).round()[people]
    frame.loc[:59, "email"] = np.tile(["desk1", "desk2"], 30)
    return frame.sample(frac=1, random_state=0)


def test_keep_rare_is_suggested_and_gives_the_values_back(cli, salaries):
    salaries.to_csv("pay.csv", index=False)
    command = ("train", "trees", "pay.csv", "--target", "salary", "--split", "random", "--onnx")
    said = cli(*command, "--out", "safe").stderr
    assert "The rare values of 'email' are left out" in said and "--keep-rare" in said
    assert "Of the data, the file holds: 2 category names; quantiles" in said
    safe = mltk.Run("safe")
    assert not SECRETS.search(passed_on(safe))
    assert SECRETS.search((safe.path / store.MISTAKES).read_bytes())
    assert f'href="{store.MISTAKES}"' in (safe.path / store.REPORT).read_text("utf-8")
    one_age = salaries[salaries["email"].str.startswith("quokka")].assign(age=40)
    assert mltk.load(safe).predict(one_age)["prediction"].nunique() == 1

    said = cli(*command, "--out", "whole", "--keep-rare").stderr
    assert "The file holds data, with values that only one row may have" in said
    assert "are left out" not in said
    assert SECRETS.search((mltk.Run("whole").path / store.MODEL).read_bytes())
    assert mltk.Run("whole").metrics["valid"]["r2"] > safe.metrics["valid"]["r2"] + 0.3


def test_a_value_of_one_group_is_rare_however_many_rows_it_has():
    people = np.arange(600) // 10
    frame = pd.DataFrame({"person": people, "email": [f"quokka{n}" for n in people]})
    frame["email"] = frame["email"].where(people < 30, [f"desk{n % 3}" for n in people])
    frame["pay"] = pay(60)[people]
    frame["y"] = np.random.default_rng(0).normal(size=600)
    run = mltk.train("linear", frame, target="y", group="person")
    path = mltk.export(run)
    assert not SECRETS.search(passed_on(run))
    assert not np.isclose(numbers_in(path)[:, None], pay(60), rtol=0, atol=0.005).any()
    assert json.dumps(mltk.load(path).metadata["schema"]).count("desk") >= 3


def test_a_table_of_nothing_but_rare_values_names_the_flag():
    frame = pd.DataFrame({"colour": list("abcd") * 3, "y": [1.0, 2.5, 3.5, 4.5] * 3})
    with pytest.raises(mltk.MltkError, match=r"too few rows share.*--keep-rare"):
        mltk.train("linear", frame, target="y", task="regress")
    run = mltk.train("linear", frame, target="y", task="regress", keep_rare=True, split="random")
    assert run.metrics["valid"]["rmse"] < 0.5


@pytest.mark.parametrize("many_levels", [4, 1000])
def test_a_rare_code_is_known_by_the_prefix_that_it_shares(many_levels):
    """No postcode has five rows, but its district tells the target, as does a new one's."""
    random, districts = np.random.default_rng(0), ["QK1", "QK2", "QK30", "ZW9", "ZW8"]
    district = random.integers(0, 5, 400)
    codes = [
        f"{districts[d]} {chr(65 + random.integers(26))}{n % 3}" for n, d in enumerate(district)
    ]
    frame = pd.DataFrame({"postcode": codes, "y": 10.0 * district + random.normal(size=400)})
    frame.loc[:9, ["postcode", "y"]] = "none given", 20.0
    options = {"categorical": ["postcode"], "many_levels": many_levels, "split": "random"}
    path = mltk.export(mltk.train("linear", frame, target="y", **options))
    assert not re.search(rb"(?i)qk30", path.read_bytes())
    new = pd.DataFrame({"postcode": [f"{name.lower()} 77" for name in districts]})
    found = mltk.load(path).predict(new)["prediction"]
    np.testing.assert_allclose(found, 10 * np.arange(5), atol=4)


def test_neither_weights_nor_one_person_s_many_codes_make_a_value_shared():
    random = np.random.default_rng(0)
    names = [f"quokka{chr(97 + n // 2)}" for n in range(24)] + ["desk"] * 2
    shares = pd.DataFrame({"who": names, "x": np.arange(26) // 2 % 3, "y": ["no", "yes"] * 13})
    shares["weight"] = random.uniform(0.5, 2, 26)
    run = mltk.train("linear", shares, target="y", weight="weight")
    assert not SECRETS.search((run.path / store.SCHEMA).read_bytes())

    calls = pd.DataFrame({"person": np.arange(400) // 10, "y": random.normal(size=400)})
    calls["code"] = [f"5558675-{n}" if n < 10 else "ab"[n % 2] for n in range(400)]
    options = {"group": "person", "valid": calls[-20:]}
    schema = store.read_json(mltk.train("linear", calls, target="y", **options).path / store.SCHEMA)
    assert schema["schema"]["categories"][0]["prefixes"] == [0]


def test_a_name_in_two_rows_has_no_statistic():
    random, letters = np.random.default_rng(0), list("abcdefghiklmnoprstu")
    people = [f"Mr {''.join(random.choice(letters, 7)).title()}" for _ in range(150)]
    who = np.r_[np.arange(150), np.arange(60)]
    frame = pd.DataFrame({"Full Name": np.take(people, who), "age": random.integers(20, 60, 210)})
    frame["salary"] = random.uniform(3e4, 9e4, 150)[who]
    path = mltk.export(mltk.train("trees", frame, target="salary", split="random", rounds=20))
    assert mltk.load(path).predict(frame.assign(age=40))["prediction"].nunique() == 1
    assert not any(name[3:].lower().encode() in path.read_bytes() for name in people)


def test_a_count_does_not_make_an_address_shared():
    frame = pd.DataFrame({"email": [f"quokka{n // 2}@corp.example" for n in range(24)]})
    frame = frame.assign(list=np.repeat(list("abcdef"), 4), y=["opened", "ignored"] * 12, n=20)
    schema = (mltk.train("linear", frame, target="y", weight="n").path / store.SCHEMA).read_bytes()
    assert not SECRETS.search(schema) and b'"f"' in schema


def test_a_log_scale_does_not_end_at_the_least_and_greatest_target():
    x = np.random.default_rng(0).normal(size=300)
    frame = pd.DataFrame({"x": x, "y": 30_000 * np.exp(x)})
    trained = load_run(mltk.train("mlp", frame, log_target=True, epochs=1, valid=frame[:20]))
    with torch.no_grad():
        trained.model.scale.gain.fill_(1)
        ends = trained.spec.head.unscale(trained.model.scale(torch.tensor([-99.0, 99.0])).numpy())
    assert 0 <= ends[0] < frame["y"].min() - 1 and 1.001 < ends[1] / frame["y"].max() < 1.2
