"""A diagnosis in sentences, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

from mltk.core.errors import counted, listing
from mltk.core.scoring.uncertainty import FEWEST_UNITS

Table = tuple[list[str], list[list[object]]]


def models(diagnosis: Mapping[str, Any]) -> Table:
    losses = diagnosis["losses"]
    rows: list[list[object]] = [
        ["this run", losses["train"], losses["valid"], losses.get("test")],
        ["knowing nothing", losses["trivial"], losses["trivial_valid"], None],
    ]
    for t in diagnosis["experiments"]:
        rows.append([" ".join([t["model"], *t["flags"]]), t["train"], t["valid"], None])
    width = 4 if "test" in losses else 3
    return ["loss", "training", "validation", "test"][:width], [row[:width] for row in rows]


def layers(diagnosis: Mapping[str, Any]) -> Table:
    rows: list[list[object]] = []
    for one in diagnosis["gradient_flow"]:
        name, faults = f"{one['layer']} ({one['type']})", ", ".join(one["faults"])
        rows.append([name, one["gradient"], one["relative"], f"{one['dead']:.0%}", faults])
    return ["layer", "gradient", "of the last", "dead", ""], rows


def paragraphs(diagnosis: Mapping[str, Any]) -> dict[str, str]:
    texts = {}
    if diagnosis["outliers"] and diagnosis["verdict"] != "outliers":  # Or the evidence says it.
        texts["Outliers"] = outliers(diagnosis["outliers"])
    if stopped := diagnosis["stopped"]:
        texts["Where training stopped"] = _stopped(stopped)
    if flow := diagnosis["gradient_flow"]:
        faults = dict.fromkeys(fault for layer in flow for fault in layer["faults"])
        faulty = {f: listing(x["layer"] for x in flow if f in x["faults"]) for f in faults}
        named = " ".join(f"{fault.capitalize()}: {names}." for fault, names in faulty.items())
        texts["Gradient flow"] = named or "It reaches every layer, and no layer is mostly dead."
    if (rises := diagnosis.get("importance")) is not None:
        texts["Columns that matter"] = columns_that_matter(rises)
    texts["How sure the score is"] = _confidence(diagnosis["certainty"])
    return texts


def columns_that_matter(rises: Mapping[str, float]) -> str:
    names = sorted((name for name in rises if rises[name]), key=lambda name: -rises[name])
    if not names:
        return "None: shuffling a column raises the validation loss by no more than chance would."
    rest = len(rises) - len(names)
    return f"{listing(names)}." + (f" Within chance: {counted(rest, 'other')}." if rest else "")


def outliers(few: Mapping[str, Any]) -> str:
    rows = list(map(str, dict.fromkeys(few["rows"])))
    named = f"Row {rows[0]} carries" if len(rows) == 1 else f"Rows {', '.join(rows)} carry"
    return (
        f"{named} {few['share']:.0%} of the loss on {counted(few['answers'], 'validation answer')}."
        f" The mean loss is {few['mean']:.3g}, and would otherwise be {few['mean_of_others']:.3g}."
    )


def _stopped(stopped: Mapping[str, Any]) -> str:
    if stopped["point"] is None:
        return f"This could not be worked out ({stopped['reason']})."
    remark = " That is usual where validation chose the epoch."
    if stopped["point"] == "minimum":
        remark = " One so little below 0 is rounding." if stopped["least_eigenvalue"] < 0 else ""
    place = stopped["point"].capitalize() if " " in stopped["point"] else f"At a {stopped['point']}"
    return (
        f"{place}: the gradient's norm is {stopped['gradient_norm']:.3g}, and the Hessian's "
        f"eigenvalues run from {stopped['least_eigenvalue']:.3g} to "
        f"{stopped['greatest_eigenvalue']:.3g}.{remark}"
    )


def _confidence(interval: Mapping[str, Any]) -> str:
    low, high = interval["interval"]
    units, answers = interval["examples"], interval["answers"]
    basis = counted(units, "validation example")
    if units < answers:
        basis = f"{answers:,} validation answers in {counted(units, 'independent group')}"
    text = (
        f"On {basis}, {interval['metric']} is "
        f"{interval['value']:.4g}, with a 95% bootstrap interval from {low:.4g} to {high:.4g}."
    )
    if units < FEWEST_UNITS:
        text += " With so few, that interval is too narrow."
    if bound := interval["hoeffding"]:
        text += (
            f" With {counted(bound['models'], 'model')} compared on them, Hoeffding's bound puts "
            f"the error rate within {bound['within']:.3f} at 95%. To be within "
            f"{bound['epsilon']:g} would take {bound['rows_needed']:,} examples."
        )
    return text
