"""`mltk.export`: from a run to a verified file."""

import importlib.metadata
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx

from mltk.core import files, runs
from mltk.core.contract import Event
from mltk.core.errors import MltkError, counted, inform, listing, notice, quoted
from mltk.core.graphs import ports
from mltk.core.heads import Classify, Head, Score
from mltk.core.readers.tables import Data
from mltk.core.report import page
from mltk.core.trained import PathLike, Trained, load_trained
from mltk.core.training.scoring import rescore
from mltk.exports.assemble import Assembly
from mltk.exports.compose import graphs_in
from mltk.exports.precision.judging import PRECISIONS, reduce
from mltk.exports.runtime.metadata import FORMAT, KEY
from mltk.exports.runtime.model import Model
from mltk.exports.runtime.sampling import NAME, beside
from mltk.exports.samplers import whole_sampler
from mltk.exports.triton import write_repository
from mltk.exports.verify import TOLERANCE, Trial, verify

_LIBRARIES = ("mltk-onnx", "torch", "onnx", "onnxscript")


def export(
    run: PathLike | None = None,
    output: PathLike | None = None,
    *,
    threshold: float | None = None,
    positive: str | None = None,
    tensors: bool = False,
    plugin: PathLike | None = None,
    word_vectors: PathLike | None = None,
    triton: PathLike | None = None,
    precision: str = "fp32",
    max_loss: float = 1.0,
    data: Data | None = None,
    **options: Any,
) -> Path:
    """Write a run's model as one ONNX file, after checking it against torch, and return its path.

    Args:
        run: A run, or its folder. By default, the newest in `runs/`.
        output: The file to write. By default, `model.onnx` in the run's folder.
        threshold: With two classes, the probability from which the positive one is predicted.
        positive: Which class that is. By default "yes", "true" or "1", or else the rarer one.
        tensors: Write the network alone, with standard operators only.
        plugin: The Python file that holds the family, if the run was trained with one.
        word_vectors: For a run that learnt them, a further file in word2vec's text format.
        triton: A folder to put the file in as well, as a model repository for Triton.
        precision: "fp32", "fp16" or "int8", for the network.
        max_loss: The points of accuracy, R² or BLEU that a lower precision may lose.
        data: What the run was trained on, to measure that loss, if it has moved or was in memory.
        **options: Those of the run's family, such as `beam=4`.
    """
    if (precision := precision.lower()) not in PRECISIONS:
        raise MltkError(f"--precision takes {listing(PRECISIONS)}, not {precision!r}.")
    trained = load_trained(run, plugin)
    if run is None:
        notice(f"Exporting the newest run, {trained.path}.")
    path = trained.path / runs.MODEL if output is None else Path(output).expanduser()
    path = path / runs.MODEL if path.is_dir() else path
    if tensors and output is None and path.exists():
        notice(f"Replacing {path} with the network alone, which predict cannot use. -o keeps both.")
    if path.exists() and path.is_file() and path.suffix.lower() != ".onnx":
        raise MltkError(f"{path} exists and is not an .onnx file. Choose another name.")
    head, metrics = trained.blueprint.head, trained.record["metrics"]
    if word_vectors is not None and (tensors or head.task != "embed"):
        raise MltkError("--word-vectors is for a run of word2vec, exported without --tensors.")
    if word_vectors is not None and Path(word_vectors).expanduser().resolve() == path.resolve():
        raise MltkError(f"--word-vectors and the model cannot both be {path}.")
    if threshold is not None or positive is not None:
        if tensors:
            raise MltkError("--tensors writes no `prediction`, so it cannot have a threshold.")
        head, metrics = _with_threshold(trained, threshold, positive)

    assembly = Assembly(trained, _export_options(trained, options))
    about = {"metrics": metrics, **replace(trained.blueprint, head=head).to_json()}
    if isinstance(head, Classify):
        about = {"classes": head.classes, **about}
    try:
        main = _standard(assembly.network()) if tensors else assembly.whole(head)
        trials = {"model": main, **assembly.others()}
        errors = {name: verify(trial) for name, trial in trials.items()}
        inform(
            f"Verified on {counted(main.count, 'validation example')}: onnxruntime differs from "
            f"torch by at most {errors['model']:.1e} (tolerance {TOLERANCE:.0e})."
        )
        if isinstance(head, Score) and NAME in trials and not tensors:
            whole = whole_sampler(trained.blueprint.schema, assembly.graphs[NAME])
            trials[NAME] = replace(trials[NAME], proto=whole)
        if precision != "fp32":
            lower = reduce(assembly, precision, max_loss, data)
            trials["model"] = (
                _standard(lower.assembly.network()) if tensors else lower.assembly.whole(head)
            )
            errors["model"], about["precision"] = lower.error, lower.about
    except MltkError as error:
        raise MltkError(f"{error}\nNothing was written.") from error

    for name, trial in reversed(trials.items()):
        metadata = {
            "format": FORMAT,
            "family": trained.family.name,
            "contents": "network" if tensors and name == "model" else name,
            "inputs": [asdict(port) for port in ports(trial.proto.graph.input)],
            "outputs": [asdict(port) for port in ports(trial.proto.graph.output)],
            "export_error": errors[name],
            "versions": _versions(),
            **about,
            "details": dict(assembly.graphs[name].metadata),
        }
        _write(path if name == "model" else beside(path, name), trial.proto, metadata)
    for name in trials.keys() - {"model"}:
        inform(
            f"Also wrote {beside(path, name)}, "
            f"which differs from torch by at most {errors[name]:.1e}."
        )
    if main.excused:
        notice(
            f"That leaves out {counted(len(main.excused), 'example')} whose answer hangs on a "
            "near-tie."
        )
    if word_vectors is not None:
        Model(path, "cpu")._vectors.write(Path(word_vectors).expanduser())
        inform(f"Wrote the word vectors to {word_vectors}.")
    if triton is not None:
        name = trained.path.resolve().name if path.name == runs.MODEL else path.stem
        home = write_repository(path, metadata, Path(triton).expanduser(), name)
        inform(f"Wrote a Triton model to {home}.")
    page.add_export(trained.path, path, metadata, main.count)
    trained.family.announce(Event("export", trained.path, {"path": path, "error": errors["model"]}))
    return path


