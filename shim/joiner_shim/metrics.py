"""The text that the sweep leaves in ConfigMaps, with the shim's own lines added."""

import base64
import gzip
import hashlib
import io
import json
import logging
import re
import threading
import time
import zlib
from typing import Any

from joiner_shim.api_server import Json, get, parse

log = logging.getLogger("shim")


class Metrics:
    """Read when a scrape asks, so a cluster that nobody scrapes pays nothing."""

    def __init__(self) -> None:
        self._lock, self._asked = threading.Lock(), float("-inf")
        # The index, the text compressed up to the shim's own lines, the compressor there, and the nodes' labels.
        self._known: tuple[Json, bytes, Any, list[str]] = {}, b"", None, []

    def gzipped(self) -> tuple[bytes, bytes]:
        """In two pieces, so that scrapes share the first, which can have megabytes."""
        if self._lock.acquire(timeout=5):
            try:
                if time.monotonic() > self._asked + 1:
                    self._read()
            except Exception as error:
                log.warning("cannot read the metrics: %r", error)
            finally:
                self._lock.release()
        (index, text, packer, nodes), now = self._known, time.time()
        # Old values would pass for a quiet cluster. Prometheus marks a series stale once it is left out.
        if not (fresh := now < index.get("freshUntil", 0)):
            text, packer, nodes = b"", zlib.compressobj(wbits=31), []
        own = {"joiner_metrics_stale": int(not fresh), "karpenter_cluster_state_synced": int(fresh)}
        own |= {"joiner_metrics_timestamp_seconds": index["time"]} if index else {}
        lines = [f"# TYPE {name} gauge\n{name} {value}\n" for name, value in own.items()]
        lines += (f"node_time_seconds{node} {now:.3f}\n" for node in nodes)
        packer = packer.copy()
        return text, packer.compress("".join(lines).encode()) + packer.flush()

    def _read(self) -> None:
        self._asked = time.monotonic()
        index = json.loads(config_map("joiner-metrics")["data"]["index.json"])
        if index["version"] != 1:
            raise ValueError(f"the index has version {index['version']}")
        before, text, packer, nodes = self._known
        if index["digest"] != before.get("digest"):
            whole = b"".join(base64.b64decode(config_map(each)["binaryData"]["text.gz"]) for each in index["parts"])
            if hashlib.sha256(whole).hexdigest() != index["digest"]:
                raise ValueError("the parts are not those of the index, as while a sweep writes them")
            # Packed again, since not every client reads on after the end of one gzip stream.
            source, packer = gzip.GzipFile(fileobj=io.BytesIO(whole)), zlib.compressobj(3, wbits=31)
            text, nodes = b"", []
            while lines := source.read(1 << 20) + source.readline():
                text += packer.compress(lines)
                nodes += map(bytes.decode, re.findall(rb"\nnode_boot_time_seconds({.*}) ", b"\n" + lines))
        self._known = index | {key: float(index[key]) for key in ("time", "freshUntil")}, text, packer, nodes


def config_map(name: str) -> Any:
    with get(f"/api/v1/namespaces/kube-system/configmaps/{name}", timeout=3) as response:
        return parse(response.read())
