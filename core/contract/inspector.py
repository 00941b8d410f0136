"""What a kind shows of its data: in training's log, `inspect`, the report and a diagnosis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from mltk.core.data.examples import Examples, evenly_spaced
from mltk.core.data.privacy import Privacy
from mltk.core.data.profile import Bounds, Histogram
from mltk.core.errors import MltkError, inform, listing, silenced
from mltk.core.onnx.ports import Array, Feeds, Output

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from mltk.core.data.dataset import Batch, Dataset

_PROFILED = 10_000  # Training examples.


@dataclass(frozen=True)
class Inspector:
    """What the log, `inspect`, the report, `diagnose` and `drift` show of a kind's data."""

    preprocessor: Any
    held_out: ClassVar[bool] = False  # Whether its profile must be of validation examples.

    def log_summary(self, train: Dataset) -> None:
        """Tell the user how the data was understood, and of anything suspicious in it."""
        inform(f"Inputs: {listing(port.name for port in self.preprocessor.inputs)}")

    def describe_inputs(self) -> dict[str, str]:
        """Return a line on what each of the file's inputs holds."""
        return {}

    def preview(self, examples: Examples) -> Feeds:
        """Return columns of text or of pixels that show examples. None is one the user dropped."""
        return {}

    def pictures(
        self, flag: str, feeds: Feeds, answers: Feeds, outputs: Mapping[str, Output]
    ) -> list[Image]:
        """Return a picture of each example's answers, for `predict --draw` or `--masks`."""
        raise MltkError(f"--{flag} is for a model of boxes, masks or defects, and this is none.")

    def features(self, batch: Batch) -> tuple[list[str], Tensor]:
        """Return some named numbers for each example, by which to tell two data sets apart."""
        values = batch.inputs[0].float()
        while values.ndim > 2:  # Over steps or pixels, whose number may differ between batches.
            values = values.mean(1)
        return [f"{batch.inputs.names[0]} {n}" for n in range(values.shape[1])], values

    def monitored(self, feeds: Feeds) -> Feeds:
        """Return, from the file's inputs, the named values to watch: one of each an example."""
        return {}

    def profiled(self, feeds: Feeds) -> Feeds:
        """Return those, and any others that are worth working out only to look for drift."""
        return self.monitored(feeds)

    def bounds(self) -> dict[str, Bounds]:
        """Return what the preprocessor knows of those values."""
        return {}

    def reference(self, examples: Examples) -> Feeds:
        """Return those values for examples as they were read."""
        return {}

    def warn_unknown(self, examples: Examples) -> None:
        """Tell the user of categories or words in these examples that the preprocessor lacks."""

    def profile(
        self, examples: Examples, units: Array | None, privacy: Privacy
    ) -> dict[str, Histogram]:
        """Describe each watched value. Examples with one of the `units` are not independent."""
        rows, bounds = evenly_spaced(len(examples), _PROFILED), self.bounds()
        with silenced():  # Whatever decoding has to say, it has said.
            columns = self.reference(examples.take(rows))
        units, histograms = None if units is None else units[rows], {}
        for name, values in columns.items():
            own = privacy.take(rows) if len(values) == len(rows) else Privacy(privacy.min_rows)
            known = bounds[name].levels if name in bounds else ()
            histograms[name] = Histogram.of(values, known, own).among(values, units)
        return histograms

    def column_masks(self) -> dict[str, list[list[bool]]]:
        """If the tensors are a table: return which of each one's columns come from each input."""
        return {}


def text_columns(examples: Examples, *names: str | None) -> Feeds:
    return {n: examples.table[n].texts() for n in names if n and n in examples.table.cells}
