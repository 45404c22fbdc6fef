"""The shim's server, on what the sweep's own code has written to the fake API server."""

import gzip
import io
import random
import socket
import time
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import Request

import pytest

from joiner.kube import exposition
from joiner.kube.exposition import Index
from joiner_shim import scrapes
from tests.support.fakes.api_server import FakeApiServer
from tests.support.fakes.clock import FakeClock
from tests.support.metrics import SERVICE, Samples, fetch
from tests.support.waiting import until


class Served:
    def __init__(self, kube, metrics, address):
        self.kube, self.metrics, self.address = kube, metrics, address

    def write(self, text, fresh_for=3600, index=True):
        owner, before = exposition.read_service(self.kube), exposition.read_index(self.kube)
        parts, digest = exposition.write_parts(self.kube, owner, gzip.compress(text), before)
        if index:
            written = Index(parts=parts, digest=digest, time=1234, fresh_until=time.time() + fresh_for)
            exposition.write_index(self.kube, owner, written)
        return parts

    def get(self, path="/metrics", **headers):
        # It asks the API server at most once a second.
        self.metrics._asked = float("-inf")
        with fetch(Request(f"http://127.0.0.1:{self.address[1]}{path}", headers=headers), timeout=60) as reply:
            return reply.read()

    def scrape(self, *names):
        found = Samples(self.get())
        return [found.sum(name) for name in names]


@pytest.fixture
def served(monkeypatch):
    kube = FakeApiServer(FakeClock()).connect()
    kube.apply(SERVICE)
    get = contextmanager(lambda url, timeout: (yield io.BytesIO(kube.request("GET", url))))
    monkeypatch.setattr("joiner_shim.metrics.get", get)
    metrics = scrapes.Metrics()
    monkeypatch.setattr(scrapes, "Metrics", lambda: metrics)
    with scrapes.serve_metrics("127.0.0.1", 0) as listener:
        yield Served(kube, metrics, listener.getsockname())
        # Closing alone wakes no thread that waits in accept.
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


def test_old_metrics_are_withheld_and_said_to_be_stale(served):
    names = "nodes", "joiner_metrics_stale", "karpenter_cluster_state_synced", "joiner_metrics_timestamp_seconds"
    assert served.scrape(*names) == [None, 1, 0, None]
    served.write(b"nodes 3\n")
    assert served.scrape(*names) == [3, 0, 1, 1234]
    served.write(b"nodes 3\n", fresh_for=-1)
    assert served.scrape(*names) == [None, 1, 0, 1234]


def test_a_text_of_several_parts_is_served_whole_with_or_without_gzip(served):
    text = b"# %s\nnodes 3\n" % random.Random(0).randbytes(1_000_000).hex().encode()
    assert len(served.write(text)) == 2
    assert served.get().startswith(text)
    assert gzip.decompress(served.get(**{"Accept-Encoding": "gzip"})) == served.get()


def test_a_text_that_is_half_written_is_not_served(served):
    served.write(b"nodes 1\n")
    assert served.scrape("nodes") == [1]
    served.write(b"nodes 2\n")
    served.write(b"nodes 3\n", index=False)
    assert served.scrape("nodes") == [1]
    served.write(b"nodes 3\n")
    assert served.scrape("nodes") == [3]


def test_silent_and_bad_clients_keep_no_scrape_out(served):
    served.write(b"nodes 1\n")
    for _ in range(scrapes.MOST_SCRAPES + 1):
        with socket.create_connection(served.address) as bad:
            bad.sendall(b"\x00nonsense\r\n\r\n")
    with socket.create_connection(served.address):
        until(lambda: served.scrape("nodes") == [1], "a scrape")
    with pytest.raises(HTTPError, match="404"):
        served.get("/etc/joiner")


def test_a_request_of_endless_headers_is_not_kept_in_memory(served):
    with socket.create_connection(served.address, timeout=60) as client, suppress(ConnectionError):
        client.sendall(b"GET /metrics HTTP/1.1\r\n" + b"X-Filler: %s\r\n" % (b"x" * 60_000) * 5 + b"\r\n")
        assert b" 200 " not in client.recv(100)
    assert served.scrape("joiner_metrics_stale") == [1]


def test_each_node_with_a_boot_time_has_the_time_of_the_scrape_until_the_text_is_stale(served):
    text = b'node_boot_time_seconds{node="a"} 1000.0\nnode_boot_time_seconds{node="b"} 1.7e+09\n'
    served.write(text)
    before, clocks = time.time(), Samples(served.get()).by("node", "node_time_seconds")
    assert list(clocks) in (["a", "b"], ["b", "a"])
    assert all(before - 1 <= each <= time.time() + 1 for each in clocks.values())
    served.write(text, fresh_for=-1)
    assert served.scrape("node_time_seconds") == [None]


@pytest.mark.parametrize(("ipv6", "family"), [(True, socket.AF_INET6), (False, socket.AF_INET)])
def test_every_address_means_those_of_ipv4_where_there_is_no_ipv6(monkeypatch, ipv6, family):
    asked = []
    monkeypatch.setattr(scrapes, "MOST_SCRAPES", 0)
    monkeypatch.setattr(socket, "has_dualstack_ipv6", lambda: ipv6)
    monkeypatch.setattr(socket, "create_server", lambda address, **options: asked.append((address, options)))
    scrapes.serve_metrics("::", 8080)
    assert asked == [(("", 8080), {"family": family, "dualstack_ipv6": ipv6})]
