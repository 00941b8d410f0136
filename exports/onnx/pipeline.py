"""`mltk.export`: from a run to a verified file."""

import functools
import importlib.metadata
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx

from mltk.core import files
from mltk.core.analysis.report import page
from mltk.core.arguments import checked
from mltk.core.contract.head import Head, scored
from mltk.core.contract.preprocessor import Lexicon
from mltk.core.contract.types import Event
from mltk.core.data.profile import ANSWER, Histogram
from mltk.core.errors import MltkError, command_line, counted, inform, notice
from mltk.core.io.iso_dates import IsoDates
from mltk.core.onnx.builder import ports
from mltk.core.onnx.passes import all_nodes, clear_notes
from mltk.core.onnx.ports import UNIT, Feeds
from mltk.core.onnx.recurrent import without_sequence_lens
from mltk.core.runs import store
from mltk.core.runs.loading import PathLike, Plugin, TrainedRun, load_run
from mltk.core.runs.spec import ModelSpec
from mltk.core.training.scoring import rescore
from mltk.exports.onnx.assemble import Assembly
from mltk.exports.onnx.compose import compose_sampler
from mltk.exports.onnx.docker import check_context, write_context
from mltk.exports.onnx.embedding import with_embedding
from mltk.exports.onnx.options import ExportOptions, RoutedOptions, route_options
from mltk.exports.onnx.precision import reduce
from mltk.exports.onnx.triton import write_repository
from mltk.exports.onnx.verify import TOLERANCE, Candidate, verify
from mltk.exports.onnx.versions import oldest_onnxruntime
from mltk.exports.runtime.exported_file import FORMAT, KEY
from mltk.exports.runtime.model import Model
from mltk.exports.runtime.sampling import NAME, beside

_LIBRARIES = ("mltk-onnx", "torch", "onnx", "onnxscript")
_LARGE = 10_000_000  # Parameters.


@checked
def export(
    run: PathLike | None = None,
    output: PathLike | None = None,
    *,
    plugin: Plugin | None = None,
    **options: Any,
) -> Path:
    """Write a run's model as one ONNX file, after checking it against torch, and return its path.

    Args:
        run: A run, or its folder. By default, the newest in `runs/`.
        output: The file to write. By default, `model.onnx` in the run's folder.
        plugin: The Python file that holds the family, if the run was trained with one.
        **options: Any flag of `mltk export`, such as `threshold="f1"`, `precision="int8"` or
            `beam=4`. `data` may be a DataFrame too.
    """
    trained = load_run(run, plugin)
    routed = route_options(trained, options)
    if run is None:
        notice(f"Exporting the newest run, {trained.path}.")
    path = _destination(trained, output, routed.own)
    spec, metrics = _as_exported(trained, routed)
    assembly = Assembly(trained, routed.family, _iso_dates(spec, routed.own))
    about = _about(trained, spec, metrics) | ({"dates": "iso"} if assembly.dates.inputs else {})
    if sum(parameter.numel() for parameter in trained.model.parameters()) > _LARGE:
        inform("Converting the network and verifying it. At this size, that can take a minute.")
    try:
        candidates, notes = _verified(assembly, spec.head, routed, about)
    except MltkError as error:
        raise MltkError(f"{error}\nNothing was written.") from error
    main, metadata = candidates["model"], notes["model"]

    with store.adding_to(trained.path, trained.record):
        for name, candidate in reversed(candidates.items()):
            _write(path if name == "model" else beside(path, name), candidate.proto, notes[name])
        if path.name == store.MODEL and path.parent.samefile(trained.path):  # The report's own.
            as_trained = None if spec.head is trained.spec.head else trained.record["metrics"]
            page.add_decisions(trained.path, spec.head, metrics, as_trained)
            effects = functools.partial(_mean_effects, path, trained)
            page.add_export(trained.path, path, metadata, main.count, effects)
        elif path.name == store.MODEL:
            page.add_foreign(path.parent)
    for name in candidates.keys() - {"model"}:
        gap = notes[name]["export_error"]
        inform(f"Also wrote {beside(path, name)}, which differs from torch by at most {gap:.1e}.")
    _log_contents(trained.spec)
    _write_extras(path, metadata, routed.own)
    values = {"path": path, "error": metadata["export_error"]}
    trained.family.announce(Event("export", trained.path, values))
    return path


