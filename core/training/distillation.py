"""`--max-latency`: if the model is too slow, it teaches smaller ones, and the best is kept.

A pupil is the same family on another of the kind's preprocessors, which names a smaller encoder.
It learns the teacher's outputs, for the examples with a target and for those without.
"""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mltk.core.contract.preprocessor import Pupil
from mltk.core.contract.scorer import headline_metric
from mltk.core.data.examples import Examples, evenly_spaced
from mltk.core.errors import MltkError, inform, notice, silenced
from mltk.core.files import temporary_folder
from mltk.core.onnx.ports import Array
from mltk.core.options import options_of
from mltk.core.runs.loading import TrainedRun, build
from mltk.core.settings import Training
from mltk.core.training.config import TrainConfig
from mltk.core.training.job import Job
from mltk.core.training.loop import mean_loss
from mltk.core.training.prepare import PreparedData, prepare_held
from mltk.core.training.scoring import network_outputs, score
from mltk.core.training.setup import new_job, run_job
from mltk.core.training.unlabelled import numbered
from mltk.core.training.weights import Weights, snapshot

_TEACHER_SHARE, _LESSONS_SHARE = 0.7, 0.15  # Of --max-time: to train it, and for it to answer.
_FEW = 3000  # Examples, from which a pupil may fall well short of its teacher.
_LEAST_SECONDS = 30  # For each fit of a pupil. One that is cut shorter is of no use.
_FEWEST_ANSWERED, _TIMED = 1000, 64  # Unlabelled examples, and those that show their pace.


class Cost(NamedTuple):
    """Of a whole exported file: the time for one example on one thread, and the size."""

    milliseconds: float
    megabytes: float


Measure = Callable[[TrainedRun], Cost]
Fit = tuple[Job, PreparedData]


@dataclass(frozen=True)
class Distillation:
    """The pupils that are fast enough. They are timed before anything is trained."""

    teacher_cost: Cost
    pupils: list[tuple[Pupil, Cost]]
    _validated: Weights = field(default_factory=dict)  # The teacher's, if it was fitted again.

    @staticmethod
    def plan(
        config: TrainConfig, prepared: PreparedData, measure: Measure
    ) -> "Distillation | None":
        """Return None if there is no limit, or if the model meets it as it is."""
        task, spec = prepared.task, prepared.spec
        if not (limit := task.max_latency):
            return None
        if not (series := spec.preprocessor.pupils(prepared.all_examples(), task)):
            return None

        def cost_of(pupil: Pupil) -> Cost:
            own = replace(spec, preprocessor=pupil.preprocessor)
            with silenced(), torch.random.fork_rng(devices=[]):
                model = build(config.family, config.options, own).eval()
                run = TrainedRun(Path(), {}, config.family, config.options, own, model, sample)
                return measure(run)

        sample = prepared.sample
        teacher = fastest = cost_of(Pupil("", spec.preprocessor))
        took = f"The model takes {teacher.milliseconds:.3g} ms for an example on one core"
        if teacher.milliseconds <= limit:
            inform(f"{took}, which is within --max-latency.")
            return None
        if config.start:
            raise MltkError(f"{took}, and --from keeps it as it is. Train afresh, or allow more.")
        if task.weight or spec.head.soft_target(torch.zeros(1, spec.head.outputs)) is None:
            why = "--weight" if task.weight else f"the task '{task.task}'"
            raise MltkError(f"{took}, and with {why} it cannot teach a faster one. Allow more.")
        fitting = []
        for pupils in series:
            for pupil in pupils:
                fastest = min(fastest, cost := cost_of(pupil))
                if cost.milliseconds <= limit:
                    fitting.append((pupil, cost))
                    break
        if not fitting:
            raise MltkError(
                f"No model answers an example within --max-latency {limit:g}. The fastest takes "
                f"{fastest.milliseconds:.3g} ms on one core, with the preprocessing."
            )
        notice(f"{took}, so it will teach {' and '.join(pupil.name for pupil, _ in fitting)}.")
        return Distillation(teacher, fitting)

    def teacher_job(self, job: Job) -> Job:
        """Return the job with its share of the time, and keeping the weights that it validates."""
        job = job.with_time_limit(_TEACHER_SHARE * job.max_time)
        return replace(job, before_refit=lambda: self._validated.update(snapshot(job.model)))

    def teach(self, config: TrainConfig, first: Fit, last: Fit) -> tuple[Fit, Fit]:
        """Return the best pupil as it was validated, and as it is to be stored.

        Those learn from the teacher's `first` fit and from its `last`. So no validation label
        reaches the first.
        """
        teacher, prepared = first
        refitted, taught = bool(self._validated) or last is not first, _summary(first, last)
        lessons = _Lessons.of(config, first, last, self._validated)
        loop = {option.name for option in options_of(Training)} - {"max_time"}
        values = {name: value for name, value in config.values.items() if name not in loop}
        config = replace(config, values=values, plan=prepared.plan)
        # The fit that is validated stands for the last one only if both have as long.
        left = teacher.started + config.max_time - time.monotonic()
        seconds = max(_LEAST_SECONDS, left / (len(self.pupils) + refitted))

        tried = []
        for place, (pupil, _) in enumerate(self.pupils):
            inform(f"Teaching {pupil.name}.")
            with silenced():
                own = prepare_held(config, replace(prepared.spec, preprocessor=pupil.preprocessor))
            own = replace(own, plan=prepared.plan, unlabelled=None)
            fit = lessons.learn(config, own, teacher, seconds), own
            tried.append((mean_loss(fit[0], fit[0].valid), place, fit))
        _, place, validated = min(tried)
        (job, own), final, (pupil, cost) = validated, validated, self.pupils[place]
        if refitted:
            inform("Teaching it again, by the teacher that has learnt the validation examples too.")
            final = lessons.learn(config, own, teacher, seconds, final=True), own

        both = {
            "teacher": {"name": "the teacher", **taught, **self.teacher_cost._asdict()},
            "pupil": {"name": pupil.name, **_summary(validated, final), **cost._asdict()},
        }
        notice(_comparison(both))
        if len(lessons.examples) < _FEW:
            notice(
                f"It learnt from only {len(lessons.examples):,} examples. More, which need no "
                "label, would bring it nearer to its teacher."
            )
        origin = own.spec.preprocessor.origin
        job.record.update(teacher.record, distillation=both, pretrained=origin and asdict(origin))
        return (replace(job, folder=teacher.folder), own), final


