"""Tables that are read in blocks, under lowered limits, against the whole in memory."""

import errno
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import mltk
from mltk.core.contract.family import load_family
from mltk.core.data import cache
from mltk.core.data.dataset import Dataset
from mltk.core.data.examples import Examples
from mltk.core.io import formats, grid, large
from mltk.core.io.numbers import read_numbers
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.distributed import World
from mltk.core.training.prepare import prepare, prepare_held

COUNT = 3000


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch):
    monkeypatch.setattr(large, "LARGE", 5000)
    monkeypatch.setattr(large, "_MOST", 500)
    for module in (formats, grid):
        monkeypatch.setattr(module, "block_rows", lambda columns: 400)


@pytest.fixture(scope="module")
def frame():
    """Sorted by its target. `at` tells the rows apart."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "at": np.arange(COUNT) + 0.5,
            "x": random.normal(size=COUNT).astype(np.float32),
            "n": pd.array(random.integers(0, 99, COUNT)),
            "shop": random.choice([f"s{number}" for number in range(30)], COUNT),
            "code": random.integers(1, 4, COUNT),
            "label": np.repeat(["a", "b"], COUNT // 2),
        }
    )
    frame["x"] += 4 * (frame["label"] == "b").astype(np.float32)
    frame.loc[::7, "n"] = frame.loc[::100, "label"] = None
    return frame


def write(frame, form):
    if form in ("csv", "parquet"):
        getattr(frame, f"to_{form}")(f"data.{form}", index=False)
        return f"data.{form}"
    frame.to_parquet("data", partition_cols=["code"], index=False)
    Path("data/_SUCCESS").touch()
    return "data"


def config(data, family="mlp", **given):
    return resolve_config(load_family(family), {"data": data, "target": "label", **given}, None)


def rows_of(prepared, dataset):
    """Return the places in the frame that the examples came from, and their batch."""
    batch, at = (
        dataset.batch(range(len(dataset.target))),
        prepared.spec.preprocessor.shape.numbers[0],
    )
    return (batch.inputs[0][:, 0].double() * at.scale + at.centre).long().numpy(), batch


@pytest.mark.parametrize("form", ["csv", "parquet", "parts"])
def test_each_labelled_row_is_there_once_with_the_tensors_of_the_whole(frame, form):
    prepared = prepare(config(write(frame, form), categorical="code"))
    assert isinstance(prepared.datasets["train"], cache.CachedDataset)
    (train, batch), (valid, _) = (rows_of(prepared, d) for d in prepared.datasets.values())
    assert sorted([*train, *valid]) == frame["label"].dropna().index.tolist()
    assert abs(prepared.spec.head.shares[0] - 0.5) < 0.07 and abs(valid.mean() - COUNT / 2) < 250
    whole = Examples(read_table(frame.iloc[train], ReadOptions()))
    target = (frame["label"][train] == "b").to_numpy(np.int64)
    wanted = prepared.spec.preprocessor.transform(whole, target, None).batch(range(len(train)))
    torch.testing.assert_close(batch, wanted, atol=0, rtol=0)


@pytest.mark.parametrize("flag", ["group", "order"])
def test_what_validates_is_kept_from_all_the_training_rows(frame, flag):
    prepared = prepare(
        config(write(frame, "parquet"), **{flag: "shop" if flag == "group" else "at"})
    )
    train, valid = (frame.iloc[rows_of(prepared, d)[0]] for d in prepared.datasets.values())
    apart = not set(train["shop"]) & set(valid["shop"]), train["at"].max() < valid["at"].min()
    assert apart == (flag == "group", flag == "order") and len(train) > 2000


def test_processes_have_equal_shares_that_make_the_whole(frame, monkeypatch):
    held = prepare_held(config(write(frame, "parquet"), weight="code"))
    whole, batch = rows_of(held, held.completed(World()).datasets["train"])
    assert batch.target[:, -1].tolist() == frame["code"][whole].tolist()
    monkeypatch.setattr(World, "all_reduce", lambda world, *values: [len(whole)] * len(values))
    shares = [held.completed(World(rank, 3)).datasets["train"] for rank in range(3)]
    rows = [rows_of(held, share)[0] for share in shares]
    assert sorted(np.concatenate(rows)) == sorted(whole) and np.ptp(list(map(len, rows))) < 20
    assert {len(list(share.batches(100, shuffle=True))) for share in shares} == {29}


def test_batches_of_a_sorted_table_are_fair(monkeypatch):
    monkeypatch.setattr(cache, "_RUN", 8)
    rows = np.arange(100_003)
    data = cache.CachedDataset(Dataset({"rows": rows}, rows >= 50_000), len(rows), None)
    torch.manual_seed(0)
    first, second = (list(data.batches(1000, shuffle=True)) for _ in range(2))
    assert torch.cat([batch.inputs[0] for batch in first]).sort().values.tolist() == rows.tolist()
    assert {len(batch.target) for batch in first} == {990, 991}
    shares = np.array([batch.target.float().mean() for batch in first])
    assert shares.std() < 1.4 * np.sqrt(0.25 / 990)  # That of independent draws.
    assert not torch.equal(first[0].inputs[0], second[0].inputs[0])


def test_a_key_may_first_appear_far_down_a_file_of_json_lines(frame):
    rows = frame.dropna()[["at", "label", "x"]].to_dict("records")
    lines = (row if row["at"] > 2000 else {"at": row["at"], "label": row["label"]} for row in rows)
    Path("data.jsonl").write_text("\n".join(map(json.dumps, lines)))
    prepared = prepare(config("data.jsonl"))
    train, batch = rows_of(prepared, prepared.datasets["train"])
    assert np.array_equal(batch.inputs[1][:, 0] == 2, train < 2000)  # The mark of a gap.


def test_a_notice_is_given_once_for_all_the_passes(frame, caplog):
    Path("data.csv").write_text("Sales\n" + frame.to_csv(index=False))
    prepare(config("data.csv"))
    assert caplog.text.count("passed over 1 line above the table") == 1


def texts(count):
    """Sorted by the target, which one word gives away. Other words spell the row's number."""
    label = np.repeat(["bad", "good"], count // 2)
    words = [f"{' '.join(f'{n:04}')} {label[n]} {'film ' * (n % 30)}end" for n in range(count)]
    return pd.DataFrame({"text": words, "label": label})


@pytest.mark.parametrize("family", ["rnn", "mlp"])
def test_long_texts_make_a_table_of_few_cells_large(family, monkeypatch):
    texts(1000).to_csv("data.csv", index=False)
    assert prepare_held(config("data.csv", "rnn")).remainder is None
    monkeypatch.setattr(large, "LARGE_TEXT", 50_000)
    given = {"text": "text"} if family == "mlp" else {}
    assert prepare_held(config("data.csv", family, **given)).remainder.table.count == 1000


def test_each_text_is_cached_once_with_its_tokens_and_batched_by_length():
    (frame := texts(COUNT)).to_parquet("data.parquet")
    prepared = prepare(config("data.parquet", "rnn", unit="words"))
    train, preprocessor = prepared.datasets["train"], prepared.spec.preprocessor
    assert isinstance(train, cache.CachedDataset)
    batches = list(train.batches(32, shuffle=True))
    cached = [
        (ids[:length].tolist(), int(target))
        for batch in batches
        for ids, length, target in zip(*batch.inputs, batch.target, strict=True)
    ]
    rows = frame.drop(np.array(prepared.split.held_out) - 1)
    ids = preprocessor.encoded(rows["text"].to_numpy(object))
    wanted = map(np.ndarray.tolist, np.split(ids.values, ids.starts[1:]))
    assert sorted(cached) == sorted(zip(wanted, rows["label"] == "good", strict=True))
    assert sum(batch.inputs[0].numel() for batch in batches) < 1.1 * len(ids.values)


@pytest.mark.matrix
@pytest.mark.parametrize("family", ["rnn", "transformer"])
def test_a_family_learns_from_cached_texts(family):
    texts(COUNT).to_csv("data.csv", index=False)
    assert mltk.train(family, "data.csv", epochs=2).metrics["valid"]["accuracy"] > 0.9


@pytest.mark.parametrize("task", ["tag", "generate"])
def test_a_task_that_needs_all_the_rows_gets_them(task):
    words = [f"w{n % 97}" for n in range(COUNT)]
    tagged = {"sentence": np.arange(COUNT) // 3, "word": words, "label": ["a", "b"] * (COUNT // 2)}
    pairs = {
        "text": [f"{word} {word}" for word in words],
        "label": texts(COUNT)["text"].str[:7] + " x",
    }
    pd.DataFrame(tagged if task == "tag" else pairs).to_csv("data.csv", index=False)
    prepared = prepare(config("data.csv", "transformer"))
    assert prepared.task.task == task
    assert sum(map(len, prepared.datasets.values())) == (COUNT // 3 if task == "tag" else COUNT)


@pytest.mark.parametrize("family", ["mlp", "linear", "trees"])
def test_a_family_learns_from_the_cache(frame, family):
    options = {"mlp": {"epochs": 2}, "trees": {"rounds": 20}}.get(family, {})
    run = mltk.train(family, write(frame, "parts"), target="label", drop="at", **options)
    assert run.metrics["valid"]["accuracy"] > 0.9


def test_a_full_disk_is_named_and_leaves_nothing_open(frame, monkeypatch):
    class Small(io.BytesIO):
        def write(self, content):
            if self.tell() >= 20_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content[:5000])

    opened = []
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: opened.append(Small()) or opened[-1])
    with pytest.raises(mltk.MltkError, match=r"No space left on device\. Make room, or set TMPDIR"):
        mltk.train("mlp", write(frame, "parquet"), target="label")
    assert opened and all(stream.closed for stream in opened) and not Path("runs").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "x,y\n1.5,2\n2,3", "b.csv": "y,x\n1,2\n5,1e99"}, r"b\.csv, row 3, column 'x'"),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "x,z\n1,2\n"}, r"b\.csv differs .* 'y'.* 'z'"),
        ({"train.csv": "x,y\n1,2\n", "test.csv": "x,y\n1,2\n"}, "'test.csv', 'train.csv' are not"),
    ],
)
def test_faults_in_a_folder_are_named(files, message):
    for name, text in files.items():
        Path(name).write_text(text)
    with pytest.raises(mltk.MltkError, match=message):
        read_numbers(read_table(".", ReadOptions())["x"]).checked()
