"""The best model that can be made of some data in `--max-time`, five minutes by default.

On a table or on molecules, that is a weighted ensemble of the other families, in one file:

1. The table's preprocessor is fitted once, and all members share it.
2. Candidates train on five folds: `trees` and `mlp` in several settings, and every other installed
   family that takes the task. A skewed positive target is also tried on a log scale.
3. After each, weights are fitted on the out-of-fold outputs, and drawn towards equal ones where
   rows are few. A member is left out if its weight is under 0.03, or if it gains too little for its
   time. The same rows give the validation scores, which so flatter a little.

There is no stacking. In trials on nine or ten tables, neither that nor twice the folds lowered the
mean error by 1%. The file usually has 10 to 20 MB; `--max-latency` or `--member` makes it smaller
and faster.

The time counts from when the data begins to be read, and leaves out exporting. Reading and one
member always finish. The clock has a say, so a seed does not repeat a run. On the CPU, members
train side by side in up to six processes, and one that fails is reported and left out. Ctrl-C keeps
the best ensemble so far, unless that would replace a run. SIGTERM finishes nothing.

Other data is handed on, and gives an ordinary run of that family:

| data | trains |
| --- | --- |
| images, boxes, masks, sound | `cnn`, pretrained if the data is files |
| a text and its label | a pretrained `transformer`, or else the ensemble on n-grams |
| a CoNLL file | a pretrained `transformer`, or else `rnn` |
| a text whose target is a text | `transformer` |
| a BEIR folder, `--task search`, `--queries` | a pretrained `transformer` |
| a folder of nodes and edges, the TU format | `gnn` |
| `--id` and `--time`, with no `--events` | `rnn` |
| `--horizon` | `mlp` |

Pretrained models need that extra, and `--from-scratch` does without them. `--kind`, `--task`, or a
flag that only one kind has, overrides the choice.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mltk import plugins
from mltk.plugins import option

if TYPE_CHECKING:
    from torch import Tensor

    from .model import Ensemble

MLTK_API = 1
_TABLES = {"free_text": True, "codes": True, "many_levels": 16}
_MOLECULES = dict.fromkeys(("edge_features", "descriptors", "fingerprint", "other_columns"), True)


@dataclass(frozen=True)
class Options:
    max_time: float = option(300.0, "Seconds to train for at most.", min=0)
    max_latency: float | None = option(
        None,
        "The most milliseconds that the file may take for one example, on one core.",
        min=0.001,
    )
    member: tuple[str, ...] = option(
        (), "Try this family on a table. Repeatable. By default, all that are installed."
    )
    processes: int | None = option(
        None, "Members to train at once. By default one a core, up to 6.", min=1, max=64
    )
    from_scratch: bool = option(False, "Download no pretrained model for text, images or sound.")


def delegate(
    options: Options, kind: str, level: str, also_a_table: bool
) -> tuple[str, dict[str, Any]] | None:
    """Name the family for data that is not a table, pretrained if the extra is installed."""
    if kind == "search":
        if options.from_scratch:
            raise plugins.MltkError("Search needs a pretrained encoder. Leave out --from-scratch.")
        return "transformer", {"pretrained": "auto"}
    text = kind == "text" and level in ("example", "position")
    photos = kind == "image" and not also_a_table  # Columns of pixels are seldom photographs.
    if (text or photos or kind == "audio") and not options.from_scratch:
        from mltk.plugins.encoders.hub import INSTALL, has_extra  # It would slow `--help`.

        if has_extra():
            return "transformer" if text else "cnn", {"pretrained": "auto"}
        plugins.notice(
            "Training from scratch. A pretrained model, which is usually better, needs an extra: "
            + INSTALL
        )
    if kind == "text" and level == "example" and also_a_table:
        return None  # The ensemble takes it, on n-grams.
    if kind == "graph" and also_a_table:  # Molecules, whose ensemble has graph networks too.
        return "auto", {}
    if kind in ("audio", "image"):
        return "cnn", {}
    by_level = {"sequence": "transformer", "density": "transformer", "corpus": "word2vec"}
    by_kind = {"graph": "gnn", "forecast": "mlp"}
    return by_level.get(level) or by_kind.get(kind, "rnn"), {}


def _data_options(options: Options) -> dict[str, Any]:
    # An encoder takes milliseconds for a row, which a limit on latency is unlikely to allow.
    return (
        _TABLES | _MOLECULES | {"try_pretrained": not (options.from_scratch or options.max_latency)}
    )


@plugins.hookimpl
def mltk_describe() -> plugins.Description:
    return plugins.Description(
        summary="The best model for the data in the time given. Start here.",
        options=Options,
        refit=True,
        training=None,
        takes=("edge_features", "numbers", "categories"),
        any_head=True,
        cross_validate=True,
        data=_data_options,
        delegate=delegate,
    )


@plugins.hookimpl
def mltk_build(shape: Any, head: plugins.Head) -> Ensemble:
    from .model import Ensemble

    return Ensemble(shape, head)


@plugins.hookimpl
def mltk_train(job: plugins.Job) -> None:
    from .search import search

    search(job)


@plugins.hookimpl
def mltk_export(model: Ensemble, example: dict[str, Tensor]) -> plugins.Graph:
    return model.to_onnx(example)
