"""The limit on a quoted cell, whatever the `csv` module's own is."""

import csv
from pathlib import Path

import pytest

from mltk import MltkError
from mltk.core.io.delimited import MAX_CELL
from mltk.core.io.tables import read_blocks
from mltk.core.settings import ReadOptions


@pytest.fixture(autouse=True, params=[131_072, 2**31 - 1])
def _limit_of_csv(request):
    usual = csv.field_size_limit(request.param)
    yield
    csv.field_size_limit(usual)


def column(text):
    Path("t.csv").write_bytes(text.encode())
    return [cell for block in read_blocks("t.csv", ReadOptions()) for cell in block["b"].texts()]


@pytest.mark.parametrize("piece", ["abcdefghij", "abc, efg, ", "abcd efgh\n"])
def test_a_cell_is_read_up_to_the_limit_and_refused_past_it(piece):
    cell = (piece * (MAX_CELL // 10))[:-1] + "z"
    assert column(f'a,b\n1,x\n2,"{cell}"\n3,y\n') == ["x", cell, "y"]
    with pytest.raises(MltkError, match=r"row 3: .* over 1,000,000 characters"):
        column(f'a,b\n1,x\n2,"{cell}z"\n3,y\n')


def test_a_stray_quote_in_a_long_file_is_no_long_cell():
    assert len(column('a,b\n1,x\n2,"y\n' + f"3,{'z' * 100}\n" * 12_000)) == 12_002
