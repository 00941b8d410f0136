"""Reads a finished run's data again, for commands that measure it or retrain."""

from mltk.core import runs
from mltk.core.config import read_config
from mltk.core.errors import MltkError, hushed, notice
from mltk.core.readers.tables import Data, path_of
from mltk.core.trained import Trained
from mltk.core.training.prepare import Prepared, prepare
from mltk.core.training.request import Request, settle


class DataGoneError(MltkError):
    """A run's data was in memory, or is no longer where it was."""


def reopen(
    trained: Trained, data: Data | None = None, test: Data | None = None
) -> tuple[Request, Prepared]:
    """With the run's own schema and split. `data` stands in for what it was trained on."""
    config, record = trained.path / runs.CONFIG, trained.record
    stored = read_config(config)
    for part in record["data"].keys() & {"data", "valid"}:
        if (part == "data" and (data is not None or record["example"])) or exists(stored.get(part)):
            continue
        place = f"was in {stored[part]}, which is gone" if part in stored else "was in memory"
        mend = "Name it with --data." if part == "data" else "Train with it in a file that stays."
        raise DataGoneError(f"The run's {'validation ' * (part == 'valid')}data {place}. {mend}")
    with hushed():
        request = settle(trained.family, {"data": data, "test": test}, config)
        if test is None:
            request.sources.pop("test", None)
        prepared = prepare(
            trained.family, request.kind, request.sources, request.values, trained.blueprint
        )
    if request.fingerprints()["data"]["sha256"] != record["data"]["data"]["sha256"]:
        notice(
            "The data is not what the run had, so some validation rows may have been trained on."
        )
    return request, prepared


def exists(data: object) -> bool:
    try:
        return path_of(data, stem=True) is not None
    except MltkError:
        return False
