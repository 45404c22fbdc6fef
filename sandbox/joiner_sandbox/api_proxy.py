"""A loopback proxy before the API server, at which a test can stop a request, or lose its reply."""

import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any

import urllib3

from joiner_sandbox.control_plane import ControlPlane

_HOP_BY_HOP = {"connection", "content-length", "transfer-encoding"}


@dataclass
class Exchange:
    role: str | None
    method: str
    path: str
    body: bytes = field(repr=False)
    status: int | None = None
    # A hook sets this to close the connection: before, the request has no effect; after, its reply is lost.
    cut: bool = False

    @property
    def watches(self) -> bool:
        return "watch=true" in self.path.partition("?")[2].split("&")


class ApiProxy(socketserver.ThreadingTCPServer):
    """Hooks run in the request's thread, and may block. A watch is relayed as it comes."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, plane: ControlPlane, identify: Callable[[str], str | None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.before: list[Callable[[Exchange], object]] = []
        self.after: list[Callable[[Exchange], object]] = []
        self.identify = identify
        self.upstream = urllib3.HTTPSConnectionPool(
            "127.0.0.1", plane.port, ca_certs=str(plane.ca_file), maxsize=32, retries=False, timeout=60
        )
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(plane.directory / "server.crt", plane.directory / "server.key")
        threading.Thread(target=self.serve_forever, args=[0.2], name="api-proxy", daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Clients are killed on purpose here.
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) as secured:
            _Handler(secured, client_address, self)

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Handler(BaseHTTPRequestHandler):
    server: ApiProxy
    protocol_version = "HTTP/1.1"
    # A reply's head and body then go in one write.
    wbufsize = 1 << 16

    def do_GET(self) -> None:
        length = int(self.headers.get("Content-Length") or 0)
        role = self.server.identify(self.headers.get("Authorization", "").removeprefix("Bearer "))
        exchange = Exchange(role, self.command, self.path, self.rfile.read(length))
        reply = self._relay(exchange) if len(exchange.body) == length else None
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in reply.headers.items():
            if name.lower() not in _HOP_BY_HOP:
                self.send_header(name, value)
        if exchange.watches:
            self._stream(reply)
            return
        self.send_header("Content-Length", str(len(reply.data)))
        self.end_headers()
        self.wfile.write(reply.data)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _stream(self, reply: urllib3.BaseHTTPResponse) -> None:
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.flush()
        # Or a stream that has broken off would look like one that is only quiet.
        self.close_connection = True
        with closing(reply), suppress(urllib3.exceptions.HTTPError):
            for chunk in reply.stream(None, decode_content=False):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                self.wfile.flush()
            self.wfile.write(b"0\r\n\r\n")

    def _relay(self, exchange: Exchange) -> urllib3.BaseHTTPResponse | None:
        for hook in list(self.server.before):
            hook(exchange)
        if exchange.cut:
            return None
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _HOP_BY_HOP}
        try:
            reply = self.server.upstream.request(
                exchange.method,
                exchange.path,
                body=exchange.body or None,
                headers=headers,
                decode_content=False,
                preload_content=not exchange.watches,
            )
        except urllib3.exceptions.HTTPError:
            return None
        exchange.status = reply.status
        for hook in list(self.server.after):
            hook(exchange)
        return None if exchange.cut else reply

    def log_message(self, format: str, *args: Any) -> None:
        return
