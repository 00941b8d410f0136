"""All that the shared loop needs to go on after a stop as if there had been none.

No generator's state is stored: each epoch is seeded afresh from the run's seed and its number.
"""

import json
from dataclasses import dataclass, field

import safetensors
import safetensors.torch
import torch

from mltk.core import files, runs
from mltk.core.training.job import Job
from mltk.core.training.weights import Average, Weights


@dataclass
class State:
    job: Job
    stage: int  # Which call of `fit` this is.
    optimiser: torch.optim.Optimizer
    average: Average
    best: Weights = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)  # Of this stage alone.

    def save(self) -> None:
        if self.job._scratch or not self.job._team.leads:
            return
        moments = self.optimiser.state_dict()["state"]
        parts = {
            "model": self.job.model.state_dict(),
            "average": self.average.weights,
            "best": self.best,
            "optimiser": {f"{i}/{k}": v for i, state in moments.items() for k, v in state.items()},
        }
        tensors = {
            f"{part}/{name}": value.to("cpu", copy=True).contiguous()
            for part, values in parts.items()
            for name, value in values.items()
            if value is not None
        }
        notes = {"stage": self.stage, "history": self.history, "log": self.job._history}
        content = safetensors.torch.save(tensors, {"mltk": json.dumps(notes)})
        files.write(self.job.folder / runs.CHECKPOINT, content)

    def restore(self) -> bool:
        """Take up the run's checkpoint, if it is of this stage. False if it is of a later one."""
        path = self.job.folder / runs.CHECKPOINT
        if not path.exists():
            return True
        parts: dict[str, Weights] = {"model": {}, "average": {}, "best": {}, "optimiser": {}}
        with runs.reading(path), safetensors.safe_open(path, "pt") as stored:
            notes = json.loads(stored.metadata()["mltk"])
            if notes["stage"] != self.stage:
                return bool(notes["stage"] < self.stage)
            self.history = notes["history"]
            self.job._rewind(notes["log"])
            for key in stored.keys():  # noqa: SIM118 (not a dictionary)
                part, name = key.split("/", 1)
                parts[part][name] = stored.get_tensor(key).clone()
        self.job.model.load_state_dict(parts["model"])
        self.best = parts["best"]
        for name, value in parts["average"].items():
            self.average.weights[name].copy_(value)
        moments: dict[int, Weights] = {}
        for key, value in parts["optimiser"].items():
            number, name = key.split("/")
            moments.setdefault(int(number), {})[name] = value
        # The fused rules pair a weight with its moments by place in memory, not by index.
        weights = [weight for group in self.optimiser.param_groups for weight in group["params"]]
        for position, state in moments.items():
            for name, value in state.items():
                if name != "step":
                    state[name] = torch.empty_like(weights[position]).copy_(value)
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})
        return True
