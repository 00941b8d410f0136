"""What the tests of the forecast kind share."""

import numpy as np
import pandas as pd

from mltk.core.contract.family import load_family
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.plugins.kinds.forecast.preprocessor import BY_STEP

DAYS = pd.date_range("2023-01-02", periods=400)


def prepared(data, fold=None, family="mlp", **options):
    given = {"data": data, "horizon": 3, **options}
    return prepare(resolve_config(load_family(family), given, None), fold=fold)


def block_for(preprocessor, data):
    [block] = preprocessor.stream(data, ReadOptions(), ())
    return block


def fitted(data, **options):
    return prepared(data, **options).spec.preprocessor


def tensors(preprocessor, data):
    feeds = block_for(preprocessor, data).feeds
    del feeds[BY_STEP]
    return list(Session(preprocessor.to_onnx().SerializeToString()).run(feeds).values())


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count).round(3)


def dates(frequency, start="2019-11-29", **more):
    return pd.date_range(start, periods=63, freq=frequency, **more)
