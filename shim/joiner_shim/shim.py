"""Forwards changes in the cluster to Joiner's queues, so that nothing waits for the next sweep.

It sends only names, and only on transitions; a lost message costs time and nothing else. It also serves Prometheus the
text that the sweep renders.
"""

import logging
import os
import signal
import sys
import threading
import time

from joiner_shim.hints import Outbox, Window, provisioning_window
from joiner_shim.scrapes import start_metrics
from joiner_shim.watches import Watcher, watchers_for

HEARTBEAT_SECONDS = float(os.environ.get("JOINER_HEARTBEAT_SECONDS", "300"))
REQUIRED = ("KUBERNETES_SERVICE_HOST", "JOINER_PROVISIONING_QUEUE_URL", "JOINER_LIFECYCLE_QUEUE_URL")


def beat(watchers: list[Watcher], outbox: Outbox) -> None:
    """Silence raises an alarm, so a shim that runs but cannot watch stays silent."""
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        while not all(watcher.watching or watcher.optional for watcher in watchers):
            time.sleep(1)
        outbox.add(("", ""))


def main() -> None:
    if missing := [name for name in REQUIRED if not os.environ.get(name)]:
        sys.exit(f"The shim needs these environment variables: {', '.join(missing)}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    outboxes = {
        "provision": Outbox("provision", os.environ["JOINER_PROVISIONING_QUEUE_URL"], provisioning_window()),
        "lifecycle": Outbox("lifecycle", os.environ["JOINER_LIFECYCLE_QUEUE_URL"], Window(0.1, 0.25, 1)),
        "heartbeat": Outbox("heartbeat", os.environ["JOINER_LIFECYCLE_QUEUE_URL"], Window(0, 0, 0)),
    }
    watchers = watchers_for(lambda kind: outboxes[kind].add)
    # A container's first process ignores signals that it does not handle. Whatever is unsent, its successor lists.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: os._exit(0))
    for run in [outbox.run for outbox in outboxes.values()] + [watcher.run for watcher in watchers] + [start_metrics]:
        threading.Thread(target=run, daemon=True).start()
    beat(watchers, outboxes["heartbeat"])


if __name__ == "__main__":
    main()
