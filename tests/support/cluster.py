"""Manifests to apply to the sandbox, and views of what it then holds."""

import json

from joiner.api import labels
from joiner.api.clock import SYSTEM_CLOCK
from joiner.api.k8s.node import Node
from joiner.api.k8s.pod import Pod
from joiner.api.nodeclaim import NodeClaim
from tests.support.launch import class_spec

RESERVED = "joiner/reserved"
_CORDONED = "node.kubernetes.io/unschedulable"


def node_class(name="default", **spec):
    return _manifest("karpenter.k8s.aws/v1", "EC2NodeClass", name, class_spec(**spec))


def one_of(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


def pool(name="default", *requirements, node_class="default", annotations=None, template=None, **spec):
    """On-demand unless the requirements say otherwise. `template` adds to the template's spec."""
    keyed = {each["key"]: each for each in (one_of(labels.CAPACITY_TYPE, "on-demand"), *requirements)}
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": node_class}
    node = {"nodeClassRef": reference, "requirements": list(keyed.values()), **(template or {})}
    return _manifest("karpenter.sh/v1", "NodePool", name, {"template": {"spec": node}, **spec}, annotations)


def deployment(name="web", replicas=1, cpu="1", memory="256Mi", *, alone=False, pod_annotations=None, **pod_spec):
    """With `alone`, each replica needs a node of its own."""
    selector = {"matchLabels": {"app": name}}
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
    if alone:
        term = {"topologyKey": labels.HOSTNAME, "labelSelector": selector}
        pod_spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    template = {
        "metadata": {"labels": {"app": name}, "annotations": pod_annotations or {}},
        "spec": {"containers": [container], **pod_spec},
    }
    return _manifest("apps/v1", "Deployment", name, {"replicas": replicas, "selector": selector, "template": template})


def overlay(name="deal", *requirements, **spec):
    return _manifest("karpenter.sh/v1alpha1", "NodeOverlay", name, {"requirements": list(requirements), **spec})


def pod_budget(name="web", **spec):
    return _manifest("policy/v1", "PodDisruptionBudget", name, {"selector": {"matchLabels": {"app": name}}, **spec})


def _manifest(api_version, kind, name, spec, annotations=None):
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def claims(sandbox):
    """Waits ask for these views again and again, so each keeps what it has parsed."""
    return sandbox.kube.list(NodeClaim, keep=True)


def nodes(sandbox):
    return sandbox.kube.list(Node, keep=True)


def pods(sandbox, app=None):
    found = sandbox.kube.list(Pod, "default", labels=f"app={app}" if app else "", keep=True)
    return [pod for pod in found if not pod.deleting]


def events(sandbox, reason):
    """The object's name and the message of each, without the copies that a claim's events have on its node."""
    found = json.loads(sandbox.kube.request("GET", "/api/v1/events", query={"fieldSelector": f"reason={reason}"}))
    told = ((each["involvedObject"], each["message"]) for each in found["items"])
    return [(about["name"], message) for about, message in told if about.get("uid") != about["name"]]


def scale(sandbox, name, replicas):
    sandbox.kubectl("scale", "deployment", name, f"--replicas={replicas}")


def cordon(sandbox, *names, lift=False):
    """Returns once the controller manager has followed with its taint."""
    sandbox.kubectl("uncordon" if lift else "cordon", *names)

    def followed(name):
        return any(each.key == _CORDONED for each in sandbox.kube.get(Node, name).spec.taints) != lift

    sandbox.wait_until(lambda: all(map(followed, names)), what="the cordon's taint to follow")


def await_running(sandbox, count, app=None, timeout=90):
    def running():
        found = pods(sandbox, app)
        return len(found) == count and all(pod.ready for pod in found) and found

    return sandbox.wait_until(running, timeout, f"{count} running pods")


def await_unschedulable(sandbox, count):
    sandbox.wait_until(
        lambda: sum(bool(pod.unschedulable_since) for pod in pods(sandbox)) == count, what="pending pods"
    )


def await_settled(sandbox, timeout=90):
    """Waits until instances, initialized claims and open nodes match one to one, and returns the claims."""

    def settled():
        found, joined = claims(sandbox), nodes(sandbox)
        ids = sorted(claim.instance_id or "" for claim in found)
        return (
            all(claim.status.is_true("Initialized") and not claim.deleting for claim in found)
            and ids == sorted(each.id for each in sandbox.cloud.instances())
            and ids == sorted(node.instance_id for node in joined)
            and not any(taint.key == RESERVED for node in joined for taint in node.spec.taints)
            and [found]
        )

    return sandbox.wait_until(settled, timeout, "instances, claims and nodes to match")[0]


def await_named(sandbox):
    """Returns the instances once each has its claim's name, which it is given after the claim is initialized."""

    def named():
        found = sandbox.cloud.instances()
        return all(labels.NODE_CLAIM in each.tags for each in found) and found

    return sandbox.wait_until(named, what="instances to be named")


def await_nothing_left(sandbox, timeout=90):
    def empty():
        return not (sandbox.cloud.instances() or claims(sandbox) or nodes(sandbox))

    sandbox.wait_until(empty, timeout, "every instance, claim and node to go")


def by_hand(sandbox, *functions):
    """From here on, these functions run only when the test invokes them. What they had begun is done."""
    for function in functions:
        sandbox.lambdas.pause(function)
    sandbox.wait_until(lambda: not any(map(sandbox.lambdas.running, functions)), what="invocations to end")


def now(sandbox):
    return getattr(sandbox, "clock", SYSTEM_CLOCK).now()


def sqs_event(sandbox, queue, *bodies):
    arn = f"arn:aws:sqs:us-east-1:123456789012:{sandbox.storage.queue_name(queue)}"
    attributes = {"ApproximateReceiveCount": "1", "SentTimestamp": str(int(now(sandbox).timestamp() * 1000))}
    common = {"receiptHandle": "none", "attributes": attributes, "eventSource": "aws:sqs", "eventSourceARN": arn}
    texts = (body if isinstance(body, str) else json.dumps(body) for body in bodies)
    return {"Records": [{"messageId": str(index), "body": text, **common} for index, text in enumerate(texts)]}


def provision_event(sandbox):
    hint = {"version": 1, "kind": "provision", "firstSent": now(sandbox).timestamp()}
    return sqs_event(sandbox, "provisioning", hint)


def provision(sandbox):
    assert sandbox.invoke("provision", provision_event(sandbox)) == {"batchItemFailures": []}


def lifecycle(sandbox, *names):
    event = sqs_event(sandbox, "lifecycle", {"version": 1, "kind": "lifecycle", "claims": names})
    assert sandbox.invoke("lifecycle", event) == {"batchItemFailures": []}
