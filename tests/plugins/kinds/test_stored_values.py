"""The rule for which values may be stored, against plain counting."""

from collections import Counter

import numpy as np
from hypothesis import given, strategies as st

from mltk.core.data.privacy import BY_ROWS, Privacy
from mltk.core.data.profile import Histogram
from mltk.plugins.kinds.table.statistics import ColumnStats

CELLS = st.integers(1, 12) | st.integers(-(10**6), 10**6).filter(bool).map(lambda n: n / 100)
COLUMNS = st.lists(CELLS, min_size=2, max_size=150).filter(lambda cells: len(set(cells)) > 1)


@given(COLUMNS)
def test_no_stored_quantile_is_a_few_rows_own(cells):
    values, counts = np.array(cells, float), Counter(cells)
    stats, cuts = ColumnStats.of(values), Histogram.of(values).cuts
    assert not [x for x in (stats.centre, *cuts) if 0 < counts[x] < 5]
    assert cuts[0] <= values.min() and values.max() <= cuts[-1]
    assert cuts[-1] - cuts[0] <= 1.3 * np.ptp(values)
    assert (values < stats.centre).mean() <= 0.5 + counts.most_common(1)[0][1] / len(values)
    assert values.min() < 0 or cuts[0] >= 0


@given(COLUMNS)
def test_with_keep_rare_they_are_exact(cells):
    values, wanted = np.array(cells, float), np.unique(cells)
    assert np.isclose(Privacy(1).median(values), np.median(values))
    np.testing.assert_array_equal(Privacy(1).quantiles(values, wanted), wanted)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 19)), min_size=1, max_size=80))
def test_a_key_counts_once_for_each_row_and_each_group(pairs):
    keys, rows = np.array(pairs).T
    owners = [{row for own, row in pairs if own == key} for key in range(6)]
    assert BY_ROWS.shared(keys, 6, rows).tolist() == [len(each) >= 5 for each in owners]
    grouped = Privacy(groups=np.arange(20) // 2).shared(keys, 6, rows)
    assert grouped.tolist() == [len({row // 2 for row in each}) >= 5 for each in owners]
