"""Forecasts: what comes next in one series or many, from a table with a row for each step."""

from dataclasses import dataclass
from typing import Literal

from mltk.plugins import Components, Kind, Recipe, option

MAX_CONTEXT = 10_000
Absent = Literal["zero", "unknown"]


@dataclass(frozen=True)
class ForecastOptions:
    horizon: int | None = option(None, "Forecast this many steps ahead.", min=1, max=5000)
    id: str | tuple[str, ...] | None = option(
        None, "The column that says which series a row is a step of. Repeatable in a forecast."
    )
    time: str | None = option(None, "The column that orders the steps. By default, the file does.")
    known: tuple[str, ...] = option(
        (), "A column whose future is known, such as a price or a holiday. Repeatable."
    )
    season: tuple[int, ...] = option(
        (), "The steps in a cycle, as in 12 or 24,168; 1 for none. By default, found.", min=1
    )
    context: int | None = option(
        None,
        "The steps of history that a forecast reads. By default, a few seasons.",
        min=2,
        max=MAX_CONTEXT,
    )
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
    numeric: tuple[str, ...] = option((), "Read this column as numbers. Repeatable.")
    categorical: tuple[str, ...] = option((), "Read this column as categories. Repeatable.")
    absent: Absent | None = option(
        None, "What a step with no row means. By default, what the data shows."
    )
    resample: str | None = option(
        None,
        "Sum a log of transactions to even steps: hour, day, week, month, quarter, year, or such "
        "as 15min. With day:mean, average it.",
    )
    holidays: str | None = option(
        None, "Learn the public holidays of this country or region, such as US or DE-BY."
    )

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id or ()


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
