"""What is shown of series that are forecast."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mltk.plugins import Examples, Feeds, Inspector, inform, listing, text_columns
from mltk.plugins.kinds.forecast.columns import Role
from mltk.plugins.kinds.forecast.preprocessor import ForecastPreprocessor

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch, Dataset

_TITLES: dict[Role, str] = {
    "known": "Known ahead",
    "past": "Known for the past only",
    "static": "Constant in a series",
}


class ForecastInspector(Inspector):
    preprocessor: ForecastPreprocessor

    def log_summary(self, train: Dataset) -> None:
        for role, title in _TITLES.items():
            if variables := self.preprocessor.with_role(role):
                inform(f"{title}: {listing((variable.name for variable in variables), 20)}")

    def describe_inputs(self) -> dict[str, str]:
        model = self.preprocessor
        steps = f"the last {model.context:,} steps are read"
        steps += f"; each is {model.resampling}" if model.resampling else ""
        steps += f"; a step is {model.frequency}" if model.frequency.schedule else ""
        steps += "; 0 for a step with no row" if model.absent == "zero" else ""
        notes = {
            "target": f"the history, oldest first; {steps}",
            "past": "the history, to the same step as the target's",
            "known": f"the history, and then the next {model.horizon:,} steps",
            "static": "one value for the series",
        }
        described = {
            port.name: notes[variable.role] + ("; NaN if missing" if variable.number else "")
            for port, variable in model.ports.items()
        }
        if time := model.time_port:
            described[time.name] = "the last step's local time, as days since 1970, or NaN"
        return described

    def preview(self, examples: Examples) -> Feeds:
        time = self.preprocessor.time
        columns = text_columns(examples, *self.preprocessor.ids, time)
        return {"origin" if name == time else name: texts for name, texts in columns.items()}

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        import torch

        history = batch.inputs[0]
        moments = [history.nanmean(2), history.diff(dim=2).abs().nanmean(2)]
        return [*self.preprocessor.targets * 2], torch.cat(moments, 1).nan_to_num()
