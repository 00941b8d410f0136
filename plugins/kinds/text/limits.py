"""How much of one text is read. The limits are far above real use, and bound time and memory."""

from mltk.plugins import counted, notice

MAX_CHARACTERS = 100_000
MAX_TOKENS = 32_768
WHOLE = f"read whole, up to {MAX_CHARACTERS:,} characters and {MAX_TOKENS:,} tokens"


def warn_past_limits(count: int) -> None:
    if count:
        notice(
            f"Cut {counted(count, 'text')}: a text is {WHOLE}, and the rest does not count. "
            "Split such a text into several."
        )
