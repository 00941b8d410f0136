"""`mltk.export`: from a run to a verified file."""

import functools
import importlib.metadata
import json
import shlex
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
from mltk.core.errors import MltkError, counted, inform, notice
from mltk.core.io.tables import Data
from mltk.core.onnx.builder import ports
from mltk.core.onnx.passes import graphs_in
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
from mltk.exports.onnx.options import route_options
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
    threshold: float | str | None = None,
    positive: str | None = None,
    tensors: bool | None = None,
    plugin: Plugin | None = None,
    word_vectors: PathLike | None = None,
    triton: PathLike | None = None,
    precision: str | None = None,
    max_loss: float | None = None,
    data: Data | None = None,
    **options: Any,
) -> Path:
    """Write a run's model as one ONNX file, after checking it against torch, and return its path.

    Args:
        run: A run, or its folder. By default, the newest in `runs/`.
        output: The file to write. By default, `model.onnx` in the run's folder.
        threshold: With two classes, the probability from which the positive one is predicted; or
            a goal to choose it by: "f1", "precision=0.9", "recall=0.8" or "cost=1:5".
        positive: Which class that is. By default "yes", "true" or "1", or else the rarer one.
        tensors: Write the network alone, with standard operators only, as `tensors.onnx`.
        plugin: The Python file that holds the family, if the run was trained with one.
        word_vectors: For a run that learnt them, a further file in word2vec's text format.
        triton: A folder to put the file in as well, as a model repository for Triton.
        precision: "fp32" (the default), "fp16" or "int8", for the network.
        max_loss: The points of accuracy, R² or BLEU that a lower precision may lose; 1 by default.
        data: What the run was trained on, to measure that loss, if it has moved or was in memory.
        **options: Those of the run's family or head, such as `beam=4`.
    """
    trained = load_run(run, plugin)
    options |= {"threshold": threshold, "positive": positive, "tensors": tensors, "data": data}
    options |= {"word_vectors": word_vectors, "triton": triton}
    own, for_head, flags = route_options(
        trained, options | {"precision": precision, "max_loss": max_loss}
    )
    if run is None:
        notice(f"Exporting the newest run, {trained.path}.")
    path = trained.path if output is None else Path(output).expanduser()
    if path.is_dir():
        path /= store.TENSORS if flags.tensors and path.samefile(trained.path) else store.MODEL
    if path.exists() and path.is_file() and path.suffix.lower() != ".onnx":
        raise MltkError(f"{path} exists and is not an .onnx file. Choose another name.")
    head, metrics = trained.spec.head, trained.record["metrics"]
    has_words = isinstance(trained.spec.preprocessor, Lexicon)
    if flags.word_vectors is not None and (flags.tensors or not has_words):
        raise MltkError("--word-vectors is for a run of word2vec, exported without --tensors.")
    if flags.word_vectors is not None and flags.word_vectors.resolve() == path.resolve():
        raise MltkError(f"--word-vectors and the model cannot both be {path}.")
    if flags.docker is not None:
        if flags.tensors:
            raise MltkError("--docker serves a whole model. Leave out --tensors.")
        check_context(flags.docker)
    validation = store.read_arrays(trained.path / store.VALIDATION)
    if for_head != head.export_options():
        if flags.tensors:
            raise MltkError("--tensors writes no `prediction`, so it takes no option for it.")
        head = head.for_export(for_head, validation)
        metrics = {"valid": rescore(head, validation)}  # The run's were for the head as it was.

    if sum(parameter.numel() for parameter in trained.model.parameters()) > _LARGE:
        inform("Converting the network and verifying it. At this size, that can take a minute.")
    assembly = Assembly(trained, own)
    profile = trained.spec.profile | _answers_profile(head, validation, trained.path)
    preprocessor = trained.spec.preprocessor.for_metadata()
    spec = replace(trained.spec, preprocessor=preprocessor, head=head, profile=profile)
    about = {"metrics": metrics, "split": trained.record.get("split", {}), **spec.to_json()}
    if classes := next((o.labels for o in head.describe() if o.name == "probabilities"), ()):
        about = {"classes": classes, **about}
    try:
        if not flags.tensors:
            trained.spec.preprocessor.verify(trained.sample)
        if flags.embedding:
            graph, described = with_embedding(assembly.graphs["model"], head.outputs)
            assembly, about["answers"] = (
                assembly.with_graph(graph),
                [*about["answers"], asdict(described)],
            )
        main = _standard(assembly.network()) if flags.tensors else assembly.whole(head)
        candidates = {"model": main, **assembly.others()}
        errors = {name: verify(candidate) for name, candidate in candidates.items()}
        inform(
            f"Verified on {counted(main.count, 'validation example')}: onnxruntime differs from "
            f"torch by at most {errors['model']:.1e} (tolerance {TOLERANCE:.0e})."
        )
        if trained.spec.level == "density" and NAME in candidates and not flags.tensors:
            whole = compose_sampler(trained.spec.preprocessor, assembly.graphs[NAME])
            candidates[NAME] = replace(candidates[NAME], proto=whole)
        if flags.precision != "fp32":
            lower = reduce(
                assembly, flags.precision, flags.max_loss, None if "data" in vars(own) else data
            )
            candidates["model"] = (
                _standard(lower.assembly.network()) if flags.tensors else lower.assembly.whole(head)
            )
            errors["model"], about["precision"] = lower.error, lower.about
    except MltkError as error:
        raise MltkError(f"{error}\nNothing was written.") from error

    metadata = {
        name: {
            "format": FORMAT,
            "family": trained.family.name,
            "run": trained.record["id"],
            "run_name": trained.path.resolve().name,
            "trained": trained.record["finished"],
            "contents": "network" if flags.tensors and name == "model" else name,
            "inputs": [asdict(port) for port in ports(candidate.proto.graph.input)],
            "outputs": [asdict(port) for port in ports(candidate.proto.graph.output)],
            "export_error": errors[name],
            "versions": _versions(),
            "oldest_onnxruntime": oldest_onnxruntime(candidate.proto),
            **about,
            "details": dict(assembly.graphs[name].metadata),
        }
        for name, candidate in candidates.items()
    }
    with store.adding_to(trained.path, trained.record):
        for name, candidate in reversed(candidates.items()):
            _write(path if name == "model" else beside(path, name), candidate.proto, metadata[name])
        as_trained = None if head is trained.spec.head else trained.record["metrics"]
        page.add_decisions(trained.path, head, metrics, as_trained)
        effects = functools.partial(_mean_effects, path, trained)
        page.add_export(trained.path, path, metadata["model"], main.count, effects)
    for name in candidates.keys() - {"model"}:
        inform(
            f"Also wrote {beside(path, name)}, "
            f"which differs from torch by at most {errors[name]:.1e}."
        )
    _log_contents(trained.spec)
    if main.excused:
        notice(
            f"That leaves out {counted(len(main.excused), 'example')} whose answer hangs on a "
            "near-tie."
        )
    if flags.word_vectors is not None:
        Model(path, "cpu").vectors.write(flags.word_vectors)
        inform(f"Wrote the word vectors to {flags.word_vectors}.")
    if flags.triton is not None:
        by_run = path.name in (store.MODEL, store.TENSORS)
        name = trained.path.resolve().name if by_run else path.stem
        home = write_repository(path, metadata["model"], flags.triton, name)
        inform(f"Wrote a Triton model to {home}.")
    if flags.docker is not None:
        write_context(path, flags.docker)
        inform(f"Wrote a build context. Next: docker build {shlex.quote(str(flags.docker))}")
    trained.family.announce(Event("export", trained.path, {"path": path, "error": errors["model"]}))
    return path


def _log_contents(spec: ModelSpec) -> None:
    """Say what of the training data is in the file, since it is meant to be passed on."""
    classes = any(output.choices or output.labels for output in spec.head.describe())
    held = [*(["class names"] if classes else []), *spec.preprocessor.stored_values()]
    listed = "; ".join(held) or "nothing but the weights"
    if spec.keep_rare and held:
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
        if not output.labels and (output.choices or answers[output.name].dtype != object)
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
    for graph in graphs_in(candidate.proto.graph):
        for node in graph.node:
            if node.domain not in ("", "ai.onnx"):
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
    proto.metadata_props.add(key=KEY, value=text)
    files.write(path, proto.SerializeToString())
