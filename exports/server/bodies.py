"""From the bytes of a request to a JSON value, within the limits."""

import json
import zlib
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from mltk.exports.server.limits import MAX_NESTING, Refusal, invalid

_WINDOWS = {"gzip": 31, "x-gzip": 31, "deflate": 15}  # zlib's names for the two wrappers.
_TOO_DEEP = f"The JSON is nested over {MAX_NESTING} deep."


def too_large(most: int) -> Refusal:
    return Refusal(413, f"The body is over the limit of {most // 2**20:,} MB.")


async def receive_body(receive: Receive, most: int) -> bytes:
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        if (size := size + len(chunks[-1])) > most:
            raise too_large(most)
        if not message.get("more_body"):
            return b"".join(chunks)


def inflated(body: bytes, encoding: str, most: int) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOWS:
        raise Refusal(415, "Content-Encoding takes gzip or deflate.")
    stream = zlib.decompressobj(_WINDOWS[encoding])
    try:
        body = stream.decompress(body, most + 1)
    except zlib.error as error:
        raise Refusal(400, f"The body is not {encoding} ({error}).") from None
    if len(body) > most:
        raise too_large(most)
    if not stream.eof or stream.unused_data:
        raise Refusal(400, f"The body is not one whole {encoding} stream.")
    return body


def parsed(body: bytes) -> Any:
    body = body.removeprefix(b"\xef\xbb\xbf")
    try:
        # Python's own writer, and so tritonclient, spells a missing number NaN. That is not JSON.
        value = json.loads(body) if b"NaN" in body else msgspec.json.decode(body)
    except RecursionError:
        raise invalid(_TOO_DEEP) from None
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON ({error}).") from None
    if body.count(b"[") + body.count(b"{") > MAX_NESTING:
        level = [value]
        for _ in range(MAX_NESTING):
            inner = (
                held.values() if type(held) is dict else held
                for held in level
                if type(held) in (dict, list)
            )
            level = [item for items in inner for item in items if type(item) in (dict, list)]
        if level:
            raise invalid(_TOO_DEEP)
    return value
