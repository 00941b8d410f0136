"""From the bytes of a request to a JSON value or a form's files, within the limits."""

import asyncio
import io
import sys
import zlib
from typing import Any, NamedTuple

import msgspec
import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message, Scope

from mltk.core.errors import check_limit
from mltk.exports.server.limits import (
    MAX_CONTAINERS,
    MAX_FIELDS,
    MAX_NESTING,
    MAX_STRINGS,
    HTTPError,
    body_too_large,
    invalid,
)

_WINDOWS = {"gzip": 31, "x-gzip": 31, "deflate": 15}  # zlib's names for the two wrappers.
_CHUNK = 2**20  # Bytes that are scanned at once. Other threads run in between.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_SAME_BRACKETS = bytes.maketrans(b"{}", b"[]")
_QUOTE, _OPEN, _CLOSE, _COMMA = b'"[],'
_FORM_CHUNK = 2**16  # Bytes that are parsed before other requests get a turn.


def inflated(body: bytes, encoding: str, most: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOWS:
        raise HTTPError(415, "Content-Encoding takes gzip or deflate.")
    stream = zlib.decompressobj(_WINDOWS[encoding])
    try:
        body = stream.decompress(body, most + 1)
    except zlib.error as error:
        raise HTTPError(400, f"The body is not {encoding} ({error}).") from None
    if len(body) > most:
        raise body_too_large(most)
    if not stream.eof or stream.unused_data:
        raise HTTPError(400, f"The body is not one whole {encoding} stream.")
    return body


def parsed(body: bytes, max_examples: int = sys.maxsize) -> Any:
    """Return a body's JSON value. If that is a list, it may have `max_examples` items."""
    return decoded(screened(body, max_examples))


def screened(body: bytes, max_examples: int = sys.maxsize) -> bytes:
    """Return a body that is within the limits, as strict JSON."""
    body = body.removeprefix(b"\xef\xbb\xbf")
    is_long = len(body) > _CHUNK or len(body) > 2 * max_examples
    if is_long or body.count(b"[") + body.count(b"{") > MAX_NESTING:
        _check_structure(body, max_examples)
    return _nan_as_null(body) if b"NaN" in body else body


def decoded(text: bytes | msgspec.Raw, expected: Any = Any) -> Any:
    """Return screened JSON as a value of the expected type."""
    try:
        return msgspec.json.decode(text, type=expected)
    except msgspec.ValidationError as error:
        raise invalid(f"The request does not follow the protocol: {error}.") from None
    except ValueError as error:
        raise HTTPError(400, f"The body is not JSON ({error}).") from None


def _check_structure(body: bytes, max_examples: int) -> None:
    """Refuse JSON that is past a limit, by its punctuation alone.

    Parsing first would make an object of 56 bytes from each `[]`, and stop every other thread.
    """
    body = _without_escapes(body)
    most, items = (
        (max_examples, "examples") if body.lstrip()[:1] == b"[" else (MAX_FIELDS, "fields")
    )
    check_limit(body.count(b'"') // 2, MAX_STRINGS, "strings")
    in_string, depth, containers, outermost = False, 0, 0, 1
    for start in range(0, len(body), _CHUNK):
        punctuation = body[start : start + _CHUNK].translate(_SAME_BRACKETS, _NOT_STRUCTURE)
        if not punctuation:
            continue
        marks = np.frombuffer(punctuation, np.uint8)
        if in_string or _QUOTE in punctuation:
            quoted = np.logical_xor.accumulate(marks == _QUOTE) ^ in_string
            marks, in_string = marks * ~quoted, bool(quoted[-1])
        opens = marks == _OPEN
        steps = opens.view(np.int8) - (marks == _CLOSE).view(np.int8)
        depths = depth + steps.cumsum(dtype=np.int32)
        if depths.max() > MAX_NESTING:
            raise invalid(f"The JSON is nested over {MAX_NESTING} deep.")
        depth = int(depths[-1])
        containers += int(np.count_nonzero(opens))
        outermost += int(np.count_nonzero((marks == _COMMA) & (depths == 1)))
        or_more = " or more" if start + _CHUNK < len(body) else ""
        check_limit(outermost, most, f"{items}{or_more}")
        check_limit(containers, MAX_CONTAINERS, f"lists and objects{or_more}")
    if depth or in_string:
        raise HTTPError(400, "The body is not JSON (its brackets or quotes are not paired).")


def _without_escapes(body: bytes) -> bytes:
    """Return JSON of the same length in which every quotation mark begins or ends a string."""
    return body.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in body else body


def _nan_as_null(body: bytes) -> bytes:
    """Python's own writer, and so tritonclient, spells a missing number NaN, which is not JSON."""
    if b"\0" in body:  # No JSON has this byte, so it can mark the places.
        return body
    marks = np.frombuffer(_without_escapes(body), np.uint8)
    kept = np.logical_xor.accumulate(marks == _QUOTE)
    kept |= marks != ord("N")
    return bytes((np.frombuffer(body, np.uint8) * kept).tobytes()).replace(b"\0a\0", b"null")


class Form(NamedTuple):
    files: list[bytes]
    fields: list[tuple[str, str]]


async def read_form(scope: Scope, body: bytes, max_files: int, example: str) -> Form:
    """Parse a form that has a file or more. `example` shows a client without one what to send."""
    stream = io.BytesIO(body)

    async def receive() -> Message:
        await asyncio.sleep(0)  # The parser is Python, and runs on the event loop.
        chunk = stream.read(_FORM_CHUNK)
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    try:
        async with Request(scope, receive).form(max_files=max_files) as form:
            parts = form.multi_items()
            files = [await value.read() for _, value in parts if not isinstance(value, str)]
    except (HTTPException, ValueError) as error:
        raise HTTPError(400, f"The form cannot be read ({error}).") from None
    if not files:
        raise invalid(f"The form has no file. Upload one, as with curl -F {example}.")
    return Form(files, [(name, value) for name, value in parts if isinstance(value, str)])
