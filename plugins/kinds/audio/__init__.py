"""Sound: clips in a folder for each class, or named in a table."""

from dataclasses import dataclass, replace

from mltk.plugins import Components, Kind, Recipe, option

SUFFIXES = (
    *("wav", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "au", "caf"),
    *("m4a", "aac", "wma"),  # Not read, but to pass them over would hide a phone's recordings.
)


@dataclass(frozen=True)
class AudioOptions:
    audio_column: str | None = option(None, "A table's column of clips, if it is not found.")
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
    sample_rate: int | None = option(
        None,
        "From scratch, resample to this rate, in Hz. By default the clips' own, up to 16,000.",
        min=8000,
        max=192_000,
    )
    keep_level: bool = option(False, "Let loudness count. By default, all clips are made as loud.")
    augment: bool | None = option(
        None, "Vary the clips in training. By default, in the ways that do not change the answers."
    )


@dataclass(frozen=True)
class AudioColumnOptions:
    """For sound as a further input of a table."""

    audio_column: tuple[str, ...] = option(
        (), "Read this column as clips' file names, if it is not found. Repeatable."
    )


_PARTS = Components(
    f"{__name__}.reader:AudioReader",
    f"{__name__}.preprocessor:AudioPreprocessor",
    f"{__name__}.adapter:AudioAdapter",
    f"{__name__}.inspector:AudioInspector",
)
_LEVELS = {"example": _PARTS, "density": replace(_PARTS, reader=f"{__name__}.reader:NormalReader")}
_PRETRAINED = f"{__name__}.preprocessor:PretrainedAudioPreprocessor"
KIND = Kind(
    name="audio",
    summary="Sound, in folders or named in a table.",
    options=AudioOptions,
    batch_sizes=(1, 8, 32),
    order=2,
    suffixes=SUFFIXES,
    packages=("soundfile",),
    levels=_LEVELS,
    pretrained={level: replace(own, preprocessor=_PRETRAINED) for level, own in _LEVELS.items()},
    pretrained_family="cnn",
    recipe=Recipe(
        f"{__name__}.network:build_network",
        f"{__name__}.training:default_training",
        f"{__name__}.training:fit_network",
        f"{__name__}.network:export_network",
    ),
    featurizer=f"{__name__}.featurizer:AudioFeaturizer",
    input_options=AudioColumnOptions,
)
