"""The peers of `forecasts.py`. They need `pip install statsforecast chronos-forecasting`.

Each takes, for every series, its history up to each origin. It returns the forecast and the ends of
an 80% range, as `[histories, 3, horizon]`.
"""

import numpy as np

_LONGEST_REFITTED = 5000  # A fit to a longer history takes seconds, so it serves later origins too.


def auto_ets(series: list[list[np.ndarray]], horizon: int, season: int) -> np.ndarray:
    from statsforecast.models import AutoETS

    answers = []
    for histories in series:
        model = None
        for history in histories:
            if model is None or len(history) <= _LONGEST_REFITTED:
                model = AutoETS(season_length=season).fit(history)
                answer = model.predict(horizon, level=[80])
            else:
                answer = model.forward(history, horizon, level=[80])
            answers.append([answer[name] for name in ("mean", "lo-80", "hi-80")])
    return np.array(answers)


def chronos_bolt(series: list[list[np.ndarray]], horizon: int, season: int) -> np.ndarray:
    """It is not trained on the data, takes no season, and reads the last 2,048 steps."""
    import torch
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-small")
    histories = [torch.tensor(history, dtype=torch.float32) for own in series for history in own]
    batches = (histories[start : start + 16] for start in range(0, len(histories), 16))
    quantiles = [
        pipeline.predict_quantiles(batch, horizon, quantile_levels=[0.5, 0.1, 0.9])[0]
        for batch in batches
    ]
    return torch.cat(quantiles).transpose(1, 2).numpy()


PEERS = {"autoets": auto_ets, "chronos": chronos_bolt}
