"""What a server refuses, and how."""

from dataclasses import dataclass

from mltk.core.options import option

MAX_NESTING = 32
MAX_PIXELS = 64_000_000  # Of all the images of a request.
MAX_POSITIONS = 4096  # Of a sequence with an answer at each; attention takes their square.
MAX_CELLS = 20_000_000  # Of all the rows, steps or nodes of a request, given or left out.
MAX_GRAPH = 1_000_000  # The nodes and edges of a request.
MAX_SMILES = 500_000  # Characters.
MAX_QUEUED_BYTES = 2**29


@dataclass(frozen=True)
class Limits:
    max_body: int = option(32, "The megabytes of a request, also after decompression.", min=1)
    max_rows: int = option(10_000, "The examples in a request.", min=1)
    max_queue: int = option(1024, "The requests that may wait for one model.", min=1)


class Refusal(Exception):
    """A request that gets `{"error": message}` and this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def invalid(message: str) -> Refusal:
    return Refusal(422, message)


def check_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise Refusal(413, f"The request has {count:,} {what}; the limit is {most:,}.")
