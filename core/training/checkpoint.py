"""All that the shared loop needs to go on after a stop as if there had been none.

No generator's state is stored: each epoch is seeded afresh from the run's seed and its number.
"""

import json
from dataclasses import dataclass, field

import safetensors
import safetensors.torch

from mltk.core import files
from mltk.core.runs import store
from mltk.core.training.job import Job
from mltk.core.training.optimizers import Optimizer
from mltk.core.training.weights import MovingAverage, Weights


@dataclass
class State:
    job: Job
    stage: int  # Which call of `fit` this is.
    optimizer: Optimizer
    average: MovingAverage
    best: Weights = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)  # Of this stage alone.

    def save(self) -> None:
        if self.job.scratch or not self.job.world.is_main:
            return
        parts = {
            "model": self.job.model.state_dict(),
            "average": self.average.weights,
            "best": self.best,
            "optimiser": self.optimizer.state_dict(),
        }
        tensors = {
            f"{part}/{name}": value.to("cpu", copy=True).contiguous()
            for part, values in parts.items()
            for name, value in values.items()
            if value is not None
        }
        notes = {"stage": self.stage, "history": self.history, "log": self.job.history}
        text = json.dumps(notes | {"choices": self.job.choices})
        content = safetensors.torch.save(tensors, {"mltk": text})
        files.write(self.job.folder / store.CHECKPOINT, content)

    def restore(self) -> bool:
        """Take up the run's checkpoint, if it is of this stage. False if it is of a later one."""
        path = self.job.folder / store.CHECKPOINT
        if not path.exists():
            return True
        parts: dict[str, Weights] = {"model": {}, "average": {}, "best": {}, "optimiser": {}}
        with store.reading(path), safetensors.safe_open(path, "pt") as stored:
            notes = json.loads(stored.metadata()["mltk"])
            self.job.choices.update(notes.get("choices", {}))
            if notes["stage"] != self.stage:
                return bool(notes["stage"] < self.stage)
            self.history = notes["history"]
            self.job.rewind(notes["log"])
            for key in stored.keys():  # noqa: SIM118 (not a dictionary)
                part, name = key.split("/", 1)
                parts[part][name] = stored.get_tensor(key).clone()
        self.job.model.load_state_dict(parts["model"])
        self.best = parts["best"]
        for name, value in parts["average"].items():
            self.average.weights[name].copy_(value)
        self.optimizer.load_state_dict(parts["optimiser"])
        return True
