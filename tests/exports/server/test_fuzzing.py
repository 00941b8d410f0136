"""Seeded fuzzing of what the server parses by itself: any body gets an answer or a refusal."""

import copy
import json
import math
import random
from unittest import mock

import numpy as np
import pytest

import mltk
from mltk.core.errors import LimitError
from mltk.core.runs import store
from mltk.exports.server import bodies, tensors
from mltk.exports.server.limits import HTTPError

ODD = [
    *(None, True, 0, 1, 2, -1, 0.5, 2**31, 2**62, 2**64, 10**400, 1e308, math.nan, math.inf),
    *("", " ", "é", "\0", "\ud800", "a " * 600, "BYTES", "BOOL", "FP16", "FP64", "UINT8", "INT64"),
    *([], [[]], [0], [0, 0], [1, 1], [2, 0], [2**62, 0], [1] * 70, [[1], 2], {}, {"a": 1}),
]


def random_json(chance, levels):
    """Return a value whose strings are full of JSON's own punctuation."""

    def text():
        return "".join(chance.choices([*'""\\\\[]{},é\n', "NaN"], k=chance.randrange(6)))

    if not levels or chance.random() < 0.3:
        return chance.choice([None, 7, math.nan, text(), text()])
    items = [random_json(chance, levels - 1) for _ in range(chance.randrange(4))]
    return chance.choice([items, {text(): item for item in items}])


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, list | dict) else 0


def containers(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + sum(map(containers, inner)) if isinstance(value, list | dict) else 0


def test_the_scan_counts_what_pythons_parser_builds():
    chance = random.Random(0)
    for _ in range(100):
        value = [random_json(chance, 3) for _ in range(chance.randint(2, 4))]
        check_scan(value, chunk=chance.randint(1, 5))


def check_scan(value, chunk):
    body = json.dumps(value).encode()
    exact = {"MAX_NESTING": depth(value), "MAX_CONTAINERS": containers(value), "_CHUNK": chunk}
    with mock.patch.multiple(bodies, **exact):
        assert bodies.parsed(body, len(value)) == json.loads(body, parse_constant=lambda _: None)
        with pytest.raises(LimitError, match="examples"):
            bodies.parsed(body, len(value) - 1)
    for limit, message in (("MAX_NESTING", "nested"), ("MAX_CONTAINERS", "lists and objects")):
        lower = exact | {limit: exact[limit] - 1, "_CHUNK": 1}
        with (
            mock.patch.multiple(bodies, **lower),
            pytest.raises((HTTPError, LimitError), match=message),
        ):
            bodies.parsed(body)


def test_a_body_past_a_limit_is_never_parsed(client, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_CONTAINERS", 1000)
    monkeypatch.setattr(bodies, "msgspec", None)
    lists = b"[" + b"[]," * 2000 + b"[]]"
    for route in ("/models/table/predict", "/v2/models/table/infer"):
        for body in (lists, b'{"extra": %b}' % lists):
            assert client.post(route, content=body).status_code == 413


def request_of(feeds, binary):
    inputs, tail = [], b""
    for name, values in feeds.items():
        datatype = tensors.DATATYPES["string" if values.dtype == object else values.dtype.name]
        entry = {"name": name, "shape": list(values.shape), "datatype": datatype}
        if binary:
            tail += (packed := tensors.as_bytes(values))
            inputs.append(entry | {"parameters": {"binary_data_size": len(packed)}})
        else:
            inputs.append(entry | {"data": values.ravel().tolist()})
    outputs = [{"name": "prediction", "parameters": {"binary_data": binary}}]
    return {"id": "1", "inputs": inputs, "outputs": outputs}, tail


def mutate(value, chance):
    """Replace, remove or repeat one part of a JSON value, at any depth."""
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value[key], list | dict) and value[key] and chance.random() < 0.85:
        mutate(value[key], chance)
    elif chance.random() < 0.8:
        value[key] = copy.deepcopy(chance.choice(ODD))
    elif isinstance(value, list) and chance.random() < 0.5:
        value.append(value[key])
    else:
        del value[key]


def damaged(content, chance):
    start = chance.randrange(len(content) + 1)
    noise = chance.choice([b"", b"\xff" * 4, b"\0" * 4, chance.randbytes(4)])
    return content[:start] + noise + content[start + chance.choice([1, 4, 4, 4, 9999]) :]


def odd_feeds(feeds, chance):
    """Tensors that are well formed, but with an axis cut short or a value out of the ordinary."""
    name = chance.choice(list(feeds))
    values = feeds[name].copy()
    if values.size and chance.random() < 0.5:
        values = values.take(range(chance.choice([0, 1])), chance.randrange(values.ndim))
    elif values.size:
        odd = ["", " ", "\0", "é" * 999] if values.dtype == object else [-1, 0, 99, 2**31, 3e38]
        with np.errstate(all="ignore"):
            value = np.array(chance.choice(odd)).astype(values.dtype)
        values.flat[chance.randrange(values.size)] = value.item()
    return feeds | {name: values}


@pytest.mark.parametrize("rounds", [40, pytest.param(600, marks=pytest.mark.matrix)])
def test_damaged_inference_requests_are_answered_or_refused(client, models, rounds):
    chance, statuses = random.Random(0), set()
    for name, run in models.items():
        sample = store.read_arrays(run / store.SAMPLE)
        feeds = mltk.load(run).spec.preprocessor.batching.take(sample, np.arange(2))
        for _ in range(rounds):
            way = chance.choice(["tensors", "fields", "fields", "head", "tail"])
            given = odd_feeds(feeds, chance) if way == "tensors" else feeds
            request, tail = request_of(given, way == "tail" or chance.random() < 0.5)
            for _ in range(chance.randint(1, 2) * (way == "fields")):
                mutate(request, chance)
            head = json.dumps(request).encode()
            head = damaged(head, chance) if way == "head" else head
            tail = damaged(tail, chance) if way == "tail" else tail
            headers = {"Inference-Header-Content-Length": str(len(head))}
            reply = client.post(f"/v2/models/{name}/infer", content=head + tail, headers=headers)
            assert reply.status_code in (200, 400, 413, 422), (name, head[:600], reply.text)
            statuses.add(reply.status_code)
    assert statuses >= {200, 400, 422}


@pytest.mark.parametrize("rounds", [12, pytest.param(200, marks=pytest.mark.matrix)])
def test_damaged_plain_requests_are_answered_or_refused(client, rounds):
    chance = random.Random(0)
    for about in client.get("/models").json():
        for _ in range(rounds):
            examples = [copy.deepcopy(about["example"]) for _ in range(2)]
            for _ in range(chance.randint(1, 2)):
                mutate(examples, chance)
            body = json.dumps(examples)
            reply = client.post(f"/models/{about['name']}/predict", content=body)
            assert reply.status_code in (200, 400, 413, 422), (body[:600], reply.text)
