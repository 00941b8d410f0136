"""A diagnosis in sentences, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from mltk.core.errors import counted, listing

Table = tuple[list[str], list[list[object]]]


def models(found: Mapping[str, Any]) -> Table:
    losses, tested = found["losses"], "test" in found["losses"]
    rows: list[list[object]] = [
        ["this run", losses["train"], losses["valid"], losses.get("test")],
        ["knowing nothing", losses["trivial"], None, None],
        *(
            [" ".join([t["model"], *t["flags"]]), t["train"], t["valid"], None]
            for t in found["experiments"]
        ),
    ]
    return ["loss", "training", "validation", "test"][: 3 + tested], [
        row[: 3 + tested] for row in rows
    ]


def layers(found: Mapping[str, Any]) -> Table:
    rows: list[list[object]] = [
        [
            f"{one['layer']} ({one['type']})",
            one["gradient"],
            one["relative"],
            f"{one['dead']:.0%}",
            ", ".join(one["faults"]),
        ]
        for one in found["gradient_flow"]
    ]
    return ["layer", "gradient", "of the last", "dead", ""], rows


def paragraphs(found: Mapping[str, Any]) -> dict[str, str]:
    told = {}
    if stopped := found["stopped"]:
        told["Where training stopped"] = _stopped(stopped)
    if flow := found["gradient_flow"]:
        faults = dict.fromkeys(fault for layer in flow for fault in layer["faults"])
        named = (
            f"{f.capitalize()}: {listing(x['layer'] for x in flow if f in x['faults'])}."
            for f in faults
        )
        told["Gradient flow"] = (
            " ".join(named) or "It reaches every layer, and no layer is mostly dead."
        )
    told["How sure the score is"] = _certainty(found["certainty"])
    return told


def _stopped(stopped: Mapping[str, Any]) -> str:
    if stopped["point"] is None:
        return f"This could not be worked out ({stopped['reason']})."
    usual = " That is usual where validation chose the epoch." * (stopped["point"] != "minimum")
    place = stopped["point"].capitalize() if " " in stopped["point"] else f"At a {stopped['point']}"
    return (
        f"{place}: the gradient's norm is {stopped['gradient_norm']:.3g}, and the Hessian's "
        f"eigenvalues run from {stopped['least_eigenvalue']:.3g} to "
        f"{stopped['greatest_eigenvalue']:.3g}.{usual}"
    )


def _certainty(sure: Mapping[str, Any]) -> str:
    low, high = sure["interval"]
    text = (
        f"On {counted(sure['examples'], 'validation example')}, {sure['metric']} is "
        f"{sure['value']:.4g}, with a 95% bootstrap interval from {low:.4g} to {high:.4g}."
    )
    if bound := sure["hoeffding"]:
        text += (
            f" With {counted(bound['models'], 'model')} compared on them, "
            "Hoeffding's bound puts the "
            f"error rate within {bound['within']:.3f} at 95%. To be within {bound['epsilon']:g} "
            f"would take {bound['rows_needed']:,} examples."
        )
    return text
