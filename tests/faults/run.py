"""Plays one seed's script on a sandbox, and returns the observer's verdict."""

import random
import time
from collections import Counter
from dataclasses import dataclass

from joiner_sandbox.aws.ec2.market import ZONE_IDS
from tests.faults import outages, rules
from tests.faults.chaos import Chaos
from tests.faults.mark_rules import marks_on
from tests.faults.odd_objects import OddObjects
from tests.faults.overlays import Overlays
from tests.faults.script import script_for
from tests.faults.sleep_rules import Night
from tests.faults.stage import BOOT_DEATHS, staged
from tests.support import commands
from tests.support.buffers import buffer
from tests.support.cluster import deployment, node_class, one_of, pod_budget, pool

_EITHER = one_of("karpenter.sh/capacity-type", "spot", "on-demand")
_ON_DEMAND = one_of("karpenter.sh/capacity-type", "on-demand")
_TYPE, _POOL = "node.kubernetes.io/instance-type", "karpenter.sh/nodepool"
_MAIN_LIMIT = 32
# More than a seed has nodes for consolidation to move.
_MOST_ROUNDS = 10
_SHIFTED_ZONE = "us-east-1a"


@dataclass(frozen=True)
class Verdict:
    seed: int
    violations: list
    # How often each fault struck, and each thing happened.
    counts: dict
    seconds: int
    log: list

    def __str__(self):
        again = f"make faults SEEDS={self.seed}"
        return "\n".join([f"Seed {self.seed} failed. To play it again: {again}", *self.violations, *self.log])


def run_seed(sandbox, seed):
    """The sandbox must have just been reset."""
    script, began = script_for(seed), time.monotonic()
    if script.unsteered:
        sandbox.redeploy(steering=False)
    if script.shifted:
        sandbox.cloud.cluster.zonal_shift = True
        sandbox.cloud.zonal_shifts.autoshift(ZONE_IDS[_SHIFTED_ZONE])
    alterations = () if script.real_deadlines else ("short_waits",)
    with staged(sandbox, *alterations, real_deadlines=script.real_deadlines) as stage:
        stage.launch_foreigners()
        stage.terms.shifted = {_SHIFTED_ZONE} if script.shifted else set()
        overlays = Overlays(stage, script.overlays)
        chaos = Chaos(stage, script, overlays)
        odd = OddObjects(stage, chaos, random.Random(seed))
        try:
            left = _Play(stage, script, chaos, odd, overlays).perform()
        except TimeoutError as error:
            left = [f"unfinished: {error}"]
        finally:
            chaos.stop()
            odd.mend()
        violations = stage.broken() + left + [f"permission: {each}" for each in set(sandbox.denials)]
        counts = chaos.struck + _happenings(stage) + overlays.counts()
    return Verdict(seed, violations, dict(sorted(counts.items())), round(time.monotonic() - began), chaos.log)


def _happenings(stage):
    cloud = stage.sandbox.cloud
    counts = Counter({f"removed-{why.lower()}": n for why, n in rules.reasons(stage.observer.history).items()})
    counts["instances"] = len(cloud.instances(all=True)) - len(stage.terms.foreign)
    counts["calls-throttled"] = sum(call.error == "RequestLimitExceeded" for call in cloud.calls)
    counts["launch-replies-lost"] = sum(call.reply_lost and not call.error for call in cloud.calls_to("CreateFleet"))
    counts["died-at-boot"] = sum(each.state_reason in BOOT_DEATHS for each in cloud.instances(all=True))
    counts["nodes-marked"] = len(
        {each["metadata"]["uid"] for each, _ in stage.observer.history.nodes if marks_on(each)}
    )
    counts["outage-tries"] = sum(len(each.futile_tries) for each in stage.outages)
    if cloud.faults.replays_omit:
        tokens = [call.params["ClientToken"] for call in cloud.calls_to("CreateFleet") if not call.error]
        counts["empty-replays"] = len(tokens) - len(set(tokens))
    logged = stage.sandbox.logs("provision") + stage.sandbox.logs("sweep")
    counts["pods-watched"], counts["pods-listed"] = (logged.count(f"{each} the pods") for each in ("Watched", "Listed"))
    counts["dead-letters"] = sum(cloud.queues.depth(name) for name in cloud.queues.names() if name.endswith("-dlq"))
    return counts


