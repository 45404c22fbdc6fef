"""Reads from the API server, as the pod's service account."""

import json
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DEEPEST = 64


def parse(text: bytes) -> Any:
    """Anyone can store managed fields that are nested too deeply for Python. Nothing that deep is of use here."""
    try:
        return json.loads(text)
    except RecursionError:
        kept, start, depth = [], 0, 0
        for token in re.finditer(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([{[])|([]}])', text):
            depth += bool(token[1]) - bool(token[2])
            if token[1] and depth == DEEPEST:
                kept.append(text[start : token.end()])
            elif token[2] and depth == DEEPEST - 1:
                start = token.start()
        return json.loads(b"".join([*kept, text[start:]]))


@contextmanager
def get(url: str, timeout: float) -> Iterator[HTTPResponse]:
    # Both files are read each time, because the kubelet replaces them.
    account = Path(os.environ.get("JOINER_SERVICE_ACCOUNT_DIR", "/var/run/secrets/kubernetes.io/serviceaccount"))
    headers = {"Authorization": f"Bearer {(account / 'token').read_text().strip()}", "User-Agent": "joiner-shim"}
    # This verifies chain and host. Python 3.13's default context also demands extensions that old clusters lack.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(account / "ca.crt")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    with closing(HTTPSConnection(host, port, context=tls, timeout=timeout)) as connection:
        connection.request("GET", url, headers=headers)
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{response.status} {response.read(300).decode(errors='replace')}")
        yield response
