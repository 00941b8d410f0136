"""Generated waves, for trying a family and for `mltk check`."""

import numpy as np
import pandas as pd

from mltk.plugins import Example, Task


def waves(task: Task) -> Example:
    """Generate noisy motion in a plane, with its direction, its radius, or each step's side."""
    random, frames = np.random.default_rng(0), []
    for number in range(200):
        steps = np.arange(random.integers(8, 25))
        radius, turn = random.uniform(1, 3), random.choice([-1, 0, 1])
        angle = random.uniform(0, 2 * np.pi) + 0.6 * turn * steps
        x, y = radius * np.array([np.cos(angle), np.sin(angle)])
        answers: dict[str, dict[str, object]] = {
            "categorical": {"motion": ("anticlockwise", "still", "clockwise")[1 - turn]},
            "continuous": {"radius": round(radius, 2)},
            "position": {"side": np.where(x > 0, "right", "left")},
        }
        answer = answers.get(str(task.level)) or answers.get(
            str(task.target_type), answers["categorical"]
        )
        seen = (np.array([x, y]) + random.normal(0, 0.1, (2, len(steps)))).round(3)
        frames.append(
            pd.DataFrame({"id": number, "step": steps, "x": seen[0], "y": seen[1], **answer})
        )
    options = {"target": next(iter(answer)), "id": "id", "time": "step"}
    return Example("waves", pd.concat(frames, ignore_index=True), options)
