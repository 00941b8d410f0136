"""Two files whose lines belong together, such as `train.en` and `train.de`."""

from pathlib import Path

import numpy as np

from mltk.plugins import MltkError, ReadOptions, Source, Table, text_array


def stem_of(path: Path, pair: tuple[str, ...]) -> Path:
    """Return the name without its ending, if one of the two files was named."""
    plain = Path(str(path).removesuffix(".gz"))
    return plain.with_suffix("") if path.is_file() and plain.suffix[1:] in pair else path


def file_of(stem: Path, ending: str) -> Path | None:
    names = (Path(f"{stem}.{end}{gz}") for end in (ending, ending.lower()) for gz in ("", ".gz"))
    return next(filter(Path.is_file, names), None)


def read_aligned(path: Path, pair: tuple[str, ...], reading: ReadOptions) -> Table:
    """Read the files as a table with a column for each ending."""
    stem, sides = stem_of(path, pair), {}
    if pair[0] == pair[1]:
        raise MltkError(f"--pair takes two different endings, not {pair[0]!r} twice.")
    for ending in pair:
        if (file := file_of(stem, ending)) is None:
            raise MltkError(
                f"There is no {stem}.{ending}, plain or gzipped. Check DATA and --pair."
            )
        sides[file] = list(Source(file, reading).records())
    (one, first), (other, second) = sides.items()
    for longer, shorter in ((first, second), (second, first)):
        while len(longer) > len(shorter) and not longer[-1].strip():
            longer.pop()
    if len(first) != len(second) or not first:
        raise MltkError(
            f"{one} has {len(first):,} lines and {other} has {len(second):,}. "
            "Each line of one needs its partner on the same line of the other."
        )
    cells = dict(zip(pair, map(text_array, (first, second)), strict=True))
    return Table(Source(stem, reading), cells, 1 + np.arange(len(first)))
