"""An epoch of `mlp` on a large generated table: its memory, and its rate from the cache."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from common import run_command

import mltk
from mltk.core.contract.family import load_family
from mltk.core.data.dataset import Dataset
from mltk.core.training.config import resolve_config
from mltk.core.training.prepare import prepare
from mltk.core.training.setup import new_job

_PART = 500_000  # Rows.
_TURN = 10  # Steps, after which the other side is timed.
_NARROW = {"widths": 32, "bins": 0, "batch_size": 4096}


def write(folder: Path, rows: int) -> None:
    """Write 27 numbers, 2 categories and a class, with all the rows of one class first."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for start in range(0, rows, _PART):
        label = np.arange(start, min(rows, start + _PART)) >= rows // 2
        values = random.standard_normal((27, len(label)), np.float32)
        values[:4] += label  # At best, 84.1% can be told apart.
        table = {f"x{number}": column for number, column in enumerate(values)}
        for name in ("shop", "city"):
            levels = pa.array([f"{name} {number}" for number in range(50)])
            table[name] = levels.take(random.integers(50, size=len(label)))
        table["label"] = pa.array(["no", "yes"]).take(label.astype(int))
        path = folder / f"part-{start // _PART:04}.parquet"
        pq.write_table(
            pa.table(table), path, use_dictionary=["shop", "city", "label"], compression="none"
        )


def rates(data: Path, options: dict[str, Any], most: int) -> None:
    """Time an epoch, or its first steps, on the cache and on the same tensors in memory."""
    config = resolve_config(load_family("mlp"), {"data": data, **options}, None)
    with new_job(config, prepare(config), torch.device("cpu")) as job:
        inputs, target = job.train.batch(torch.arange(len(job.train)))
        held = Dataset({n: t.numpy() for n, t in inputs.as_dict().items()}, target.numpy())
        optimizer = torch.optim.AdamW(job.model.parameters(), fused=True)
        size, seconds = job.training.batch_size, [0.0, 0.0]
        epochs = [(batch for batch in d.batches(size, shuffle=True)) for d in (job.train, held)]
        for _ in range(0, min(most, held.steps(size)), _TURN):
            for side, batches in enumerate(epochs):
                began = time.process_time()
                for batch in itertools.islice(batches, _TURN):
                    optimizer.zero_grad()
                    job.loss(batch).backward()
                    optimizer.step()
                seconds[side] += time.process_time() - began
    print(f"The cache runs at {seconds[1] / seconds[0]:.0%} of the rate in memory.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[2_000_000, 20_000_000])
    parser.add_argument("--narrow", action="store_true", help="a network that takes little time")
    parser.add_argument("--rate-rows", type=int, default=2_000_000, help="0 to leave that out")
    parser.add_argument("--rate-steps", type=int, default=10_000, help="the most to time")
    given = parser.parse_args()
    options = _NARROW if given.narrow else {}
    for rows in given.rows:
        with tempfile.TemporaryDirectory() as folder:
            write(data := Path(folder, "data"), rows)
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            cost = run_command(
                "train", "mlp", data, "--epochs", 1, "--out", run := Path(folder, "run"), *flags
            )
            epoch, valid = mltk.Run(run).history[0]["seconds"], mltk.Run(run).metrics["valid"]
            print(
                f"{rows:,} rows: {cost}; the epoch {epoch:.0f} s; accuracy {valid['accuracy']:.3f}",
                flush=True,
            )
    if given.rate_rows:
        with tempfile.TemporaryDirectory() as folder:
            write(data := Path(folder, "data"), given.rate_rows)
            rates(data, options, given.rate_steps)


if __name__ == "__main__":
    main()
