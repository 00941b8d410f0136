"""A sampler's rows are written as the training rows were."""

import numpy as np
import pandas as pd

from mltk.core.contract.family import load_family
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare


def test_percentages_units_and_zones_come_back():
    frame = pd.DataFrame(
        [
            {
                "margin": f"{n * 1.5 - 3:.1f}%",
                "weight": f"{n * 7 % 31 + 5} kg",
                "wait": f"0 days 00:{n:02}:30",
                "seen": f"2024-03-{n + 1:02}T{n % 24:02}:15:00-05:30",
                "alarm": f"06:{n:02}:00",
            }
            for n in range(30)
        ]
    )
    frame.iloc[3] = ""
    config = resolve_config(load_family("vae"), {"data": frame}, None)
    preprocessor = prepare(config).spec.preprocessor
    [block] = preprocessor.stream(frame, ReadOptions(), ())
    drawn = {name: values.astype(np.float64) for name, values in block.feeds.items()}
    assert pd.DataFrame(preprocessor.inverse_transform(drawn)).to_dict() == frame.to_dict()
