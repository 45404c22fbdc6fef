"""Makes disruption keep the room of CapacityBuffers: their virtual pods are put on nodes, and move as others do."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from joiner.api.capacitybuffer import VirtualPod
from joiner.api.clock import Deadline, Pace
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Affinity, Pod, PodAffinity, PodAffinityTerm, PodSpec
from joiner.api.labels import HOSTNAME
from joiner.api.requirements import LabelSelector
from joiner.disruption.commands import Command, after
from joiner.disruption.decisions import Decisions
from joiner.provisioning import planner
from joiner.provisioning.buffers import by_buffer, fill, without_virtual_pods
from joiner.scheduling.affinity import NamespaceLabels, PodRule, affinity_peers, rules_of
from joiner.settings import Tuning
from joiner.state.snapshot import Snapshot

_ROOM_LOST = "a CapacityBuffer would lose room"
# No real pod can have such a label.
_OWN_LABEL = "capacity buffer"


class BufferSeats:
    def __init__(self, snapshot: Snapshot, tuning: Tuning, deadline: Deadline | None = None) -> None:
        self._snapshot, self._tuning, self._deadline = snapshot, tuning, deadline
        had = deadline.seconds_left() if deadline else 0
        self._seats = _seats(snapshot, tuning) if snapshot.supply.buffers else {}
        # `cleared` finds the seats again, with and without the moves that are optional.
        self.seconds_to_clear = 2 * (had - deadline.seconds_left()) if deadline and self._seats else 0

    def occupied(self) -> Snapshot:
        """The cluster with the virtual pods bound."""
        snapshot = self._snapshot
        if not self._seats:
            return snapshot
        nodes: dict[str, Node | None] = {node.name: node for node in snapshot.unmanaged_nodes}
        nodes |= {name: each.node for name, each in snapshot.state_nodes.items()}
        namespaces, bound = NamespaceLabels(snapshot.namespaces), list[Pod]()
        for name, pods in self._seats.items():
            if node := nodes[name]:
                bound += _bound(pods, node, namespaces)
        return replace(snapshot, pods=[*snapshot.pods, *bound])

    def cleared(self, decisions: Decisions) -> Decisions:
        """What was decided for the `occupied` cluster, for the real one. No virtual pod is evicted or waited for."""
        if not self._seats:
            return decisions
        approved, unchecked = self._keeping_room([self._real(each) for each in decisions.approved])
        going = {each.name for move in (*approved, *unchecked) for each in move.state_nodes}
        dropped = {each.name for move in decisions.approved for each in move.state_nodes} - going
        refused = decisions.refused | dict.fromkeys(dropped, _ROOM_LOST)
        for name, pods in self._seats.items():
            if (known := self._snapshot.state_nodes.get(name)) and not known.workloads and name not in going:
                holds = f"it holds room for CapacityBuffer {', '.join(sorted(by_buffer(pods)))}"
                refused[name] = f"{holds}, and {refused[name]}" if name in refused else holds
        steps = [step for step in decisions.steps if dropped.isdisjoint(step.claims)]
        # A search has all of its moves in `steps`.
        proposed = {name for step in steps for name in step.claims}
        again = [move for each in unchecked if proposed.isdisjoint((move := each.proposal()).claims)]
        return replace(
            decisions, approved=approved, refused=refused, steps=steps, unchecked=[*again, *decisions.unchecked]
        )

    def _real(self, move: Command) -> Command:
        real = {
            name: [each for each in pods if not isinstance(each, VirtualPod)] for name, pods in move.nominations.items()
        }
        return replace(
            move,
            state_nodes=[self._snapshot.state_nodes[each.name] for each in move.state_nodes],
            replacements=[without_virtual_pods(each) for each in move.replacements],
            nominations={name: pods for name, pods in real.items() if pods},
        )

    def _keeping_room(self, moves: Sequence[Command]) -> tuple[list[Command], list[Command]]:
        """Without the savings after which `provision` would find less room, and so buy a node again.

        The second list has the moves that there was no time to check.
        """
        optional = [each for each in moves if each.reason == "Underutilized"]
        others = [each for each in moves if each.reason != "Underutilized"]
        if not optional:
            return others, []
        needed, pace, unchecked = self._room_after(others), Pace(self._deadline), list[Command]()
        while optional:
            if not pace.has_time() and len(optional) > 1:
                optional, unchecked = optional[:1], optional[1:]
            if not needed - self._room_after([*others, *optional]):
                break
            # A move may count on those before it.
            optional = optional[: len(optional) // 2]
        return [*others, *optional], unchecked

    def _room_after(self, moves: Sequence[Command]) -> Counter[str]:
        seats = _seats(after(self._snapshot, moves, self._tuning), self._tuning) if moves else self._seats
        return by_buffer(pod for pods in seats.values() for pod in pods)


def _seats(snapshot: Snapshot, tuning: Tuning) -> Mapping[str, Sequence[Pod]]:
    return fill(snapshot, tuning, planner.within_caps(snapshot, tuning, effort=0), buying=False).seats


def _bound(pods: Sequence[Pod], node: Node, namespaces: NamespaceLabels) -> list[Pod]:
    samples = {pod.buffer: pod for pod in pods if isinstance(pod, VirtualPod)}
    specs = {key: _unseen_spec(sample, node, namespaces) for key, sample in samples.items()}
    return [
        pod.model_copy(
            update={
                "metadata": pod.metadata.model_copy(update={"labels": {_OWN_LABEL: pod.buffer}}),
                "spec": specs[pod.buffer],
            }
        )
        for pod in pods
        if isinstance(pod, VirtualPod)
    ]


def _unseen_spec(pod: VirtualPod, node: Node, namespaces: NamespaceLabels) -> PodSpec:
    """For the pod without its labels: a real pod's spread or affinity must not count on one that does not exist.

    So it keeps to its present domains, and its rules about single nodes go by a label of the buffer's own.
    """
    spec, own = pod.spec, LabelSelector(match_labels={_OWN_LABEL: pod.buffer})
    keys = {rule.key for rule in rules_of(pod)[0] if isinstance(rule, PodRule)} - {HOSTNAME}
    affinity = spec.affinity or Affinity()

    def on_hosts(side: PodAffinity | None) -> list[PodAffinityTerm]:
        return [term for term in side.required if term.topology_key == HOSTNAME] if side else []

    apart = on_hosts(affinity.pod_anti_affinity)
    if any(affinity_peers(term, pod).include(pod, namespaces) for term in apart):
        apart.append(PodAffinityTerm(topology_key=HOSTNAME, label_selector=own))
    sides = {
        "pod_affinity": PodAffinity(required=tuple(on_hosts(affinity.pod_affinity))),
        "pod_anti_affinity": PodAffinity(required=tuple(apart)),
    }
    spreads = (each for each in spec.topology_spread_constraints if each.topology_key == HOSTNAME)
    return spec.model_copy(
        update={
            "node_name": node.name,
            "node_selector": spec.node_selector | {key: node.labels[key] for key in keys if key in node.labels},
            "affinity": affinity.model_copy(update=sides) if spec.affinity else None,
            "topology_spread_constraints": tuple(each.model_copy(update={"label_selector": own}) for each in spreads),
        }
    )
