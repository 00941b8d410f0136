"""The recipe for sound: its defaults, and the training of a backbone from scratch."""

import time
from dataclasses import replace

from mltk.plugins import (
    Job,
    MltkError,
    Training,
    fit,
    network_outputs,
    notice,
    silenced,
    snapshot,
    temporary_folder,
)
from mltk.plugins.kinds.audio.augment import WAYS, Augmentation
from mltk.plugins.kinds.audio.dataset import CROP
from mltk.plugins.kinds.audio.frozen import BATCH, datasets_of, fit_gaussian, fit_head, say_refit
from mltk.plugins.kinds.audio.network import AnomalyNetwork, AudioNetwork
from mltk.plugins.kinds.audio.shape import AudioShape
from mltk.plugins.kinds.audio.trials import check_level, safe_ways

_FRAMES = 5_000_000  # That a training from scratch goes through by default, for few clips.
_FEW = 5000  # Examples, up to which a backbone is trained again on those that validated too.
# A published encoder knows real noise and real rooms, and tells made ones from them.
_FOR_FROZEN = ("pitch", "timing", "bandwidth")


def default_training(shape: AudioShape, examples: int) -> Training:
    frames = min(shape.usual, CROP)
    batch_size = max(4, min(32, 8000 // frames, examples // 4))
    return Training(
        epochs=max(5, min(80, _FRAMES // (frames * examples))),
        batch_size=batch_size,
        learning_rate=4e-3,
        weight_decay=0.1,
        warmup=0.1,
        clip=1.0,
        label_smoothing=0.1,
        patience=0,  # The best epochs come last, when the rate has fallen.
    )


def fit_network(job: Job) -> None:
    if getattr(job.options, "max_latency", None):
        notice("Ignoring --max-latency, which is not for this data.")
    if job.warm_start and getattr(job.model, "frozen", False):
        raise MltkError(
            "This model of sound is fitted in one go, so it would forget the old clips. Leave out "
            "--from, and train on the old and the new ones together."
        )
    if isinstance(job.model, AnomalyNetwork):
        fit_gaussian(job, job.model)
        return
    if isinstance(job.model, AudioNetwork) and job.model.frozen:
        fit_head(job, job.model, lambda: safe_ways(job, _FOR_FROZEN))
    else:
        _fit_backbone(job)
    check_level(job)


def _fit_backbone(job: Job) -> None:
    """Run the shared loop; and for few clips once more, with those that validated."""
    (train, valid), start = datasets_of(job), snapshot(job.model)
    train.augmentation = Augmentation(job.shape, safe_ways(job, WAYS), masks=True)
    if not (job.may_refit and len(train) <= _FEW and not job.head.output_names):
        fit(job.with_time_limit(_time_left(job)))
        return
    fit(job.with_time_limit(0.45 * _time_left(job)))
    job.valid_outputs(network_outputs(job.model, job.head, valid, BATCH), refitted=True)
    say_refit(len(train) + len(valid))
    job.model.load_state_dict(start)
    with temporary_folder() as folder, silenced():
        again = replace(job.for_model(job.model, job.seed), folder=folder, scratch=True)
        fit(
            replace(again, train=train.joined(valid), refitting=True).with_time_limit(
                _time_left(job)
            )
        )


def _time_left(job: Job) -> float:
    """Reading the clips counts, but the loop gets a part of --max-time however long that took."""
    return max(0.92 * job.max_time - (time.monotonic() - job.started), 0.3 * job.max_time)
