"""Reads a finished run's data again, for commands that measure it or retrain."""

from dataclasses import replace

from mltk.core.errors import MltkError, notice, silenced
from mltk.core.io.tables import Data, path_of
from mltk.core.runs import store
from mltk.core.runs.config import SOURCES, TABLES, read_config
from mltk.core.runs.loading import TrainedRun
from mltk.core.training.config import TrainConfig, resolve_config
from mltk.core.training.prepare import PreparedData, prepare
from mltk.core.training.validation.plan import SplitPlan


class DataGoneError(MltkError):
    """A run's data was in memory, or is no longer where it was."""


def reopen(
    trained: TrainedRun,
    data: Data | None = None,
    test: Data | None = None,
    test_table: str | None = None,
    *,
    anew: bool = False,
) -> tuple[TrainConfig, PreparedData]:
    """Prepare the data as the run did. `data` stands in for what it was trained on.

    With `anew`, the preprocessor is fitted again on the training rows, and is not the run's.
    """
    file, record = trained.path / store.CONFIG, trained.record
    stored = read_config(file)
    needed = {*SOURCES} - {"test", *(["data"] if data is not None or record["example"] else ())}
    needed -= {key for key, table in TABLES.items() if stored.get(table) and key not in stored}
    if part := min(
        (p for p in needed & record["data"].keys() if not exists(stored.get(p))), default=""
    ):
        place = f"was in {stored[part]}, which is gone" if part in stored else "was in memory"
        advice = "Name it with --data." if part == "data" else "Train with it in a file that stays."
        what = {"valid": "validation data", "data": "data"}.get(part, f"table of {part}")
        raise DataGoneError(f"The run's {what} {place}. {advice}")
    with silenced():
        if test is None and test_table:
            test = stored.get("data") if data is None else data
        given = {"data": data, "test": test, "test_table": test_table or ""}
        config = resolve_config(trained.family, given, file, reopening=True)
        if test is None and not test_table:
            config.sources.pop("test", None)
        config = replace(config, plan=SplitPlan.of_record(record), reopened=trained.path)
        prepared = prepare(config, None if anew and not config.start else trained.spec)
    config = replace(config, start=None)
    if config.fingerprints()["data"]["sha256"] != record["data"]["data"]["sha256"]:
        notice(
            "The data is not what the run had, so some validation rows may have been trained on."
        )
    return config, prepared


def exists(data: object) -> bool:
    try:
        return path_of(data, stem=True) is not None
    except MltkError:
        return False
