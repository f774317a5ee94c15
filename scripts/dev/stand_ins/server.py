"""A JSON server that records its requests and can be told to misbehave."""

import json
import re
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    content: bytes

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def json(self) -> Any:
        return json.loads(self.content)


@dataclass(frozen=True)
class Reply:
    """`body` is sent as it is if it is bytes. `manner` is whole, reset, hang, drip or cut."""

    body: Any = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    manner: str = "whole"


@dataclass
class _Override:
    pattern: str
    reply: Reply | Callable[[Request], Reply | None]
    times: float
    lands: bool


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128


class Server:
    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.lock = threading.RLock()
        self._overrides: list[_Override] = []
        self._closing = threading.Event()
        serve = self._serve

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                with suppress(OSError):  # a client that gave up or was killed
                    super().handle()

            def do_GET(self) -> None:
                serve(self)

            do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_GET

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._listener = _Listener(("127.0.0.1", 0), Handler)
        self._listening = threading.Thread(target=self._listen, daemon=True)
        self.url = f"http://127.0.0.1:{self._listener.server_port}"

    def use_tls(self, certificate: Path, key: Path) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        self._listener.socket = context.wrap_socket(self._listener.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")

    def __enter__(self) -> Self:
        self._listening.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        with socket.create_connection(("127.0.0.1", self._listener.server_port)):
            pass  # This wakes the listener, which need not poll.
        self._listening.join()
        self._listener.server_close()

    def _listen(self) -> None:
        while not self._closing.is_set():
            self._listener.handle_request()

    def answer(self, request: Request) -> Reply:
        return Reply({"message": "Not Found"}, 404)

    def override(
        self,
        pattern: str,
        reply: Reply | Callable[[Request], Reply | None],
        *,
        times: float = float("inf"),
        lands: bool = False,
    ) -> None:
        """Answers requests that match "METHOD /path" otherwise. With `lands` they still act."""
        self._overrides.insert(0, _Override(pattern, reply, times, lands))

    def heal(self) -> None:
        self._overrides.clear()

    def seen(self, pattern: str) -> list[Request]:
        return [request for request in self.requests if re.search(pattern, str(request))]

    def _reply_to(self, request: Request) -> Reply:
        with self.lock:
            self.requests.append(request)
            matching = (o for o in self._overrides if re.search(o.pattern, str(request)))
            if override := next((o for o in matching if o.times > 0), None):
                override.times -= 1
        if override is None:
            return self.answer(request)
        reply = override.reply(request) if callable(override.reply) else override.reply
        if reply is None or override.lands:
            usual = self.answer(request)
            return reply or usual
        return reply

    def _serve(self, handler: BaseHTTPRequestHandler) -> None:
        url = urlsplit(handler.path)
        length = int(handler.headers.get("Content-Length", 0))
        content = handler.rfile.read(length)
        if len(content) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in handler.headers.items()}
        request = Request(handler.command, url.path, dict(parse_qsl(url.query)), headers, content)
        self._send(handler, self._reply_to(request))

    def _send(self, handler: BaseHTTPRequestHandler, reply: Reply) -> None:
        handler.close_connection |= reply.manner != "whole"
        if reply.manner == "reset":
            linger = struct.pack("ii", 1, 0)
            handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            handler.connection.close()
            return
        if reply.manner == "hang":
            self._closing.wait(600)
            return
        body = b"" if reply.body is None else reply.body
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        length = len(content) + (0 if reply.manner == "whole" else 100_000)
        handler.send_response(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": str(length)}
        for name, value in (headers | reply.headers).items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(b"" if handler.command == "HEAD" else content)
        started = time.monotonic()
        while reply.manner == "drip" and time.monotonic() - started < 600:
            handler.wfile.write(b" ")
            if self._closing.wait(0.05):
                return
