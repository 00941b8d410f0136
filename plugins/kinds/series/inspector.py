"""What is shown of series."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mltk.plugins import Examples, Feeds, Inspector, inform, listing, text_columns
from mltk.plugins.kinds.series.preprocessor import SeriesPreprocessor

if TYPE_CHECKING:
    from torch import Tensor

    from mltk.plugins import Batch, Dataset


class SeriesInspector(Inspector):
    preprocessor: SeriesPreprocessor

    def log_summary(self, train: Dataset) -> None:
        lengths = self.preprocessor.lengths
        inform(f"Channels: {listing((channel.name for channel in self.preprocessor.channels), 20)}")
        inform(f"Steps: {lengths.usual:,} on average, and {lengths.longest:,} at most.")

    def describe_inputs(self) -> dict[str, str]:
        names = listing(channel.name for channel in self.preprocessor.channels)
        return {"values": f"{names}; NaN if missing", "lengths": "the steps before the padding"}

    def preview(self, examples: Examples) -> Feeds:
        series = self.preprocessor
        return text_columns(examples, series.id, series.time if series.each_step else None)

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        import torch

        steps, lengths = batch.inputs[0], batch.inputs[1][:, None]
        moments = [lengths, steps.sum(1) / lengths, steps.square().sum(1) / lengths]
        return ["length", *self.preprocessor.shape.channels * 2], torch.cat(moments, 1)
