"""Starts llama.cpp's server in a worker, and calls it at the least cost.

llama.cpp's threads run in step on every core, so whatever wakes the daemon stalls them all. An
ordinary HTTP client wakes for each token. This one wakes at intervals, and when the response ends.
"""

import asyncio
import contextlib
import json
import secrets
import socket
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Self
from urllib.parse import urlsplit

import h11

from ferrum.client.errors import InvalidArgumentError, PreconditionError, UnavailableError
from ferrum.services.inference import worker

_READ_BYTES = 65536


class Server:
    def __init__(self, process: worker.Worker, url: str, key: str) -> None:
        self._process = process
        self._address = urlsplit(url)
        self._key = key
        self._broken = False
        self._hanging_up: set[asyncio.Task[None]] = set()

    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls, job: worker.Message) -> AsyncIterator[Self]:
        """Raises PreconditionError if the model can't be loaded."""
        key = secrets.token_urlsafe()
        async with worker.start(
            "ferrum.services.inference.llama_server", job | {"key": key}, verbose=job["verbose"]
        ) as process:
            try:
                started = await process.receive()
            except PreconditionError as error:
                raise PreconditionError(f"{error}{process.last_words}") from error
            assert started
            server = cls(process, started["url"], key)
            try:
                yield server
            finally:
                for task in server._hanging_up:
                    task.cancel()

    @property
    def alive(self) -> bool:
        return self._process.alive and not self._broken

    async def call(self, path: str, body: object = None) -> Any:
        """Post the body, or get the path if there is none."""
        return _checked(b"".join([part async for part in self._exchange(path, body, None)]))

    async def stream(self, path: str, body: object, seconds: float) -> AsyncGenerator[list[Any]]:
        """The server-sent events, in a list for every so many seconds. Closing it stops them."""
        # The server has then dropped the requests that were left, and freed their slots.
        if self._hanging_up:
            await asyncio.wait(self._hanging_up)
        rest = b""
        async with contextlib.aclosing(self._exchange(path, body, seconds)) as parts:
            async for part in parts:
                *events, rest = (rest + part).split(b"\n\n")
                if data := [_checked(event[5:]) for event in events if event.startswith(b"data:")]:
                    yield data
        if rest:
            # A request that is refused is answered in plain JSON.
            _checked(rest)

    async def _exchange(
        self, path: str, body: object, seconds: float | None
    ) -> AsyncGenerator[bytes]:
        loop, http, connection = asyncio.get_running_loop(), h11.Connection(h11.CLIENT), _socket()
        try:
            await loop.sock_connect(connection, (self._address.hostname, self._address.port))
            await loop.sock_sendall(connection, self._request(http, path, body))
            while http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
                http.receive_data(await _receive(connection, seconds))
                yield _body_so_far(http)
        except (OSError, h11.RemoteProtocolError) as error:
            self._broken = True
            raise UnavailableError(
                f"llama.cpp stopped, perhaps out of memory; try again{self._process.last_words}"
            ) from error
        finally:
            if http.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY) and self.alive:
                task = asyncio.create_task(_hang_up(connection))
                self._hanging_up.add(task)
                task.add_done_callback(self._hanging_up.discard)
                task.add_done_callback(lambda _: connection.close())
            else:
                connection.close()

    def _request(self, http: h11.Connection, path: str, body: object) -> bytes:
        content = b"" if body is None else json.dumps(body).encode()
        headers = [
            ("Host", self._address.netloc),
            ("Authorization", f"Bearer {self._key}"),
            ("Connection", "close"),
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(content))),
        ]
        head = h11.Request(method="POST" if content else "GET", target=path, headers=headers)
        return http.send(head) + http.send(h11.Data(content)) + http.send(h11.EndOfMessage())


def _socket() -> socket.socket:
    connection = socket.socket()
    connection.setblocking(False)
    # It counts as readable only once it holds this much, or is closed.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _READ_BYTES // 2)
    return connection


async def _receive(connection: socket.socket, seconds: float | None) -> bytes:
    """What has come after so many seconds, or by the end. Empty once all has been read."""
    loop = asyncio.get_running_loop()
    while True:
        due = asyncio.Event()
        loop.add_reader(connection.fileno(), due.set)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await due.wait()
        finally:
            loop.remove_reader(connection.fileno())
        with contextlib.suppress(BlockingIOError):
            return connection.recv(_READ_BYTES, socket.MSG_DONTWAIT)


async def _hang_up(connection: socket.socket) -> None:
    """The server drops a request whose connection is closed, and then closes its own end."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        while await _receive(connection, None):
            pass


def _body_so_far(http: h11.Connection) -> bytes:
    parts = []
    while (event := http.next_event()) is not h11.NEED_DATA:
        if isinstance(event, h11.EndOfMessage):
            break
        if isinstance(event, h11.Data):
            parts.append(event.data)
    return b"".join(parts)


def _checked(document: bytes) -> Any:
    result = json.loads(document)
    if isinstance(result, dict) and (error := result.get("error")):
        if error.get("code") == 400:
            raise InvalidArgumentError(f"llama.cpp can't take this request: {error['message']}")
        raise UnavailableError(f"llama.cpp failed: {error['message']}")
    return result