@dataclass(frozen=True)
class _Lessons:
    """A teacher's outputs for some examples: as it was validated, and as it ended."""

    examples: Examples
    validated: torch.Tensor
    final: torch.Tensor

    @staticmethod
    def of(config: TrainConfig, first: Fit, last: Fit, earlier: Weights) -> "_Lessons":
        """`earlier` has the weights that were validated, if the first fit went on to learn more."""
        prepared, refitted = first[1], bool(earlier) or last is not first

        def answer(fit: Fit, examples: Examples) -> tuple[torch.Tensor, Array]:
            job, preprocessor = fit[0], fit[1].spec.preprocessor
            with silenced():
                loaded = preprocessor.load(examples)
            data = numbered(loaded, preprocessor, config.resolve(config.kind.options()))
            outputs = network_outputs(job.model, job.head, data.to(job.device), 32)
            return torch.from_numpy(outputs), loaded.table.rows

        if pool := prepared.unlabelled:
            every, began = prepared.all_examples(), time.perf_counter()
            answer(last, some := every.take(evenly_spaced(len(every), _TIMED)))
            each = (1 + refitted) * (time.perf_counter() - began) / len(some)
            affordable = max(_FEWEST_ANSWERED, _LESSONS_SHARE * config.max_time / each)
            most = int(min(len(pool), affordable))
            if most < len(pool):
                notice(f"--max-time lets the teacher answer {most:,} of the rows with no target.")
            prepared = replace(prepared, unlabelled=pool.take(evenly_spaced(len(pool), most)))
        examples = prepared.all_examples(with_valid=refitted)
        inform(f"The teacher is answering {len(examples):,} examples for its pupil.")
        final, rows = answer(last, examples)
        if earlier:
            first[0].model.load_state_dict(earlier)
        validated = answer(first, examples)[0] if refitted else final
        readable = np.flatnonzero(np.isin(examples.table.rows, rows))
        return _Lessons(examples.take(readable), validated, final)

    def learn(
        self,
        config: TrainConfig,
        prepared: PreparedData,
        teacher: Job,
        seconds: float,
        final: bool = False,
    ) -> Job:
        """Fit a pupil. The `final` one learns from the final teacher, and on all the examples."""
        held = prepared.split.held_out if self.validated is not self.final and not final else []
        rows = np.flatnonzero(~np.isin(self.examples.table.rows, held))
        preprocessor, device = prepared.spec.preprocessor, teacher.device
        loaded = preprocessor.load(self.examples.take(rows))
        data = numbered(loaded, preprocessor, config.resolve(config.kind.options()))
        prepared = replace(prepared, datasets=prepared.datasets | {"train": data})
        with silenced(), temporary_folder() as folder, new_job(config, prepared, device) as job:
            outputs = (self.final if final else self.validated)[rows].to(device)
            job = replace(job, folder=folder, scratch=True, teacher_outputs=outputs)
            run_job(job := job.with_time_limit(seconds))
        job.model.eval()
        return job


def _summary(validated: Fit, final: Fit) -> dict[str, Any]:
    with silenced():
        _, metrics, _ = score(validated, final)
    metric = headline_metric(metrics["valid"])
    return {"metric": metric, "scores": {part: own[metric] for part, own in metrics.items()}}


def _comparison(both: dict[str, dict[str, Any]]) -> str:
    first = both["teacher"]
    header = [*(f"{part} {first['metric']}" for part in first["scores"]), "ms an example", "MB"]
    lines = ["  ".join(f"{title:>6}" for title in header)]
    for own in both.values():
        cells = [f"{value:.4g}" for value in own["scores"].values()]
        cells += [f"{own['milliseconds']:.3g}", f"{own['megabytes']:.1f}"]
        padded = (cell.rjust(max(6, len(title))) for cell, title in zip(cells, header, strict=True))
        lines.append("  ".join([*padded, own["name"]]))
    return "\n".join([*lines, "The run holds the pupil."])
