"""After validation on the latest rows: fits once more, on all the rows, as validation chose."""

import time
from dataclasses import replace

from mltk.core.errors import inform, silenced
from mltk.core.files import temporary_folder
from mltk.core.training.config import TrainConfig
from mltk.core.training.job import Job
from mltk.core.training.prepare import PreparedData, prepare_all
from mltk.core.training.setup import new_job, run_job

FIRST_SHARE = 0.6  # Of --max-time, for the fit that is validated.


def has_rows_to_learn(prepared: PreparedData) -> bool:
    """Say whether rows were held out that the user did not ask to keep apart, and can be learnt."""
    kept_apart = prepared.task.valid_fraction or not prepared.split.drawn
    own_way = prepared.split.folds or prepared.plan.by_kind
    # With no loss of its own, a head could not judge the second fit by the first one's outputs.
    return prepared.spec.head.has_loss and not (kept_apart or own_way)


def refit(config: TrainConfig, validated: Job, prepared: PreparedData) -> tuple[Job, PreparedData]:
    """Return the job that has learnt from every row, and its data. The preprocessor is new too."""
    with silenced():
        whole = prepare_all(config, prepared)
    inform(
        f"Fitting again on all {len(whole.datasets['train']):,} examples, as validation chose. "
        "Its figures are from before that; --valid-fraction keeps its rows apart."
    )
    with (
        silenced(),
        temporary_folder() as folder,
        new_job(config, whole, validated.device) as job,
    ):
        job = replace(job, folder=folder, scratch=True)
        job = replace(job, refitting=True, choices=validated.choices)
        left = job.max_time - (time.monotonic() - validated.started) - prepared.encoding_seconds
        run_job(job := job.with_time_limit(max(left, (1 - FIRST_SHARE) * job.max_time)))
    job.model.eval()
    return job, whole
