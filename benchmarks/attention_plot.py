"""Draws the docs' plot from what attention_reach.py and attention_cost.py wrote."""

import argparse
import json
from pathlib import Path

from attention_cost import NAMES
from matplotlib import colormaps
from matplotlib.figure import Figure

MARKERS = "osD^vP*X<>ph"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reach", type=Path, default=Path("attention_reach.json"))
    parser.add_argument("--cost", type=Path, default=Path("attention_cost.json"))
    parser.add_argument("--out", type=Path, default=Path("docs/pictures/attention.png"))
    given = parser.parse_args()
    reach, cost = (json.loads(path.read_text()) for path in (given.reach, given.cost))
    figure = Figure((12, 4.2), dpi=85, layout="constrained")
    panels = figure.subplots(1, 3)
    colours = ["black", *colormaps["tab10"].colors, "gold"]
    for name, colour, marker in zip(NAMES, colours, MARKERS, strict=True):
        style = {"color": colour, "marker": marker, "markersize": 5, "linewidth": 1.2}
        accuracies = [100 * share for share in reach[name].values()]
        panels[0].plot(list(map(int, reach[name])), accuracies, label=name, **style)
        for panel, key in zip(panels[1:], ("ms", "mb"), strict=True):
            panel.plot(
                list(map(int, cost[name])), [row[key] for row in cost[name].values()], **style
            )
    titles = ("Fetching a far-away token, % right", "One layer, ms", "One layer, MB")
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlabel="length", xscale="log")
        panel.grid(alpha=0.25)
    lengths = list(map(int, reach["full"]))
    panels[0].set_xticks(lengths, map(str, lengths))
    panels[0].minorticks_off()
    for panel in panels[1:]:
        panel.set_yscale("log")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(given.out)


if __name__ == "__main__":
    main()
