"""Boxes, masks and defects: `auto` on each set, scored on the exported file and on unseen photos.

The part that is scored is never given to training, which holds out its own validation photos.
"""

import json
import statistics
import tempfile
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnxruntime
from common import arguments, run_command, unpack
from PIL import Image

import mltk

SETS = {  # The part that is scored, and --max-time.
    "aquarium": ("valid", 600),
    "bccd": ("test", 600),
    "raccoon": ("test", 600),
    "crackforest": ("test", 600),
    "cwfid": ("test", 600),
    "mvtec_bottle": ("test", 120),
    "magnetic_tile": ("test", 120),
}


def photos_in(folder: Path) -> list[np.ndarray]:
    files = sorted(folder.rglob("*.jpg"))[:30]
    return [np.asarray(Image.open(file).convert("RGB")) for file in files]


def milliseconds(answer: Any, photos: list[np.ndarray]) -> float:
    """Return the median time from one decoded photo to its answer."""
    times = []
    for photo in photos:
        began = perf_counter()
        answer(photo)
        times.append(perf_counter() - began)
    return 1000 * statistics.median(times[1:])


def stock(file: Path) -> Any:
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return lambda photo: session.run(None, {"image": photo[None]})


def measure(root: Path, scored: str, out: Path, *words: object) -> None:
    valid = ("--valid", root / "val") if (root / "val").is_dir() else ()
    cost = run_command("train", "auto", root / "train", *valid, "--out", out, "--overwrite", *words)
    model = mltk.load(file := mltk.export(out))
    scores, image = model.evaluate(root / scored), model.metadata["schema"]["image"]
    figures = {name: scores[name] and round(scores[name], 3) for name in scores["baseline"]}
    encoder = model.metadata.get("pretrained", {}).get("name", "no encoder")
    print(
        f"{root.name} {' '.join(map(str, words))}: {json.dumps(figures)}; {encoder} at "
        f"{image['height']}x{image['width']}; trained in {cost}; "
        f"{milliseconds(stock(file), photos_in(root / scored)):.0f} ms a photo; "
        f"{file.stat().st_size / 1e6:.0f} MB",
        flush=True,
    )


def tenfold(root: Path, out: Path) -> None:
    """Train on ten links to each of a YOLO set's photos, for the memory that it takes."""
    for file in (root / "train").glob("*/*"):
        for copy in range(10):
            link = out / "tenfold" / file.parent.name / f"{copy}-{file.name}"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
    words = ("--max-time", 240, "--out", out / "tenfold-run")
    print(f"{root.name}, ten times over: {run_command('train', 'auto', out / 'tenfold', *words)}")


def main() -> None:
    parser = arguments(__doc__, list(SETS))
    parser.add_argument("--max-time", type=float, help="in the place of each set's own")
    parser.add_argument("--tenfold", action="store_true", help="measure memory on aquarium")
    parser.add_argument("--runs", type=Path, help="keep the runs in this folder")
    given, words = parser.parse_known_args()  # Any others are for `mltk train`.
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if given.tenfold:
            tenfold(unpack(given.data, "aquarium", scratch), scratch)
            return
        for name in given.only:
            (scored, seconds), out = SETS[name], (given.runs or scratch / "runs") / name
            root = unpack(given.data, name, scratch)
            measure(root, scored, out, "--max-time", given.max_time or seconds, *words)


if __name__ == "__main__":
    main()
