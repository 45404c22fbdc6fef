"""Small JSON servers on 127.0.0.1."""

import json
import socketserver
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any


@dataclass(frozen=True)
class Reply:
    body: Any
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Server(socketserver.TCPServer):
    """Answers with `respond(path, parsed body or None)`, one request at a time."""

    request_queue_size = 128
    timeout = 0.1

    def __init__(self, respond: Callable[[str, Any], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http://{self.address}"
        self._serving = False

    def start(self) -> None:
        """Serves in a thread. Without it, the owner calls `handle_request`."""
        self._serving = True
        threading.Thread(target=self.serve_forever, args=[0.2], name="loopback", daemon=True).start()

    def server_close(self) -> None:
        if getattr(self, "_serving", False):
            self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        try:
            length = int(self.headers.get("Content-Length") or 0)
            parsed = json.loads(self.rfile.read(length)) if length else None
        except ValueError:
            reply = Reply({"error": "The request is not JSON."}, 400)
        else:
            reply = self.server.respond(self.path, parsed)
        body = json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_GET

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            # Clients are killed on purpose here.
            return

    def log_message(self, format: str, *args: Any) -> None:
        return
