"""`mltk.train`: from data to a finished run folder, with its report."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mltk.api.run import Run
from mltk.core.analysis.report import page
from mltk.core.arguments import checked
from mltk.core.contract.family import load_family
from mltk.core.errors import silenced
from mltk.core.files import temporary_folder
from mltk.core.io.tables import Data
from mltk.core.registry import Builder
from mltk.core.runs import lifecycle, store
from mltk.core.runs.loading import PathLike, TrainedRun
from mltk.core.training.config import resolve_config, resolve_resumed, stopped_run
from mltk.core.training.delegation import delegate
from mltk.core.training.distillation import Cost
from mltk.core.training.distributed import World
from mltk.core.training.pipeline import run_training


@checked
def train(
    family: str | Builder,
    data: Data | None = None,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    plugin: PathLike | None = None,
    from_: PathLike | None = None,
    **options: Any,
) -> Run:
    """Train a model of one family, and return its run.

    Args:
        family: A name that `mltk plugins` lists; or your own function or class, which is called
            with `shape` and `head` as `mltk_build` is.
        data: A path or a DataFrame. With none, the family's built-in example.
        valid: Examples to validate on. With none, a part of `data` is held out.
        test: Examples to score once, after training.
        out: The run folder. By default `runs/<family>-<data name>`, numbered if that exists.
        config: A TOML file of options, which the arguments beat.
        resume: Go on with the stopped run in `out`, or else with the newest one.
        overwrite: Replace the run in `out`.
        plugin: A Python file that holds the family.
        from_: A finished run, whose preprocessor and weights to start from.
        **options: Any flag of `mltk train FAMILY`, such as `target="Churn"` or `batch_size=64`.
    """
    loaded = load_family(family, plugin)
    given = {"data": data, "valid": valid, "test": test, "from": from_, **options}
    folder = None if out is None else Path(out).expanduser()
    file = None if config is None else Path(config).expanduser()
    asked_for = loaded.name
    if other := delegate(loaded, given, file):
        (loaded, given), file = other, None
    world = World.join()
    with ExitStack() as stack:
        if not world.is_main:  # It works in a folder that no one will see.
            stack.enter_context(silenced())
            folder = stack.enter_context(temporary_folder())
        if resume:
            folder = stopped_run(loaded, given, folder) if world.is_main else folder
            assert folder
            _share_stopped_run(world, store.training_folder(folder))
            resolved = resolve_resumed(loaded, given, file, folder)
        else:
            if folder is not None:
                lifecycle.check_free(folder, overwrite)
            resolved = resolve_config(loaded, given, file)
        run = run_training(
            resolved,
            folder,
            resume=resume,
            overwrite=overwrite,
            refuse_unused=not resume,
            world=world,
            report=page.write,
            prefix=asked_for,
            measure=_cost,
        )
    return Run(Path(os.fsdecode(world.broadcast(os.fsencode(run)))))


def _cost(trained: TrainedRun) -> Cost:
    from mltk.exports.onnx.assemble import Assembly  # Few trainings need the exporter.

    return Assembly(trained).cost()


def _share_stopped_run(world: World, folder: Path) -> None:
    """Send the main process's files to the others, so the machines need no disk in common."""
    for name in (store.RECORD, store.CONFIG, store.CHECKPOINT) if world.size > 1 else ():
        path = folder / name
        content = world.broadcast(path.read_bytes() if path.exists() else b"")
        if content and not world.is_main:
            path.write_bytes(content)
