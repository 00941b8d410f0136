"""Plain JSON: the answers are `mltk predict`'s, and a bad request is told what is wrong."""

import asyncio
import base64
import gzip
import io
import json
import threading
import zlib
from types import SimpleNamespace

import httpx2
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

import mltk
from mltk.core.runs import store
from mltk.exports.server import batching
from mltk.exports.server.app import with_short_cuts
from mltk.exports.server.batching import Batcher
from mltk.exports.server.limits import HTTPError

PENGUIN = {
    "island": "Biscoe",
    "bill_length_mm": 47,
    "bill_depth_mm": 15,
    "flipper_length_mm": 215,
    "body_mass_g": 5000,
    "sex": "male",
    "year": 2008,
}


def records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso"))


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def assert_same(answers, wanted):
    rows = []
    for answer in answers:
        answer.pop("entities", None)  # test_entities.py tests them.
        answer.pop("notes", None)  # And test_one_answer.py these.
        many = isinstance(answer["prediction"], list) and "prediction_1" not in wanted
        rows += records(pd.DataFrame(answer)) if many else [answer]
    found = pd.json_normalize(rows, sep="_").rename(columns=lambda n: n.replace("ties_", "ty_"))
    if "prediction_1" in wanted:
        found = pd.DataFrame(found["prediction"].tolist(), columns=wanted.columns)
    shared = wanted.filter(regex="^(prediction|probability)").reset_index(drop=True)
    pd.testing.assert_frame_equal(found[shared.columns], shared, check_dtype=False, atol=1e-5)


def examples_of(name, data):
    if name in ("series", "steps"):
        return [
            {"values": records(part[::-1] if name == "series" else part)}
            for _, part in pd.read_csv(data).groupby("id")
        ]
    if name not in ("nodes", "graphs"):
        return records(pd.read_csv(data))
    nodes, edges = (pd.read_csv(data / f"{part}.csv") for part in ("nodes", "edges"))
    parts = [nodes] if name == "nodes" else [part for _, part in nodes.groupby("graph")]
    return [
        {
            "nodes": records(part),
            "edges": edges[edges["source"].isin(part["id"])].to_numpy().tolist(),
        }
        for part in parts
    ]


def test_every_kind_answers_as_predict_does(client, stored, subtests):
    for about in client.get("/models").json()[:-1]:
        name, route = about["name"], f"/models/{about['name']}/predict"
        with subtests.test(name):
            data = store.example(stored / name)
            examples = examples_of(name, data)
            answers = client.post(route, json=examples).json()
            assert len(answers) == len(examples), answers
            wanted = mltk.load(stored / name).predict(data)
            assert_same(answers, wanted)
            one = client.post(route, json=examples[0]).json()
            assert_same(
                [one],
                wanted[: len(one["prediction"]) if name in ("words", "steps", "nodes") else 1],
            )
            assert "prediction" in client.post(route, json=about["example"]).json()
            assert client.post(route, json=[]).json() == []


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"Age": "31", "Monthly Fee": "29.85", "extra": {"deep": [1]}},
        {"Age": None, "Plan": None, "Joined": None},
        {"Age": "n/a", "Plan": "?", "Joined": ""},
        {"Monthly Fee": "$1,029.85", "Plan": " PREMIUM "},
        {"Plan": "never seen", "Joined": "3 March 2021"},
        {"Plan": "None", "Joined": "2021-03-03T12:30:00", "Age": True},
    ],
)
def test_values_are_read_as_cells_are(client, shop_run, change):
    row = {"Age": 40, "Monthly Fee": 20.5, "Plan": "Basic", "Joined": "2021-05-06"} | change
    pd.DataFrame([row]).to_csv("row.csv", index=False)
    model = mltk.load(shop_run)
    wanted = model.predict("row.csv")
    for given in (row, {name.upper(): value for name, value in row.items()}):
        assert_same(
            [client.post(f"/models/{shop_run.path.name}/predict", json=given).json()], wanted
        )
    row.pop("extra", None)
    for data in (row, [row], {name: np.array([value]) for name, value in row.items()}):
        pd.testing.assert_frame_equal(model.predict(data), wanted)


def test_images_as_uploads_and_base64(client, stored):
    random = np.random.default_rng(0)
    images = [
        random.integers(256, size=size, dtype=np.uint8) for size in [(9, 7, 3), (8, 8), (9, 7, 3)]
    ]
    wanted, files = mltk.load(stored / "image").predict(images), list(map(png, images))
    texts = [base64.b64encode(file).decode() for file in files]
    route = "/models/image/predict"
    listed = [texts[0], {"Image": texts[1]}, f"data:image/png;base64,{texts[2]}"]
    assert_same(client.post(route, json=listed).json(), wanted)
    assert_same(client.post(route, files=[("f", file) for file in files]).json(), wanted)
    assert_same([client.post(route, files={"image": files[0]}).json()], wanted[:1])
    assert_same([client.post(route, content=files[0]).json()], wanted[:1])
    huge = io.BytesIO()
    Image.new("1", (9000, 9000)).save(huge, "PNG")
    assert client.post(route, content=huge.getvalue()).status_code == 413


