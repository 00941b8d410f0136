"""What the app cannot do to a connection: close one that stalls, and reply in one packet."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mltk.exports.server import limits

IN_FLIGHT = "mltk.in_flight"  # In a request's scope: the tasks of every request being answered.


class _JoinedWrites:
    """A transport for one reply, whose headers wait for the start of its body.

    uvicorn writes the two apart, and each write is a system call that wakes the client.
    """

    __slots__ = ("_headers", "_transport", "close", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.close, self.is_closing = (
            transport,
            transport.close,
            transport.is_closing,
        )
        self._headers: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._headers is None and data.startswith(b"HTTP/1.1 200"):
            self._headers = data
        elif self._headers:
            self._transport.write(self._headers + data)
            self._headers = b""
        else:
            self._transport.write(data)


class WatchedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP/1.1, which by itself waits for ever on headers and on a client's reading."""

    _header_bytes: int | None = None  # Counted only while a request's headers are arriving.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watchdog.cancel()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()
        self.scope["state"][IN_FLIGHT] = self.tasks
        if self.scope["method"] == "POST":  # A reply to HEAD would have no body to wait for.
            self.cycle.transport = _JoinedWrites(self.transport)  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > limits.MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {limits.MAX_HEADER_BYTES // 1024} kB.")
        elif self.cycle is not None and self.cycle.response_complete:
            # The rest of a refused body is read and dropped, since many clients look for a reply
            # only once they have sent it all. One read for each turn of the loop lets others in.
            self.flow.pause_reading()
            self.loop.call_soon(self.flow.resume_reading)

    def on_response_complete(self) -> None:
        if self.cycle.response_complete:
            self.cycle.body = bytearray()  # What had arrived of a refused body.
        super().on_response_complete()

    def _watch(self, before: object = None) -> None:
        """Abort if the client has been waited for since the last look, and nothing has moved."""
        unsent = self.transport.get_write_buffer_size()
        answering = self.cycle is not None and not self.cycle.response_complete
        state = None if answering and not unsent else (self.cycle, unsent)
        if state is not None and state == before:
            self.transport.abort()  # `close` would wait until the unsent bytes had been read.
        else:
            self._watchdog = self.loop.call_later(limits.STALL_SECONDS, self._watch, state)
