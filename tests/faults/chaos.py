"""Injects a script's faults, and notes those that struck."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from joiner.api import labels
from joiner_sandbox.errors import SandboxError
from tests.faults import admission
from tests.faults.stage import BOOT_DEATHS

_BOOT_SPREAD = 0.75
_AN_OFFERING = ("m5.large", "us-east-1a", "spot")


class Chaos:
    def __init__(self, stage, script, overlays):
        self.struck = Counter()
        self.log = []
        self._stage, self._overlays = stage, overlays
        self._sandbox, self._faults = stage.sandbox, stage.sandbox.cloud.faults
        self._rng, self._tampering = random.Random(script.seed), script.tampering
        self._lock = threading.Lock()
        self._armed = []
        self._writes, self._patch_refused = Counter(), threading.Event()
        self._pool, self._under_way = ThreadPoolExecutor(8), []
        self._faults.throttle()
        self._faults.hide_new_instances(script.hidden_seconds)
        if script.empty_replays:
            self._faults.empty_replays()
        kubelets = self._sandbox.kubelets
        kubelets.boot_seconds, kubelets.boot_spread = script.boot_seconds, _BOOT_SPREAD
        if script.realistic_nodes:
            kubelets.be_realistic(script.boot_seconds, _BOOT_SPREAD)
        self._sandbox.cloud.queues.tamper = self._tamper
        stage.hooks.append(self._at_write)

    def arm(self, faults):
        with self._lock:
            self._armed += [(each, self._writes[each.service, each.when] + each.nth) for each in faults]

    def refuse_pod_patches(self):
        """Until a little after the first is refused, however late that comes."""
        self.note("refuse-pod-patches")
        seconds = self._rng.uniform(0, 5)
        self._refuse_meanwhile(admission.POD_PATCHES, lambda: (self._patch_refused.wait(), time.sleep(seconds)))
        self._stage.pass_time(admission.HEEDED_SECONDS)

    def stop(self):
        """Returns once every fault has run its course."""
        with self._lock:
            self._armed.clear()
        self._sandbox.cloud.queues.tamper = None
        self._patch_refused.set()
        for each in self._under_way:
            each.result()

    def note(self, what, detail=""):
        self.struck[what] += 1
        self.log.append(f"{time.strftime('%T')} {what} {detail}")

    def _tamper(self, queue, body):
        draw, delay = self._rng.random() / self._tampering, self._rng.uniform(0.2, 3)
        if draw >= 3:
            return [0]
        what, copies = (("drop", []), ("repeat", [0, delay]), ("delay", [delay]))[int(draw)]
        self.struck[f"{what}-message"] += 1
        if "lifecycle" in queue and what != "repeat":
            self._stage.hinder(max(copies, default=0))
        return copies

    def _at_write(self, write):
        if write.what == "PATCH pods" and labels.WATCH_BARRIER.encode() in write.request.body:
            # It is part of a read, and so frequent that it would take the faults that are meant for the protocols.
            return
        if (write.service, write.when) == ("kubernetes", "after") and write.request.status in (403, 422):
            self.struck["pod-patches-refused" if write.what == "PATCH pods" else "writes-refused"] += 1
            if write.what == "PATCH pods":
                self._patch_refused.set()
        with self._lock:
            self._writes[point := (write.service, write.when)] += 1
            due = [(each, at) for each, at in self._armed if (each.service, each.when) == point]
            due = [(each, at) for each, at in due if at <= self._writes[point]]
            self._armed = [each for each in self._armed if each not in due]
        # Cutting a request may end this call, so those faults come last.
        for fault in sorted((each for each, _ in due), key=lambda each: each.kind in ("kill", "lose-reply")):
            name = f"kill-{write.when}-{write.service}" if fault.kind == "kill" else fault.kind
            self.note(name, f"({write.when} {write.function}'s {write.what}) {fault.subject}")
            getattr(self, "_" + fault.kind.replace("-", "_"))(fault, write)

    def _meanwhile(self, action, *, after=0):
        self._under_way.append(self._pool.submit(lambda: (time.sleep(after), action())))

    def _kill(self, fault, write):
        self._sandbox.lambdas.kill(write.function)
        self._lose_reply(fault, write)

    def _cut_short(self, function):
        """The step is taken again when its message comes back."""
        if function in ("lifecycle", "sweep"):
            self._stage.hinder(self._stage.visibility_seconds if function == "lifecycle" else 0)

    def _kill_later(self, fault, write):
        def kill_whatever_runs():
            lambdas = self._sandbox.lambdas
            self._sandbox.wait_until(
                lambda: [
                    (lambdas.kill(name), self._cut_short(name)) for name in lambdas.functions if lambdas.running(name)
                ]
            )

        self._meanwhile(kill_whatever_runs, after=fault.seconds)

    def _lose_reply(self, fault, write):
        self._cut_short(write.function)
        write.cut()

    def _lose_launch_reply(self, fault, write):
        self._faults.lose_reply("CreateFleet")

    def _throttle(self, fault, write):
        """As if something else in the account kept EC2's buckets empty for a while."""
        self._faults.throttle(spent=True)
        end = time.monotonic() + fault.seconds

        def keep_spent():
            while time.monotonic() < end:
                self._faults.throttle(spent=True)
                time.sleep(0.2)

        self._meanwhile(keep_spent)

    def _no_capacity(self, fault, write, **which):
        self._faults.no_capacity(**which)
        self._meanwhile(lambda: self._faults.return_capacity(*_AN_OFFERING, 1000), after=fault.seconds)

    def _no_spot(self, fault, write):
        self._no_capacity(fault, write, capacity_type="spot")

    def _short_delivery(self, fault, write):
        self._no_capacity(fault, write, remaining=1)

    def _die_at_boot(self, fault, write):
        self._faults.kill_at_boot(self._rng.choice(BOOT_DEATHS), times=round(fault.seconds))

    def _refuse(self, fault, write):
        self._refuse_meanwhile(fault.subject, lambda: time.sleep(fault.seconds))

    def _refuse_meanwhile(self, writes, wait):
        name, reason = f"refuse-{len(self._under_way)}-{writes}", self._rng.choice(("Invalid", "Forbidden"))

        def refuse_for_a_while():
            allow = admission.refuse(self._stage, name, writes, reason=reason)
            wait()
            allow()

        self._meanwhile(refuse_for_a_while)

    def _change_overlay(self, fault, write):
        self._meanwhile(self._overlays.change)

    def _restart_shim(self, fault, write):
        self._sandbox.stop_shim()

        def start():
            self._sandbox.wait_until(self._shim_started, 240, "the shim to start")

        self._meanwhile(start, after=fault.seconds)

    def _shim_started(self):
        try:
            self._sandbox.start_shim()
        except SandboxError:
            # The API server may be restarting too.
            return False
        return True

    def _restart_api_server(self, fault, write):
        plane, end_hindrance = self._sandbox.control_plane, self._stage.hinder()
        plane.stop_api_server()
        self._meanwhile(lambda: (plane.start_api_server(), end_hindrance(self._stage.visibility_seconds)))

    def _empty_table(self, fault, write):
        self._sandbox.storage.empty_table()
        for outage in self._stage.outages:
            outage.forgotten.append(time.time())