def _destination(trained: TrainedRun, output: PathLike | None, flags: ExportOptions) -> Path:
    """Return the model's path, after refusing whatever could not be written."""
    path = trained.path if output is None else Path(output).expanduser()
    if path.is_dir():
        path /= store.TENSORS if flags.tensors and path.samefile(trained.path) else store.MODEL
    if path.is_file() and path.suffix.lower() != ".onnx":
        raise MltkError(f"{path} exists and is not an .onnx file. Choose another name.")
    if flags.word_vectors is not None:
        if flags.tensors or not isinstance(trained.spec.preprocessor, Lexicon):
            raise MltkError("--word-vectors is for a run of word2vec, exported without --tensors.")
        if flags.word_vectors.resolve() == path.resolve():
            raise MltkError(f"--word-vectors and the model cannot both be {path}.")
    if flags.docker is not None:
        if flags.tensors:
            raise MltkError("--docker serves a whole model. Leave out --tensors.")
        check_context(flags.docker)
    return path


def _iso_dates(spec: ModelSpec, flags: ExportOptions) -> IsoDates:
    if flags.dates != "iso":
        return IsoDates()
    if flags.tensors:
        raise MltkError("--tensors takes no dates, only a network's tensors. Leave out --dates.")
    if not spec.preprocessor.date_inputs:
        notice("No input of this model is a date, so --dates changes nothing.")
    return IsoDates(spec.preprocessor.date_inputs, spec.missing)


def _as_exported(trained: TrainedRun, routed: RoutedOptions) -> tuple[ModelSpec, dict[str, Any]]:
    """Return the model as the file will describe it, and its metrics, under the head's options."""
    spec, head, metrics = trained.spec, trained.spec.head, trained.record["metrics"]
    validation = store.read_arrays(trained.path / store.VALIDATION)
    if routed.head != head.export_options():
        if routed.own.tensors:
            raise MltkError("--tensors writes no `prediction`, so it takes no option for it.")
        head = head.for_export(routed.head, validation)
        metrics = {"valid": rescore(head, validation)}  # The run's were for the head as it was.
    profile = spec.profile | _answers_profile(head, validation, trained.path)
    preprocessor = spec.preprocessor.for_metadata()
    return replace(spec, preprocessor=preprocessor, head=head, profile=profile), metrics


