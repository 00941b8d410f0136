"""Totals and averages are left out, whatever they are called, and real rows never are."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mltk.core.io import grid
from mltk.core.io.tables import read_blocks, read_table
from mltk.core.settings import ReadOptions

NUMBERS = ["Revenue", "Profit", "Units"]


def sales(count=48, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "Region": np.sort(random.choice(["East", "North", "South", "West"], count)),
            "Date": (np.datetime64("2023-01-01") + random.integers(0, 700, count)).astype(str),
            "Revenue": random.uniform(100, 9000, count).round(2),
            "Profit": random.normal(50, 600, count).round(2),
            "Margin": random.uniform(0, 0.6, count).round(2),
            "Units": random.integers(1, 40, count),
        }
    )


def row(frame, label, how="sum", columns=NUMBERS, **cells):
    """A summary of the frame, marked as one by the index -1."""
    values = frame[[name for name in columns if name in frame]].agg(how).round(2).to_dict()
    label = {"Region": label} if "Region" in frame else {}
    return pd.DataFrame([label | values | cells], index=[-1])


def grouped(frame, *rows, above=False):
    parts = []
    for name, group in frame.groupby("Region"):
        summaries = [make(group, name) for make in rows]
        parts += [*summaries, group] if above else [group, *summaries]
    return parts


def subtotal(group, name):
    return row(group, f"{name} gesamt")


def average(group, _):
    return row(group, "Ø", "mean")


def narrow(frame, *names):
    return frame[list(names)]


LAYOUTS = {
    "no label": lambda f: [f, row(f, None)],
    "any label": lambda f: [f, row(f, "Summe 2024")],
    "total and average": lambda f: [f, row(f, "Total"), row(f, "Average", "mean")],
    "average and total": lambda f: [f, row(f, "Moyenne", "mean"), row(f, "Somme")],
    "average alone": lambda f: [f, row(f, "平均", "mean")],
    "statistics": lambda f: [f, *(row(f, h, h) for h in ("sum", "median", "std", "count", "max"))],
    "extremes first": lambda f: [f, *(row(f, h, h) for h in ("min", "max", "mean"))],
    "extremes alone": lambda f: [f, *(row(f, h, h) for h in ("min", "max"))],
    "one column": lambda f: [f, row(f, None, columns=["Units"])],
    "every cell filled": lambda f: [f, row(f, "All", Date="2024-12-31", Margin=0.27)],
    "rounded": lambda f: [f, row(f, "All").round()],
    "tax below": lambda f: [f, row(f, "Net"), row(f, "VAT", columns=[], Revenue=4321.5)],
    "on top": lambda f: [row(f, "All regions"), f],
    "in the middle": lambda f: [f[:20], row(f[:20], "So far"), f[20:]],
    "of a middle run": lambda f: [f[:30], row(f[12:30], "These"), f[30:]],
    "subtotals": lambda f: grouped(f, subtotal),
    "subtotals and total": lambda f: [*grouped(f, subtotal), row(f, "Gesamt")],
    "subtotals above": lambda f: grouped(f, subtotal, above=True),
    "group averages": lambda f: grouped(f, average),
    "subtotals and averages": lambda f: [*grouped(f, subtotal, average), row(f, "Gesamt")],
    "totals by category": lambda f: [
        f.sort_values("Date"),
        *grouped(f, subtotal)[1::2],
        row(f, ""),
    ],
    "a stale total": lambda f: [f[1:], row(f, "Total")],
    "two columns": lambda f: [g := narrow(f, "Region", "Revenue"), row(g, "Welt")],
    "small counts": lambda f: [g := narrow(f, "Region", "Units"), row(g, "Welt")],
    "two columns in groups": lambda f: grouped(narrow(f, "Region", "Revenue"), subtotal),
    "numbers alone": lambda f: [g := narrow(f, *NUMBERS), row(g, "")],
}


def kept(frame, blocks=False, **saving):
    frame.to_csv("t.csv", index=False, **saving)
    tables = (read_blocks if blocks else lambda *a: [read_table(*a)])("t.csv", ReadOptions())
    return [number - 2 for table in tables for number in table.rows]


def joined(parts):
    frame = pd.concat(parts)
    frame = frame[[name for name in sales(1) if name in frame]]
    return frame, np.flatnonzero(frame.index >= 0).tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_summaries_are_left_out(layout):
    for seed, saving in enumerate([{}, {"sep": ";", "decimal": ","}]):
        frame, real = joined(LAYOUTS[layout](sales(seed=seed)))
        assert kept(frame, **saving) == real


def test_the_rows_are_named(caplog):
    kept(joined(LAYOUTS["total and average"](sales()))[0])
    assert "row 50 ('Total'), row 51 ('Average')" in caplog.text


def test_a_count_below_a_table_of_text():
    Path("t.csv").write_text("text,label\nGood,yes\nBad,no\nTotal,2\n")
    assert list(read_table("t.csv", ReadOptions()).rows) == [2, 3]


def test_every_format_and_spelling():
    frame, real = joined(LAYOUTS["subtotals and total"](sales()))
    frame["Revenue"] = frame["Revenue"].map("${:,.2f}".format)
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False)
    for data, first in ((frame, 0), ("t.parquet", 1), ("t.xlsx", 2)):
        assert list(read_table(data, ReadOptions()).rows - first) == real


def test_totals_of_earlier_blocks(monkeypatch):
    monkeypatch.setattr(grid, "block_rows", lambda _: 256)
    f = sales(1000)
    frame, real = joined([f[:600], row(f[:600], "So far"), f[600:], row(f, ""), row(f, "", "mean")])
    assert kept(frame, blocks=True) == real


def test_every_row_stays_if_asked_or_in_a_request():
    frame, _ = joined(LAYOUTS["any label"](sales()))
    assert len(read_table(frame, ReadOptions(all_rows=True))) == len(frame)
    assert len(read_table(frame.to_dict("records"), ReadOptions())) == len(frame)


def ordinary_table(random):
    """A table whose rows are all real, and as apt as can be to add up by chance."""
    count = int(random.choice([5, 8, 15, 40, 200]))
    quantity = random.geometric(0.4, count)
    amount = (quantity * random.choice([9.99, 24.5, 137.21][: random.integers(1, 4)], count)).round(
        2
    )
    columns = {
        "kind": random.choice(["Total", "Partial", "None"], count),
        "name": [f"n{number}" for number in range(count)],
        "row": np.arange(count),
        "flag": random.integers(0, 2, count),
        "rare": (random.random(count) < 0.1) * random.integers(1, 100, count),
        "quantity": quantity,
        "amount": amount,
        "tax": (amount * 0.19).round(2),
        "round": random.choice([100, 200, 500, 1000, 1500], count),
        "skewed": random.pareto(1, count).round(int(random.integers(0, 3))),
        "signed": random.integers(-5, 6, count),
        "constant": np.full(count, 7.25),
        "balance": amount.cumsum().round(2),
    }
    frame = pd.DataFrame(columns).sample(int(random.integers(2, 7)), axis=1, random_state=random)
    frame = frame.mask(random.random(frame.shape) < random.choice([0, 0, 0.02, 0.2]))
    if random.random() < 0.2:
        frame = frame.fillna(frame.mean(numeric_only=True))
    return frame.sort_values(frame.columns[0]) if random.random() < 0.4 else frame


def test_no_real_row_is_left_out():
    for seed in range(150):
        frame = ordinary_table(np.random.default_rng(seed))
        assert len(read_table(frame, ReadOptions())) == len(frame), seed


@pytest.mark.parametrize(
    "text",
    [
        "firm,staff,sales\nShell,93,381.3\nBP,67,248.9\nEni,32,132.5\nTotal,101,281.0\n",
        "n,size\n" + "".join(f"a{n},{2**n}\n" for n in range(30)),
        "n,pairs\n" + "".join(f"a{n},{round(1.618034**n / 5**0.5)}\n" for n in range(1, 40)),
        "day,type,amount\n1 May 2024,bill,120.53\n3 May 2024,bill,77.18\n4 May 2024,bill,310.09\n"
        "6 May 2024,bill,45.61\n9 May 2024,payment,553.41\n",
    ],
    ids=["a firm called Total", "doubling", "Fibonacci", "a payment"],
)
def test_real_rows_that_look_like_totals(text):
    Path("t.csv").write_text(text)
    assert len(read_table("t.csv", ReadOptions())) == text.count("\n") - 1