class _Play:
    """`main` runs `web`, which has a budget, and `batch`. `capped` has room for one of `greedy`'s two pods."""

    def __init__(self, stage, script, chaos, odd, overlays):
        self._stage, self._script, self._chaos, self._terms = stage, script, chaos, stage.terms
        self._odd, self._overlays, self._end_outage = odd, overlays, None
        self._rng = random.Random(script.seed)
        self._consolidates = any(act.kind == "scale-down" for act in script.acts)

    def perform(self):
        stage = self._stage
        for index, act in enumerate(self._script.acts):
            self._before(index)
            self._chaos.note(act.kind)
            self._chaos.arm(act.faults)
            getattr(self, "_" + act.kind.replace("-", "_"))()
            self._size_static_pool(index)
            if act.overlap is not None:
                stage.pass_time(act.overlap)
            elif left := self._settle(index):
                return left
        self._let_consolidation_act()
        if left := self._let_prices_act():
            return left
        for act in self._script.night:
            self._chaos.note(act.kind)
            self._chaos.arm(act.faults)
            if left := getattr(self, "_" + act.kind)():
                return left
        self._chaos.stop()
        # A proposal that was on its way may start one more move.
        for _ in range(5):
            stage.sandbox.lambdas.resume()
            if left := stage.settle():
                return left
            noise = stage.fall_quiet()
            if not (left := stage.unsettled(stage.observer.fresh_scene())):
                return noise
        return left

    def _before(self, index):
        script = self._script
        if index in script.refused_patches:
            self._chaos.refuse_pod_patches()
        if index == 0:
            self._overlays.begin()
        if index == script.overlays.act:
            self._chaos.arm([script.overlays.change])
        if index == 0 and script.outage:
            self._chaos.note(f"outage-{script.outage}")
            self._end_outage = outages.begin(self._stage, script.outage)
        if index == 0 and script.odd_objects:
            self._odd.add_pending_pods()
            self._odd.add_buffer()
        if index == 1 and script.odd_objects:
            self._odd.spoil_a_node_and_a_running_pod()
        self._end_outage_before(index)

    def _end_outage_before(self, index):
        if self._end_outage and index == self._script.outage_ends:
            self._chaos.note("outage-ended")
            self._end_outage()

    def _settle(self, index):
        """Pods must get their nodes while the odd objects are still there."""
        if self._odd.hold_nodes:
            # Long enough for a sweep to meet them.
            self._stage.pass_time(self._stage.sandbox.sweep_seconds)
            if left := self._stage.await_pods():
                return left
            self._odd.mend()
        if index:
            self._end_outage_before(index + 1)
        return self._stage.settle()

    def _let_consolidation_act(self):
        """It may lawfully decline, so this only gives it the time to shrink a node that `batch` has left."""
        for _ in range(30 if self._consolidates and not self._script.protected else 0):
            if all(each.cpu == 2 for each in self._stage.observer.scene().machines if each.state == "running"):
                return
            self._stage.pass_time(0.5)

    def _let_prices_act(self):
        """New prices can move every node, one after another. The moves must come to an end."""
        stage = self._stage
        if not self._script.overlays.change:
            return []
        for _ in range(_MOST_ROUNDS):
            before = rules.moved(stage.observer.history)
            stage.pass_time(4 * stage.sandbox.sweep_seconds)
            if (left := stage.settle()) or rules.moved(stage.observer.history) == before:
                return left
        return [f"unfinished: nodes were still being moved after {_MOST_ROUNDS} rounds"]

    def _scale_up(self):
        script, terms = self._script, self._terms
        terms.limits, terms.budgets = {"main": _MAIN_LIMIT, "capped": 2}, {"main": script.budget, "capped": 1}
        terms.available, terms.full = {"web": 1}, {"capped"}
        terms.running = {"web": 2, "batch": script.batch, "greedy": 1, "giant": 0, "kept": int(script.protected)}
        main, kept = {"nodeSelector": {_POOL: "main"}}, {"karpenter.sh/do-not-disrupt": "true"}
        self._stage.apply(
            node_class(),
            # Consolidation does not replace spot with spot.
            self._pool("main", _ON_DEMAND if self._consolidates else _EITHER, "m5.large", "c5.large", "m5.xlarge"),
            self._pool("capped", _EITHER, "m5.large", "c5.large"),
            pod_budget("web", minAvailable=1),
            self._overlays.needing_capacity(deployment("web", 2, cpu="400m", alone=True, **main)),
            deployment("batch", script.batch, cpu="1700m", **main),
            deployment("kept", int(script.protected), cpu="100m", pod_annotations=kept, **main),
            deployment("greedy", 2, nodeSelector={_POOL: "capped"}),
            deployment("giant", cpu="999"),
        )
        if script.buffered:
            terms.spare = {"main": 1700}
            self._stage.apply(buffer(of="batch", replicas=1))
            self._chaos.note("buffer")

    def _pool(self, name, market, *types):
        disruption = {"consolidateAfter": "0s", "budgets": [{"nodes": str(self._terms.budgets[name])}]}
        return pool(
            name, market, one_of(_TYPE, *types), limits={"cpu": self._terms.limits[name]}, disruption=disruption
        )

    def _size_static_pool(self, index):
        """Its taint keeps it empty."""
        if sizes := self._script.static_sizes:
            terms, seen = self._terms, len(self._stage.observer.history.claims)
            terms.budgets["fixed"] = 1
            static = terms.static.setdefault("fixed", rules.Static(limit=max(sizes) + 1))
            static.asked.append((seen, sizes[index]))
            spec = {"replicas": sizes[index], "limits": {"nodes": static.limit}}
            template = {"taints": [{"key": "fixed", "effect": "NoSchedule"}]}
            self._stage.apply(pool("fixed", _EITHER, one_of(_TYPE, "m5.large", "c5.large"), template=template, **spec))

    def _scale_down(self):
        self._terms.running["batch"] = 0
        self._stage.apply(deployment("batch", 0, cpu="1700m", nodeSelector={_POOL: "main"}))

    def _sleep(self):
        self._ask_for_sleep(grace=4)
        if left := self._stage.await_asleep():
            return left
        self._terms.night.quiet_from = time.time()
        self._stage.pass_time(2 * self._stage.sandbox.sweep_seconds)
        return self._stage.await_asleep()

    def _doze(self):
        self._ask_for_sleep(grace=3600)
        left = self._stage.await_drowsy()
        self._stage.pass_time(self._rng.uniform(0, 6))
        return left

    def _wake(self):
        self._terms.night.woken = time.time()
        self._command("wake")
        return self._stage.settle()

    def _ask_for_sleep(self, grace):
        self._terms.night = Night(grace_ends=int(time.time()) + grace)
        self._command("sleep", "--yes", f"--grace={grace}s")

    def _command(self, *arguments):
        """Outlasts a restart of the API server."""
        sandbox = self._stage.sandbox
        command = (*arguments, "--kubeconfig", sandbox.control_plane.kubeconfig)
        sandbox.wait_until(lambda: commands.joiner(*command).exit_code == 0, 240, f"joiner {arguments[0]}")

    def _drift(self):
        self._terms.release = "2"
        self._stage.apply(node_class(tags={"release": "2"}))

    def _interrupt(self):
        cloud, terms = self._stage.sandbox.cloud, self._terms
        running = (each for each in cloud.instances() if each.state == "running" and each.id not in terms.foreign)
        # Replacing an instance of that pool would count as one more try.
        ours = [each.id for each in running if each.tags[_POOL] != outages.POOL]
        # Notices cover the whole account.
        cloud.interrupt(self._rng.choice(sorted(terms.foreign)), notice_seconds=3600)
        for instance_id in self._rng.sample(ours, min(self._rng.randint(1, 2), len(ours))):
            terms.struck.add(instance_id)
            cloud.interrupt(instance_id, notice_seconds=self._rng.choice((0, 3, 10)))
