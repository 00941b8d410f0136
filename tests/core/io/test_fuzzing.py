"""The parsers that are written here give a result or an MltkError, whatever they are given."""

import contextlib
import random
from pathlib import Path

import numpy as np
import pytest

from mltk import MltkError
from mltk.core.data.task import Task
from mltk.core.io.dates import read_dates
from mltk.core.io.numbers import read_numbers
from mltk.core.io.source import Source
from mltk.core.io.tables import read_blocks, read_table
from mltk.core.io.timestamps import read_timestamps
from mltk.core.settings import ReadOptions
from mltk.plugins.kinds.graph import tu
from mltk.plugins.kinds.table import TableOptions
from mltk.plugins.kinds.table.inference import fit_fields
from mltk.plugins.kinds.text.conll import is_conll, read_conll

PIECES = [
    *"0123456789" * 2,
    *'\n\n\r\t,,;|""\' .-+:/%$€()#_eTZ?²٣１ſİ\ufeff\u00a0\u2028\x1c',
    *("", "9" * 25, "1e308", "1e-320", "inf", "nan", "NA", "0000", "Total", "sep=", "\n\n", "UTC+"),
]
NUMBERS = ["1,234.5", "1.234,5 €", "(12)", "48%", "238.29-", "12 kg", "$1.2M", "kr 5", "1e5", "7"]
DURATIONS = ["1 days 02:03:04.5", "PT1H30M", "25:10", "1h 30m"]
DATES = [
    "2024-01-31T10:00:00+02:00",
    "31/01/24 6:30 pm",
    "Mon, 5 Sep 2024",
    "August 5, 2024",
    "45322.5",
    "2024Q1",
    "23:59",
    "1706659200000",
    "20240131",
]
TABLE = 'Title\n\nname,a,b\n[kg],-,-\nx,1.5,2\n"y, z",2.25,3\nw,4,5\nv,1,9\n'
TABLE += "Total,8.75,19\n\nSource: us\n"
CONLL = [
    "-DOCSTART- O\n\nBo B-PER\nwent O\n\nto O\nLima -\n\n# O\n. O\n",
    "word;tag\n1;Bo;B\n2;ran;O\n;;\n1;Al;B\n;;\n1;Di;B\n",
    "# text = a\n" + "".join(f"{n}\tw\tl\tX\t_\t_\t0\tr\t_\t_\n" for n in ("1-2", 1, 2)) + "\n",
]
TU = {
    "a": "1, 2\n2, 1\n3, 4\n",
    "graph_indicator": "1\n1\n2\n2\n",
    "graph_labels": "1\n-1\n",
    "node_labels": "0\n1\n1\n2\n",
    "node_attributes": "0.5, 1\n2, 3\n4, 5\n6, 7\n",
}


def mutated(text, rng):
    """The text with a few stretches replaced, removed or repeated."""
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        start = rng.randint(0, len(text))
        end = start + rng.choice([0, 0, 1, 1, 2, 8, 40])
        new = rng.choice([rng.choice(PIECES)] * 4 + [text[start:end] * rng.choice([0, 2, 50])])
        text = text[:start] + new + text[end:]
    return text


def write(name, text):
    Path(name).write_bytes(text.encode())
    return Path(name)


def cells(rng):
    models = rng.sample(NUMBERS + DURATIONS + DATES, rng.choice([1, 1, 2]))
    texts = [mutated(rng.choice(models), rng) for _ in range(rng.choice([1, 3, 8]))]
    table = read_table({"x": texts}, ReadOptions())
    for read in (
        lambda: read_numbers(table["x"]).checked(),
        lambda: read_dates(table["x"]).checked(),
        lambda: read_timestamps(table["x"], "--time"),
    ):
        with contextlib.suppress(MltkError):
            values = read()
            assert values.shape == (len(texts),) and not np.isinf(values).any()
    fit_fields(table, np.arange(len(texts)), TableOptions(), Task())


def header(rng):
    path = write("t.csv", mutated(TABLE, rng))
    reading, expected = ReadOptions(no_header=rng.random() < 0.2), rng.choice([(), ["a"]])
    try:
        table = read_table(path, reading, expected)
    except MltkError as error:
        assert not str(error).startswith("Cannot read")  # That is said of any other exception.
        raise
    assert {len(column) for column in table.cells.values()} == {len(table)}
    assert sum(map(len, read_blocks(path, reading, expected))) == len(table)


def conll(rng):
    source = Source(write("t.txt", mutated(rng.choice(CONLL), rng)))
    is_conll(source, likely=rng.random() < 0.5)
    assert all(len(block.groups) == len(block) > 0 for block in read_conll(source))


def graphs(rng):
    changed = rng.sample(list(TU), rng.choice([1, 2]))
    texts = {role: mutated(text, rng) if role in changed else text for role, text in TU.items()}
    parts = {role: write(f"{role}.txt", text) for role, text in texts.items()}
    examples = tu.read(parts, ReadOptions(), edge_features=True)
    assert examples.context.graph.max() == len(examples) - 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "seeds",
    [range(100), pytest.param(range(100, 2000), marks=pytest.mark.matrix)],
    ids=["quick", "long"],
)
@pytest.mark.parametrize("parser", [cells, header, conll, graphs])
def test_any_input_gives_a_result_or_an_error(parser, seeds):
    for seed in seeds:
        with contextlib.suppress(MltkError):
            parser(random.Random(seed))
