"""Forecasts: what comes next in one series or many, from a table with a row for each step."""

from mltk.plugins import Components, Kind, Recipe
from mltk.plugins.kinds.forecast.options import ForecastOptions

_PARTS = Components(
    f"{__name__}.reader:ForecastReader",
    f"{__name__}.preprocessor:ForecastPreprocessor",
    f"{__name__}.adapter:ForecastAdapter",
    f"{__name__}.inspector:ForecastInspector",
)
KIND = Kind(
    name="forecast",
    summary="Series whose next steps are to be predicted.",
    options=ForecastOptions,
    batch_sizes=(1, 32, 256),
    order=6,
    levels={"horizon": _PARTS},
    requires="horizon",
    recipe=Recipe(
        f"{__name__}.layers:Forecaster",
        f"{__name__}.shape:forecast_training",
        f"{__name__}.training:fit_forecaster",
    ),
)