def _export_options(trained: Trained, given: dict[str, Any]) -> Any:
    family = trained.family
    known = {option.name: option for option in family.export_options}
    for name in given.keys() - known.keys():
        raise MltkError(
            f"A run of '{family.name}' is not exported with --{name.replace('_', '-')}."
        )
    parsed = {name: known[name].parse(value) for name, value in given.items() if value is not None}
    return family.description.export_options(**parsed)


def _with_threshold(
    trained: Trained, threshold: float | None, positive: str | None
) -> tuple[Head, dict[str, Any]]:
    """The changed head, and its scores: those of the run were for the old one."""
    head = trained.blueprint.head
    if not isinstance(head, Classify):
        raise MltkError("A threshold needs two classes, and this model has none.")
    head = head.with_threshold(threshold, positive)
    scores = rescore(head, runs.read_arrays(trained.path / runs.VALIDATION))
    notice(
        f"Predicting {quoted(str(head.positive))} from a probability of {scores['threshold']}: on "
        f"validation, precision {scores['precision']:.3f} and recall {scores['recall']:.3f}."
    )
    return head, {"valid": scores}


def _standard(trial: Trial) -> Trial:
    for graph in graphs_in(trial.proto.graph):
        for node in graph.node:
            if node.domain not in ("", "ai.onnx"):
                raise MltkError(
                    f"--tensors allows standard operators only, not {node.domain}.{node.op_type}."
                )
    return trial


def _versions() -> dict[str, str]:
    import onnxruntime  # Its distribution has several names.

    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return versions | {"onnxruntime": onnxruntime.__version__}


def _write(path: Path, proto: onnx.ModelProto, metadata: dict[str, Any]) -> None:
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise MltkError(f"The family's metadata is not JSON: {error}.") from error
    proto.metadata_props.add(key=KEY, value=text)
    files.write(path, proto.SerializeToString())
