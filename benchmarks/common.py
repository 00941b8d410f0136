"""What the benchmarks share: the data folder, the test split, and one timed run."""

import argparse
import logging
import re
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

import mltk


def arguments(description: str | None, cases: list[str]) -> argparse.ArgumentParser:
    logging.getLogger("mltk").setLevel(logging.ERROR)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    if cases:
        parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    return parser


def run_command(*words: object) -> str:
    """Run `mltk`, on Linux. Return its time and its peak memory, apart from the page cache."""
    began, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-m", "mltk", *map(str, words)], stdout=sys.stderr)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max(peak, sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))))
        time.sleep(0.02)
    assert not process.returncode, words
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return (
        f"{time.perf_counter() - began:.0f} s ({cpu:.0f} s of CPU) and {peak * 1024 / 1e9:.2f} GB"
    )


def unpack(data: Path, name: str, scratch: Path) -> Path:
    with tarfile.open(next((data / name).glob("*.tar.gz"))) as archive:
        archive.extractall(scratch / name, filter="data")
    return next((scratch / name).iterdir())


def split(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For a set with no split of its own, the test rows are those whose index divides by 5."""
    test = frame.index % 5 == 0
    return frame[~test], frame[test]


def measure(
    family: str, train: Any, test: Any, out: Path | None = None, **options: Any
) -> dict[str, Any]:
    """Train, export, and score the exported file. `seconds` is for reading and training."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = mltk.train(family, train, out=out or folder, overwrite=True, **options)
        seconds = time.perf_counter() - start
        return {**mltk.load(mltk.export(run)).evaluate(test), "seconds": seconds}
