"""The HTTP server that Prometheus scrapes."""

import logging
import os
import re
import socket
import threading
import time
import zlib
from collections.abc import Iterator

from joiner_shim.metrics import Metrics

MOST_SCRAPES = 8
LONGEST_REQUEST = 16_384

log = logging.getLogger("shim")


def reply(request: bytes, metrics: Metrics) -> Iterator[bytes]:
    if not re.match(rb"GET /metrics[ ?]", request):
        yield b"HTTP/1.0 404 Not Found\r\n\r\nOnly GET /metrics is served\n"
        return
    head = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
    text, end = metrics.gzipped()
    if re.search(rb"(?im)^accept-encoding:.*gzip", request):
        yield from (head + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % (len(text) + len(end)), text, end)
        return
    # A gzip stream ends with the size of its content.
    yield head + b"Content-Length: %d\r\n\r\n" % int.from_bytes(end[-4:], "little")
    pieces = (each[start : start + 8192] for each in (text, end) for start in range(0, len(each), 8192))
    yield from map(zlib.decompressobj(wbits=31).decompress, pieces)


def answer_scrapes(listener: socket.socket, metrics: Metrics) -> None:
    """Any pod may connect, so time and memory are bounded. http.server would keep 6 MB of each client's headers."""
    while listener.fileno() >= 0:
        try:
            with listener.accept()[0] as client:
                request, began = b"", time.monotonic()
                while b"\r\n\r\n" not in request:
                    client.settimeout(max(began + 5 - time.monotonic(), 0))
                    if not (more := client.recv(LONGEST_REQUEST - len(request))):
                        raise ConnectionError("the request is cut short or too long")
                    request += more
                for piece in reply(request, metrics):
                    client.settimeout(max(began + 60 - time.monotonic(), 0))
                    client.sendall(piece)
        except Exception as error:
            log.warning("lost a scrape: %r", error)
            time.sleep(0.1)


def serve_metrics(host: str, port: int) -> socket.socket:
    """`::` is every address, also on a machine that has no IPv6."""
    both = host == "::" and socket.has_dualstack_ipv6()
    address, family = ("" if host == "::" else host, port), socket.AF_INET6 if both else socket.AF_INET
    listener, metrics = socket.create_server(address, family=family, dualstack_ipv6=both), Metrics()
    for _ in range(MOST_SCRAPES):
        threading.Thread(target=answer_scrapes, args=(listener, metrics), daemon=True).start()
    return listener


def start_metrics() -> None:
    while port := os.environ.get("JOINER_METRICS_PORT"):
        try:
            serve_metrics(os.environ.get("JOINER_METRICS_HOST", "127.0.0.1"), int(port))
            return
        except OSError as error:
            log.warning("cannot serve metrics on port %s: %r", port, error)
            time.sleep(5)
