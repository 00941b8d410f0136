"""The short cuts that make a wide table quick, against the long ways."""

from unittest import mock

import numpy as np
import pandas as pd
import torch
from hypothesis import given, strategies as st
from sklearn.tree import DecisionTreeClassifier

from mltk.core.data.task import Task
from mltk.core.errors import MltkError
from mltk.core.io.tables import read_table
from mltk.core.settings import ReadOptions
from mltk.plugins.kinds.table import TableOptions, inference, inspector
from mltk.plugins.kinds.table.layers import NumberVectors
from mltk.plugins.kinds.table.shape import Number, TableShape

CELLS = st.sampled_from(["1.5", "2.0", "3", "007", "-0.25", "1.250", "", "NA", "1e3", "a.b"])


@given(st.lists(CELLS, min_size=2, max_size=12))
def test_a_column_of_fractions_is_typed_as_by_the_long_way(cells):
    def fitted():
        table = read_table(pd.DataFrame({"x": cells, "z": 1}), ReadOptions(all_rows=True))
        try:
            rows = np.arange(len(cells))
            return inference.fit_fields(table, rows, TableOptions(), Task(), optional=True)
        except MltkError as error:
            return str(error)

    quick = fitted()
    with mock.patch.object(inference, "_has_fractions", return_value=False):
        assert fitted() == quick


def test_leaks_are_found_among_many_columns_with_few_trees():
    random = np.random.default_rng(0)
    columns, target = random.normal(size=(300, 200)), random.integers(0, 3, 300)
    columns[:, 7], columns[:, 150] = (target + 1) % 3, target + random.random(300) / 2
    tree = DecisionTreeClassifier
    with mock.patch.object(tree, "fit", autospec=True, side_effect=tree.fit) as fit:
        assert list(inspector.find_leaks(columns, target)) == [7, 150] and fit.call_count == 2
    assert list(inspector.find_leaks(columns, np.abs(columns[:, 3]))) == [3]


@torch.no_grad()
def test_vectors_from_one_bin_against_the_formula():
    shape = TableShape(tuple(Number(name, 0, 1, (-1, 0, 3)) for name in "abc"), ())
    layer, numbers = NumberVectors(shape, 1, 2), 3 * torch.randn(5, 3)
    layer.bent.normal_()
    piece = ((numbers + 1) / 4).clamp(0, 1) - 0.5
    wanted = numbers[..., None] * layer.straight + piece[..., None] * layer.bent[:, 0]
    torch.testing.assert_close(layer(numbers), wanted.flatten(1))
