"""Batches of histories, whose answers become a row for each step ahead."""

from dataclasses import dataclass

from mltk.plugins import PREFIX, Batching, Feeds, Runner, run_in_parts

BY_STEP = f"{PREFIX}by_step"  # Among a block's feeds, if its table has a row for each step.
_BUDGET = 200_000  # Steps of the targets in a batch.


@dataclass
class ForecastBatching(Batching):
    steps: int  # Of the targets, that the network works on for one series.

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        inputs = {name: values for name, values in feeds.items() if name != BY_STEP}
        outputs = run_in_parts(inputs, run, _BUDGET // self.steps)
        return {n: v.ravel() for n, v in outputs.items()} if BY_STEP in feeds else outputs
