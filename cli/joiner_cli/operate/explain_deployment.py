"""Where a Deployment's pods run, why any wait, and what it does to their nodes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from joiner.api import labels
from joiner.api.k8s.pod import Pod
from joiner.api.surge import Deployment
from joiner.kube.client import FIELD_MANAGER, Kube
from joiner_cli.console import Failure, counted
from joiner_cli.operate import explain_pod
from joiner_cli.operate.explain_pool import tally
from joiner_cli.operate.explanation import Event, Explanation
from joiner_cli.operate.view import View, departure, name_of

# Replicas are alike, and judging one can take a plan of its own.
_MOST_JUDGED = 20
_MOST_NODES = 5
# The states of a pod that has no node, the gravest first.
_GRAVEST = ("NoNodeFits", "Asleep", "Ignored", "FitsExistingNode", "NeedsNode", "WaitingForNode")


def find(kube: Kube, name: str, namespace: str | None) -> Deployment:
    found = [each for each in kube.list(Deployment, namespace or "") if each.name == name]
    if not found:
        raise Failure(
            f"there is no Deployment {name!r} in {f'namespace {namespace}' if namespace else 'any namespace'}"
        )
    if len(found) > 1:
        spaces = ", ".join(each.namespace for each in found)
        raise Failure(f"{spaces} each have a Deployment {name!r}; choose one with -n")
    return found[0]


def explain(view: View, deployment: Deployment) -> Explanation:
    pods = [pod for pod in view.snapshot.pods if _owns(deployment, pod) and not pod.deleting and not pod.finished]
    bound, waiting = [pod for pod in pods if pod.spec.node_name], [pod for pod in pods if not pod.spec.node_name]
    # From all over the list, since the pods that a limit leaves out are its last or its first.
    judged = [explain_pod.explain(view, pod) for pod in waiting[:: len(waiting) // _MOST_JUDGED + 1]]
    stuck = {each.pod.key for each in view.planned.plan.unschedulable} if waiting else set()
    judged += [explain_pod.explain(view, pod) for pod in [pod for pod in waiting if pod.key in stuck][:1]]
    examples = [found for state in _GRAVEST if (found := next((one for one in judged if one.state == state), None))]
    wanted, failure = deployment.spec.replicas, deployment.status.condition("ReplicaFailure")
    ready = sum(pod.ready for pod in bound)
    reasons = [
        f"It asks for {counted(wanted, 'replica')}: {len(bound)} on nodes, {ready} ready, {len(waiting)} pending",
        f"Its pods cannot be created: {failure.message}" if failure and failure.status == "True" else None,
        *(line for each in examples for line in _example(each, view)),
        *_nodes(view, bound),
        view.caveat,
    ]
    state = examples[0].state if examples else "Scheduled" if len(bound) >= wanted else "PodsMissing"
    return Explanation(f"deployment/{deployment.key}", state, reasons, [deployment])


def events_of_pods(kube: Kube, deployment: Deployment) -> list[Event]:
    """By name, since a pod that was evicted has gone."""
    found = kube.list(Event, deployment.namespace, fields="involvedObject.kind=Pod")
    return [
        each.model_copy(update={"message": f"{each.involved_object.name}: {each.message}"})
        for each in found
        if each.source.component == FIELD_MANAGER and _is_named_for(deployment, each.involved_object.name)
    ]


def _is_named_for(deployment: Deployment, pod: str) -> bool:
    # Kubernetes cuts a generated name's base to 58 characters, and adds five.
    base = f"{deployment.name}-"
    return pod.startswith(base[:58]) and pod[len(base) :].count("-") <= 1


def _owns(deployment: Deployment, pod: Pod) -> bool:
    """Selectors may overlap, and a ReplicaSet's name tells whose it is."""
    owner = pod.controller
    return (
        pod.namespace == deployment.namespace
        and owner is not None
        and (owner.kind, owner.name.rpartition("-")[0]) == ("ReplicaSet", deployment.name)
        and deployment.spec.selector.matches(pod.labels)
    )


def _example(found: Explanation, view: View) -> list[str]:
    said = (f"  {each}" for each in found.reasons if each and each != view.caveat)
    return [f"{found.state}, such as {found.subject}", *said]


def _nodes(view: View, pods: Sequence[Pod]) -> Iterator[str]:
    snapshot, names = view.snapshot, {pod.spec.node_name for pod in pods}
    if not pods:
        return
    known = {node.name: node.labels for node in snapshot.nodes}
    places = [known.get(pod.spec.node_name or "", {}) for pod in pods]
    pools = Counter(f"in NodePool {pool}" if (pool := each.get(labels.NODE_POOL)) else "in no pool" for each in places)
    yield f"Its pods are on {counted(len(names), 'node')}: {tally(pools)}"
    for key, word in ((labels.ZONE, "in"), (labels.CAPACITY_TYPE, "on")):
        if spread := Counter(f"{word} {each[key]}" for each in places if key in each):
            yield f"  {tally(spread)}"
    leaving = [each for each in snapshot.state_nodes.values() if name_of(each) in names and each.marked_for_deletion]
    for each in leaving[:_MOST_NODES]:
        yield "Node {} is leaving ({}): {}".format(name_of(each), *departure(each))
    if more := leaving[_MOST_NODES:]:
        yield f"Also leaving: {counted(len(more), 'other node')}"
    if holds := [(pod, why) for pod in pods if (why := snapshot.protections.blocked_by(pod))]:
        yield f"It holds {counted(len({pod.spec.node_name for pod, _ in holds}), 'node')} in place: {holds[0][1]}"