@pytest.mark.parametrize(
    ("name", "body", "status", "message"),
    [
        ("table", PENGUIN | {"year": "soon"}, 422, "'year': 'soon' is not a number"),
        ("table", [PENGUIN, PENGUIN | {"year": 1e300}], 422, "row 1, column 'year'"),
        ("table", PENGUIN | {"sex": ["male"]}, 422, "'sex' takes one value"),
        ("table", {"island": "Dream"}, 422, "bill_length_mm"),
        ("table", {}, 422, "bill_length_mm"),
        ("table", "example.csv", 422, "not an object"),
        ("table", [{}] * 701, 413, "701 examples; the limit is 700"),
        ("table", b"{", 400, "not JSON"),
        ("table", b"\xff", 400, "not JSON"),
        ("table", b"[" * 40 + b"]" * 40, 422, "nested"),
        ("table", b"[" * 500_000, 422, "nested"),
        ("table", b" " * (2**20 + 1), 413, "limit of 1 MB"),
        ("text", {"review": {"a": 1}, "text": [1]}, 422, "'text' takes one string"),
        ("text", {"txet": "a"}, 422, "lacks the field 'text'"),
        ("words", {"text": " "}, 422, "no words"),
        ("words", {"text": "a " * 5000}, 413, "5,000 words"),
        ("image", {"image": __file__}, 422, "'image'"),
        ("image", {"image": 3}, 422, "'image' takes"),
        ("series", {"values": [[1, 2, 3]]}, 422, "a number for each of 'x', 'y'"),
        ("series", {"x": [1], "y": ["a"]}, 422, "column 'y'"),
        ("series", {"values": []}, 422, "a step or more"),
        ("graphs", {"nodes": __file__}, 422, "'nodes'"),
        ("graphs", {"nodes": [{"colour": "red"}], "edges": __file__}, 422, "'edges'"),
        ("graphs", {"nodes": [{"colour": "red"}], "edges": [[0, 1]]}, 422, "'1' is not a node"),
        ("graphs", {"nodes": [{"colour": "red"}]}, 422, "lacks 'edges'"),
        ("graphs", {"nodes": [{"graph": 0}, {"graph": 1}], "edges": []}, 422, "'graph' varies"),
        ("table", [PENGUIN, {"sxe": 1}], 422, "Example 1 lacks"),
        ("molecules", ["C" * 5000] * 101, 413, "characters of SMILES"),
        ("molecules", ["CC", "C1C"], 422, "row 1, column 'smiles'"),
        ("absent", {}, 404, "The models are 'table'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests(client, name, body, status, message):
    content = body if isinstance(body, bytes) else json.dumps(body)
    reply = client.post(f"/models/{name}/predict", content=content)
    assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compression(client, name, pack):
    def status(body):
        return client.post(
            "/models/table/predict", content=body, headers={"Content-Encoding": name}
        ).status_code

    good = pack(json.dumps(PENGUIN | {"year": np.nan}).encode())
    assert list(map(status, [good, good[:-6], b"{}", pack(b" " * 2**24)])) == [200, 400, 400, 413]


def test_bad_requests_leave_their_neighbours_alone(mass_run):
    app, model = mltk.make_app(mass_run), mltk.load(mass_run)
    rows = [PENGUIN | {"species": "Gentoo", "bill_length_mm": 30 + n} for n in range(40)]
    wanted = model.predict(rows)["prediction"]
    rows[7]["year"], rows[20]["bill_depth_mm"] = "x", 3e38

    async def together():
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app), base_url="http://test"
        ) as own:
            replies = await asyncio.gather(*(own.post("/predict", json=row) for row in rows))
            return [reply.json() for reply in replies], (await own.get("/metrics")).text

    answers, metrics = asyncio.run(together())
    assert "'bill_depth_mm' is so far outside" in answers.pop(20)["error"]
    assert "'year'" in answers.pop(7)["error"]
    assert [a["prediction"] for a in answers] == pytest.approx(wanted.drop([7, 20]).tolist())
    assert 'status="200"} 38.0' in metrics and 'status="422"} 2.0' in metrics
    [batches] = (
        line for line in metrics.splitlines() if line.startswith("mltk_batch_requests_count")
    )
    assert float(batches.split()[-1]) < 10


def test_what_arrives_during_a_batch_is_the_next_one_up_to_the_limit():
    began, go, batches = threading.Event(), threading.Event(), []

    def work(jobs):
        batches.append(jobs)
        began.set()
        go.wait()
        return [-job for job in jobs]

    async def crowd():
        batcher = Batcher(work, 3)
        futures = [batcher.submit(1, 0)]
        await asyncio.to_thread(began.wait)
        futures += [batcher.submit(job, 0) for job in (2, 3, 4)]
        try:
            with pytest.raises(HTTPError) as refused:
                batcher.submit(5, 0)
        finally:
            go.set()
        return refused.value.status, await asyncio.gather(*futures)

    assert asyncio.run(crowd()) == (503, [-1, -2, -3, -4]) and batches == [(1,), (2, 3, 4)]


def test_mounted_and_behind_a_key(stored, monkeypatch):
    monkeypatch.setenv("MLTK_API_KEY", "sesame")
    client = TestClient(
        Starlette(routes=[Mount("/ml", mltk.make_app(stored / "table/model.onnx"))])
    )
    for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/model/ready", "/"):
        assert client.get(f"/ml{path}").status_code == 200
    for path in ("/v2", "/v2/models/model", "/models", "/metrics", "/openapi.json"):
        assert client.get(f"/ml{path}").status_code == 401
    offers = [{}, {"X-API-Key": "no"}, {"X-API-Key": "sesame"}, {"Authorization": "bearer sesame"}]
    replies = [client.post("/ml/predict", json=PENGUIN, headers=offer) for offer in offers]
    assert [reply.status_code for reply in replies] == [401, 401, 200, 200]
    assert replies[2].json()["prediction"] == "Gentoo"
    assert client.get("/ml/openapi.json", headers=offers[2]).json()["servers"] == [{"url": "/ml"}]


def test_one_series_needs_no_id_and_a_table_of_steps_is_told_so(stored):
    run = stored.parent / "format-2/forecast"
    client = TestClient(mltk.make_app(run))
    example = mltk.load(run).adapter.example()
    assert "one series" not in client.post("/predict", json=example).raise_for_status().text
    steps = pd.DataFrame({name: pd.Series(values) for name, values in example.items()})
    assert "one series" in client.post("/predict", json=records(steps)).text


def test_a_failure_of_the_runtime_is_the_servers_fault(stored, monkeypatch, caplog):
    client = TestClient(mltk.make_app(stored / "text"))

    def fail(*_):
        raise onnxruntime.capi.onnxruntime_pybind11_state.Fail("Failed to allocate memory")

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", fail)
    tensor = {"name": "text", "shape": [1], "datatype": "BYTES", "data": ["fine"]}
    for route, body in (("/predict", "fine"), ("/v2/models/text/infer", {"inputs": [tensor]})):
        reply = client.post(route, json=body)
        assert reply.status_code == 500 and "allocate" in reply.json()["error"]
    assert "allocate" in caplog.text and 'status="500"} 2.0' in client.get("/metrics").text


@pytest.mark.parametrize("wrap", [lambda row: row, lambda row: [row]])
def test_an_example_with_too_many_fields(stored, wrap):
    row = dict.fromkeys(map(str, range(200_001)), 0)
    reply = TestClient(mltk.make_app(stored / "table")).post("/predict", json=wrap(row))
    assert (reply.status_code, "fields" in reply.json()["error"]) == (413, True)


@pytest.mark.parametrize("answers", [True, False])
def test_only_a_batch_like_a_brief_answer_runs_on_the_event_loop(monkeypatch, answers):
    now = [0.0]
    monkeypatch.setattr(batching, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def work(jobs):
        now[0] += sum(jobs)
        return [threading.current_thread() is threading.main_thread()] * len(jobs)

    async def one_by_one(*jobs):
        batcher = Batcher(work, 3, lambda _: answers)
        return [await batcher.submit(*job) for job in jobs]

    # Seconds, bytes, whether it is usual; and whether it should run on the loop.
    jobs = [(0, 100, True, False), (0, 150, True, True), (0, 900, True, False)]
    jobs += [(0, 100, False, False), (1, 100, True, True), (0, 100, True, False)]
    on_the_loop = asyncio.run(one_by_one(*(job[:3] for job in jobs)))
    assert on_the_loop == [job[3] and answers for job in jobs]


def test_a_brief_job_that_is_alone_is_answered_at_once_and_others_wait_for_company(monkeypatch):
    monkeypatch.setattr(batching, "time", SimpleNamespace(perf_counter=lambda: 0.0))

    async def batches():
        batcher = Batcher(lambda jobs: [jobs] * len(jobs), 3)
        await batcher.submit(0, 100, usual=True)
        lone = batcher.submit(1, 10, usual=True, alone=True).result()
        together = [batcher.submit(job, 10, usual=True) for job in (2, 3)]
        late = batcher.submit(4, 10, usual=True, alone=True)
        return lone, *await asyncio.gather(*together, late)

    assert asyncio.run(batches()) == ((1,), *[(2, 3, 4)] * 3)


@pytest.mark.parametrize("key", ["sesame", "wrong"])
def test_the_short_cuts_answer_as_the_router_does(stored, monkeypatch, key):
    monkeypatch.setenv("MLTK_API_KEY", "sesame")
    app = mltk.make_app(stored / "table", stored / "text")
    clients = TestClient(app), TestClient(with_short_cuts(app))
    paths = ["/predict", "/models/table/predict", "/models/text/predict", "/models/other/predict"]
    for path in [*paths, "/models/table/explain", "/v2/models/table/infer"]:
        routed, short = (c.post(path, json=PENGUIN, headers={"X-API-Key": key}) for c in clients)
        assert (short.status_code, short.headers) == (routed.status_code, routed.headers)
        assert short.content == routed.content
