"""`/explain`: the plain protocol's answers, each with the effects of its columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from mltk.core.contract.batching import Runner
from mltk.core.errors import check_limit
from mltk.core.onnx.ports import Feeds, concatenate
from mltk.exports.server.plain import PlainCall, json_rows
from mltk.exports.server.served import Reply

MAX_EXAMPLES = 16  # Each costs about a thousand answers, and other requests wait for them.


@dataclass(slots=True)
class ExplainCall(PlainCall):
    def decode(self) -> tuple[Hashable, int]:
        key_and_size = PlainCall.decode(self)
        check_limit(len(self.items), MAX_EXAMPLES, "examples to explain")
        return key_and_size

    @classmethod
    def answer(cls, calls: Sequence[Self]) -> list[Reply]:
        return [call.reply(call.explained()) for call in calls]

    def explained(self) -> list[dict[str, Any]]:
        served, explainer = self.served, self.served.model.explainer
        batches: list[Feeds] = []

        def answer(run: Runner) -> Feeds:
            def keeping(feeds: Feeds) -> Feeds:
                batches.append(feeds)
                return run(feeds)

            return served.adapter.answer(self.items, keeping)

        if not self.items:
            return []
        answers = served.run_noting([self], answer)
        base, effects = explainer.explain(concatenate(batches), answers)
        rows = json_rows(served, answers)
        for row, own, each in zip(rows, base.tolist(), effects, strict=True):
            row["effect_base"] = own
            row["effects"] = dict(zip(explainer.columns, each.tolist(), strict=True))
            row["reasons"] = [name for name, _ in explainer.reasons(each, len(each))]
            if explainer.positive:
                row["effect_class"] = explainer.positive
        return rows
