"""What a server refuses, and how."""

from dataclasses import dataclass

from mltk.core.options import option

MAX_NESTING = 32
MAX_CONTAINERS = 2_000_000  # The lists and objects in a request's JSON.
MAX_STRINGS = 6_000_000  # Names of fields among them.
MAX_FIELDS = 200_000  # Of one example.
MAX_HEADER_BYTES = 2**16
MAX_QUEUED_BYTES = 2**29  # Of the bodies that wait for a model, or that it is working on.
MAX_TRANSFER_BYTES = 2**28  # Of all the bodies and replies that are under way.
STALL_SECONDS, STALL_BYTES = 10.0, 4096  # A client that sends less in that time has stalled.


@dataclass(frozen=True)
class Limits:
    max_body: int = option(32, "The megabytes of a request, also after decompression.", min=1)
    max_rows: int = option(10_000, "The examples in a request.", min=1)
    max_queue: int = option(1024, "The requests that may wait for one model.", min=1)


class HTTPError(Exception):
    """A request that gets `{"error": message}` and this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def invalid(message: str) -> HTTPError:
    return HTTPError(422, message)


def body_too_large(most: int) -> HTTPError:
    return HTTPError(413, f"The body is over the limit of {most // 2**20:,} MB.")
