"""Generated sales, for trying a family and for `mltk check`."""

import numpy as np
import pandas as pd

from mltk.plugins import Example

_DAYS, _HORIZON = 140, 7


def shops() -> Example:
    """Generate six shops' daily sales, with promotions that are planned a week beyond the last."""
    random, frames = np.random.default_rng(0), []
    days = np.arange(_DAYS + _HORIZON)
    for shop in "ABCDEF":
        promotion = random.random(len(days)) < 0.15
        week, growth = random.uniform(0.7, 1.3, 7), random.uniform(-0.001, 0.004)
        usual = random.uniform(50, 500) * week[days % 7] * (1 + growth * days)
        sales = random.poisson(usual * (1 + 0.5 * promotion))
        columns = {
            "shop": shop,
            "date": (np.datetime64("2024-01-01") + days).astype(str),
            "promotion": promotion.astype(int),
            "sales": np.where(days < _DAYS, sales, np.nan),
        }
        frames.append(pd.DataFrame(columns))
    options = {"target": "sales", "id": "shop", "time": "date", "known": "promotion"}
    return Example("shops", pd.concat(frames, ignore_index=True), options | {"horizon": _HORIZON})
