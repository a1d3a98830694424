"""An HTTP proxy in front of a catalog or a store of the test's own, to count and spoil requests."""

import contextlib
import http.client
import http.server
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from harness.process import HOST

# These describe one connection, and not the message.
_HOP_HEADERS = {"connection", "keep-alive", "transfer-encoding"}


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    def adds_snapshot(self) -> bool:
        return self.method == "POST" and b'"add-snapshot"' in self.body


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class Proxy(http.server.ThreadingHTTPServer):
    """Each of `faults` answers one commit of a snapshot. To answer None is to hang up."""

    request_queue_size = 64

    def __init__(self, upstream: str):
        super().__init__((HOST, 0), _Handler)
        self._upstream = urlsplit(upstream)
        self.url = f"http://{HOST}:{self.server_port}"
        self.requests: list[Request] = []
        self.faults: deque[Callable[[Request], Reply | None]] = deque()
        self.is_down, self.delay = False, 0.0

    def __enter__(self) -> "Proxy":
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, request: Request) -> Reply | None:
        self.requests.append(request)
        if self.is_down:
            return None
        time.sleep(self.delay)
        fault = self.faults.popleft() if self.faults and request.adds_snapshot() else self.forward
        return fault(request)

    def forward(self, request: Request) -> Reply | None:
        """Keeps the Host header, which S3's signatures cover."""
        connection = http.client.HTTPConnection(self._upstream.netloc, timeout=60)
        try:
            path = self._upstream.path + request.path
            connection.request(request.method, path, request.body, request.headers)
            reply = connection.getresponse()
            return Reply(reply.status, reply.read(), _end_to_end(reply.headers))
        except ConnectionError:
            return None
        finally:
            connection.close()


def _end_to_end(headers) -> dict[str, str]:
    return {key.lower(): text for key, text in headers.items() if key.lower() not in _HOP_HEADERS}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        reply = self.server.answer(
            Request(self.command, self.path, _end_to_end(self.headers), body)
        )
        if reply is None:
            return
        self.send_response_only(reply.status)
        for name, value in {"content-length": str(len(reply.body)), **reply.headers}.items():
            self.send_header(name, value)
        # Its client may have been killed.
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(reply.body)

    do_DELETE = do_HEAD = do_POST = do_PUT = do_GET
