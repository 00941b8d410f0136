"""A program that runs an exported file with nothing but onnxruntime and numpy."""

from mltk.exports.runtime.model import Model


def snippet(model: Model) -> str:
    typical = model.spec.inspector.typical_inputs() if model.metadata["contents"] == "model" else {}
    lines = ["import numpy as np", "import onnxruntime as ort", ""]
    lines += [f"session = ort.InferenceSession({str(model.path)!r})", "inputs = {"]
    rows = {port["shape"][0] for port in model.metadata["inputs"]}
    for port in model.metadata["inputs"]:
        dtype = "object" if port["type"] == "string" else f"np.{port['type']}"
        if port["name"] in typical:
            value = f"np.array([{typical[port['name']]!r}], {dtype})"
        else:
            shape = [n if isinstance(n, int) else 1 if n in rows else 32 for n in port["shape"]]
            value = f"np.zeros({shape}, {dtype})"
        lines.append(f"    {port['name']!r}: {value},")
    outputs = [port["name"] for port in model.metadata["outputs"]]
    return "\n".join([*lines, "}", f"print(session.run({outputs}, inputs))"])
