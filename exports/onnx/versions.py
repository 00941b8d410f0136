"""Stamps a model with the lowest versions that it needs, so that old runtimes load it too."""

import onnx
import onnxruntime
from onnx import defs, helper

from mltk.core.onnx.passes import all_nodes

# Earlier releases lack kernels for types that the graphs use, whatever their opset.
_OLDEST = (1, 17)
# The release that first ran each IR version, each opset, or each of onnxruntime's own operators.
_FIRST_RELEASES: dict[tuple[str, int | str], tuple[int, int]] = {
    **{("IR", version): _OLDEST for version in range(7, 10)},
    ("IR", 10): (1, 18),
    **{("", opset): _OLDEST for opset in range(13, 21)},
    **{("ai.onnx.ml", opset): _OLDEST for opset in range(1, 5)},
    ("ai.onnx.ml", 5): (1, 21),
    ("com.microsoft", "Tokenizer"): _OLDEST,
}
_STANDARD = ("", "ai.onnx.ml")
# Lower ones would gain no runtime that is still in use.
_MIN_IR_VERSION, _MIN_OPSET = 7, 13


def lower_versions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Change the model in place to the lowest opsets in which each operator means the same."""
    if model.functions:  # Their opsets would have to match the model's.
        return model
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    needed = {"": _MIN_OPSET}
    for node in all_nodes(model):
        version = opsets[node.domain]
        if node.domain in _STANDARD:
            version = defs.get_schema(node.op_type, version, node.domain).since_version
        needed[node.domain] = max(version, needed.get(node.domain, 0))
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in needed.items())
    lowest = helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True)
    model.ir_version = max(lowest, _MIN_IR_VERSION)
    return model


def oldest_onnxruntime(model: onnx.ModelProto) -> str:
    """Return the oldest release known to run the model; failing that, the one that verified it."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    features: set[tuple[str, int | str]] = {("IR", model.ir_version)}
    features |= {
        (node.domain, opsets[node.domain] if node.domain in _STANDARD else node.op_type)
        for node in all_nodes(model)
    }
    major, minor = map(int, onnxruntime.__version__.split(".")[:2])
    return "{}.{}".format(*max(_FIRST_RELEASES.get(key, (major, minor)) for key in features))