def _about(trained: TrainedRun, spec: ModelSpec, metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata that all the files of an export share."""
    classes = next((o.labels for o in spec.head.describe() if o.name == "probabilities"), ())
    return {
        "format": FORMAT,
        "family": trained.family.name,
        "run": trained.record["id"],
        "run_name": trained.path.resolve().name,
        "trained": trained.record["finished"],
        "versions": _versions(),
        **({"classes": classes} if classes else {}),
        "units": spec.preprocessor.units | {o.name: o.unit for o in spec.head.describe() if o.unit},
        "metrics": metrics,
        "split": trained.record.get("split", {}),
        **{key: trained.record[key] for key in trained.record.keys() & {"distillation"}},
        **spec.to_json(),
    }


def _verified(
    assembly: Assembly, head: Head, routed: RoutedOptions, about: dict[str, Any]
) -> tuple[dict[str, Candidate], dict[str, dict[str, Any]]]:
    """Return the graph of each file, by name, once it has been held to torch; and its metadata."""
    trained, flags = assembly.trained, routed.own

    def model_of(assembly: Assembly) -> Candidate:
        return _standard(assembly.network()) if flags.tensors else assembly.whole(head)

    if not flags.tensors:
        trained.spec.preprocessor.verify(trained.sample)
    if flags.embedding:
        graph, described = with_embedding(assembly.graphs["model"], head.outputs)
        assembly = assembly.with_graph(graph)
        about = about | {"answers": [*about["answers"], asdict(described)]}
    candidates = {"model": (main := model_of(assembly)), **assembly.others()}
    errors = {name: verify(candidate) for name, candidate in candidates.items()}
    inform(
        f"Verified on {counted(main.count, 'validation example')}: onnxruntime differs from "
        f"torch by at most {errors['model']:.1e} (tolerance {TOLERANCE:.0e})."
    )
    if excused := len(main.excused):
        notice(f"That leaves out {counted(excused, 'example')} whose answer hangs on a near-tie.")
    if trained.spec.level == "density" and NAME in candidates and not flags.tensors:
        whole = compose_sampler(trained.spec.preprocessor, assembly.graphs[NAME])
        candidates[NAME] = replace(candidates[NAME], proto=whole)
    if flags.precision != "fp32":
        lower = reduce(assembly, flags.precision, flags.max_loss, routed.data)
        candidates["model"], errors["model"] = model_of(lower.assembly), lower.error
        about = about | {"precision": lower.about}
    return candidates, {
        name: {
            **about,
            "contents": "network" if flags.tensors and name == "model" else name,
            "inputs": [asdict(port) for port in ports(candidate.proto.graph.input)],
            "outputs": [asdict(port) for port in ports(candidate.proto.graph.output)],
            "export_error": errors[name],
            "oldest_onnxruntime": oldest_onnxruntime(candidate.proto),
            "details": dict(assembly.graphs[name].metadata),
        }
        for name, candidate in candidates.items()
    }


def _write_extras(path: Path, metadata: dict[str, Any], flags: ExportOptions) -> None:
    """Write what is made from the finished file."""
    if flags.word_vectors is not None:
        Model(path, "cpu").vectors.write(flags.word_vectors)
        inform(f"Wrote the word vectors to {flags.word_vectors}.")
    if flags.triton is not None:
        name = metadata["run_name"] if path.name in (store.MODEL, store.TENSORS) else path.stem
        inform(f"Wrote a Triton model to {write_repository(path, metadata, flags.triton, name)}.")
    if flags.docker is not None:
        write_context(path, flags.docker, metadata["packages"])
        inform(f"Wrote a build context. Next: docker build {command_line(flags.docker)}")


def _log_contents(spec: ModelSpec) -> None:
    """Say what of the training data is in the file, since it is meant to be passed on."""
    classes = any(output.choices or output.labels for output in spec.head.describe())
    held = [*(["class names"] if classes else []), *spec.preprocessor.stored_values()]
    held += spec.head.stored_values()
    listed = "; ".join(held) or "nothing but the weights"
    if spec.head.stored_values():
        notice(f"The file holds data, so guard it as you do that: {listed}.")
    elif spec.keep_rare and held:
        notice(f"The file holds data, with values that only one row may have: {listed}.")
    else:
        inform(f"Of the data, the file holds: {listed}.")


def _answers_profile(head: Head, validation: Feeds, run: Path) -> dict[str, Histogram]:
    """Return the histogram of each answer that is one number or one of a few choices."""
    answers = scored(head, validation).answers
    kept = store.read_arrays(run / store.TRAINED) if (run / store.TRAINED).exists() else {}
    familiar = head.predict(kept["outputs"]) if "outputs" in kept else {}
    return {
        ANSWER.format(output.name): Histogram.of_answers(
            answers[output.name].ravel(), familiar.get(output.name), output.choices
        ).among(answers[output.name].ravel(), validation.get(UNIT))
        for output in head.describe()
        if output.is_scalar and (output.choices or answers[output.name].dtype != object)
    }


def _mean_effects(path: Path, trained: TrainedRun) -> dict[str, float]:
    """Return how far each column moves the answers of the run's sample, if the file can say."""
    if not trained.spec.inspector.column_masks():  # Spares loading a file that cannot.
        return {}
    try:
        sizes = Model(path, "cpu").explainer.mean_sizes(trained.sample)
    except MltkError:
        return {}
    rises = trained.record.get("importance", {})  # The effects of the others may be noise.
    return {name: size for name, size in sizes.items() if rises.get(name, 1)}


def _standard(candidate: Candidate) -> Candidate:
    """Return the network in the form that other runtimes than onnxruntime take too."""
    if node := next(
        (n for n in all_nodes(candidate.proto) if n.domain not in ("", "ai.onnx")), None
    ):
        raise MltkError(
            f"--tensors allows standard operators only, not {node.domain}.{node.op_type}."
        )
    return replace(candidate, proto=without_sequence_lens(candidate.proto))


def _versions() -> dict[str, str]:
    import onnxruntime  # Its distribution has several names.

    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return versions | {"onnxruntime": onnxruntime.__version__}


def _write(path: Path, proto: onnx.ModelProto, metadata: dict[str, Any]) -> None:
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError) as error:
        raise MltkError(f"The family's metadata is not JSON: {error}.") from error
    clear_notes(proto)  # A plugin may have converted a part by itself.
    proto.metadata_props.add(key=KEY, value=text)
    files.write(path, proto.SerializeToString())
