"""What must hold of a run, judged from plain values. Names are spelled out here, so that no code is Joiner's.

Each rule yields its violations, as "<invariant>: <what happened>".
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.faults.mark_rules import marks_on
from tests.faults.sleep_rules import ASLEEP, Night, launches_at_night

_POOL, _LAUNCH, _MARK = "karpenter.sh/nodepool", "joiner/launch-id", "joiner/disruption"


@dataclass(frozen=True)
class Machine:
    id: str
    state: str
    cpu: int
    tags: dict
    zone: str = ""


@dataclass(frozen=True)
class Scene:
    """One moment. `machines` includes the terminated."""

    claims: list
    nodes: list
    pods: list
    machines: list

    def without(self, pools):
        """Less what these pools have launched."""
        machines = [each for each in self.machines if each.tags.get(_POOL) not in pools]
        claims, nodes = (
            [each for each in kind if _label(each, _POOL) not in pools] for kind in (self.claims, self.nodes)
        )
        return Scene(claims, nodes, self.pods, machines)


@dataclass
class History:
    # Every state of each object in order, with whether it was then gone.
    claims: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    pods: list = field(default_factory=list)
    # Each instance that a function asked to terminate, with the scene as it asked.
    terminations: list = field(default_factory=list)


@dataclass
class Static:
    limit: int
    # Each size that was asked for, after how many changes of claims had been seen.
    asked: list = field(default_factory=list)

    def sizes_at(self, seen):
        """The last two, as a pass may have begun before the latest was asked for."""
        return [size for since, size in self.asked if since <= seen][-2:]


@dataclass
class Terms:
    """What the run asked of Joiner, and did to it."""

    # By pool: vCPUs, and nodes that may be disrupted at once.
    limits: dict = field(default_factory=dict)
    budgets: dict = field(default_factory=dict)
    # By app: the pods that must stay available, and those that must run in the end.
    available: dict = field(default_factory=dict)
    running: dict = field(default_factory=dict)
    # Instance ids: those that are not Joiner's, and those that EC2 took or warned of.
    foreign: set = field(default_factory=set)
    struck: set = field(default_factory=set)
    # The claims that a person deleted, by name.
    deleted: set = field(default_factory=set)
    # The `release` tag that every instance must end with, once the class has drifted.
    release: str | None = None
    # Pools with pods that wait for the limit. These may keep a drifted node, whose own pods could lose their place.
    full: set = field(default_factory=set)
    # By pool, the millicores of the one pod that a buffer wants room for.
    spare: dict = field(default_factory=dict)
    # The zones that are shifted away from.
    shifted: set = field(default_factory=set)
    # By pool.
    static: dict = field(default_factory=dict)
    # Once the cluster has been asked to sleep.
    night: Night | None = None


def broken(history, scene, terms):
    """The violations that no later event can mend."""
    rules = (_double_launches, _wrong_terminations, _wrong_deletions, _over_limits, _over_budgets, _wrong_evictions)
    rules += (_off_size, launches_at_night, _shifted_launches)
    return list(dict.fromkeys(found for rule in rules for found in rule(history, scene, terms)))


def unsettled(scene, terms):
    """The violations that this scene would be, were it the last."""
    return [found for rule in (_leaks, _unfinished, _spare_room, pods_waiting) for found in rule(scene, terms)]


def noise(messages, scene):
    """Once every hint has been served, only one timer for each claim that is on its way in or out may be left."""
    allowed = sum(not _in_service(claim) for claim in scene.claims)
    if len(messages) > allowed:
        return [f"quiet: {len(messages)} messages wait, for {allowed} unfinished claims, such as {messages[0]}"]
    return []


def reasons(history):
    """How many nodes were voluntarily removed, by reason."""
    removed = {_name(claim): _reason(claim) for claim, _ in history.claims if _deleting(claim) and _mark(claim)}
    return Counter(removed.values())


def replaced_as_underutilized(history, since):
    """How many nodes consolidation replaced, by moves that began after so many changes of claims."""
    earlier = {_name(claim) for claim, _ in history.claims[:since] if _mark(claim)}
    gone = {_name(claim) for claim, _ in history.claims[since:] if _deleting(claim) and _gives_way_to_cheaper(claim)}
    return len(gone - earlier)


def moved(history):
    """The claims that a move has ever marked."""
    return {_name(claim) for claim, _ in list(history.claims) if _mark(claim)}


def ever_asleep(history):
    return any(_reason(claim) == ASLEEP for claim, _ in list(history.claims))


def _double_launches(history, scene, terms):
    sharers, held, holders = defaultdict(set), defaultdict(set), defaultdict(set)
    for claim, _ in history.claims:
        sharers[_label(claim, _LAUNCH)].add(_name(claim))
        for instance_id in _instances(claim):
            held[_name(claim)].add(instance_id)
            holders[instance_id].add(_name(claim))
    launched = Counter(each.tags.get(_LAUNCH) for each in scene.machines if each.id not in terms.foreign)
    for launch, count in launched.items():
        if count > len(sharers[launch]):
            yield f"one instance: {count} were launched for {sorted(sharers[launch])}"
    for one, many in (held | holders).items():
        if len(many) > 1:
            yield f"one instance: {one} was paired with {sorted(many)}"


def _shifted_launches(history, scene, terms):
    for each in scene.machines:
        if each.zone in terms.shifted and each.id not in terms.foreign:
            yield f"zonal shift: {each.id} was launched in {each.zone}"


def _wrong_terminations(history, scene, terms):
    for instance_id, then in history.terminations:
        machine = next(each for each in then.machines if each.id == instance_id)
        if instance_id in terms.foreign:
            yield f"termination: {instance_id} is not Joiner's"
        elif machine.state in ("pending", "running"):
            holders = [claim for claim in then.claims if instance_id in _instances(claim)]
            waiting = (claim for claim in then.claims if not _instances(claim))
            for claim in holders or [each for each in waiting if _label(each, _LAUNCH) == machine.tags.get(_LAUNCH)]:
                if not _deleting(claim):
                    yield f"termination: {instance_id} was wanted by {_name(claim)}"
            names = {_name(node) for node in then.nodes if instance_id in _instances(node)}
            for pod in then.pods:
                if _serving(pod) and pod["spec"]["nodeName"] in names and instance_id not in terms.struck:
                    yield f"termination: {instance_id} still ran {_name(pod)}"


def _wrong_deletions(history, scene, terms):
    """An instance is given up only if EC2 strikes it, a move removes it, or the move that it was for is called off."""
    spare = {name for claim, _ in history.claims for name in _mark(claim).get("replacements", ())}
    for before, claim, _ in _steps(history.claims):
        if _reason(claim) == "Drifted" and terms.release is None:
            yield f"termination: {_name(claim)} was marked as drifted, and nothing had changed"
        if _gives_way_to_cheaper(claim) and _label(claim, _POOL) in terms.static:
            yield f"termination: {_name(claim)} was to be replaced for its price, and its pool is static"
        if _reason(claim) == ASLEEP and terms.night is None:
            yield f"termination: {_name(claim)} was put to sleep, and nobody had asked"
        if claim and _deleting(claim) and not (before and _deleting(before)) and _instances(claim):
            judged_by_size = _label(claim, _POOL) in terms.static
            if not (judged_by_size or _is_accounted_for(claim, spare, terms)):
                yield f"termination: {_name(claim)} was deleted for no reason"


def _is_accounted_for(claim, spare, terms):
    called_off = _name(claim) in spare and not _holds(claim, "Initialized")
    return bool(_mark(claim) or called_off or _instances(claim) & terms.struck or _name(claim) in terms.deleted)


def _off_size(history, scene, terms):
    """A static pool never launches beyond its size or its limit, and gives up no node that its size calls for."""
    changes = list(history.claims) if terms.static else []
    replaces = {name: _name(claim) for claim, _ in changes for name in _mark(claim).get("replacements", ())}
    positions = {id(claim): seen for seen, (claim, _) in enumerate(changes)}
    for before, claim, claims in _steps(changes):
        if not claim or not (static := terms.static.get(pool := _label(claim, _POOL))):
            continue
        own, sizes = [each for each in claims if _label(each, _POOL) == pool], static.sizes_at(positions[id(claim)])
        staying = {_name(each) for each in own if not _deleting(each)}
        if before is None:
            if len(own) > static.limit:
                yield f"size: {pool} reached {len(own)} claims, and its limit is {static.limit}"
            if (count := sum(replaces.get(name) not in staying for name in staying)) > max(sizes):
                yield f"size: {pool} reached {count} nodes of {max(sizes)}, with {_name(claim)}"
        elif _deleting(claim) and not _deleting(before) and _instances(claim) and _reason(claim) != ASLEEP:
            # EC2 may have taken another between the decision and the deletion.
            left = len(staying | {_name(each) for each in own if _instances(each) & terms.struck})
            if left < min(sizes) and not _is_accounted_for(claim, replaces, terms):
                yield f"size: deleting {_name(claim)} left {pool} with {left} nodes of {min(sizes)}"


def _over_limits(history, scene, terms):
    """Each claim counts from its creation at the size that it turned out to have, until it starts to leave."""
    cpu = {machine.id: machine.cpu for machine in scene.machines}
    sizes = {_name(claim): cpu.get(each, 0) for claim, _ in history.claims for each in _instances(claim)}
    for before, claim, claims in _steps(history.claims):
        if before is None and (pool := _label(claim, _POOL)) in terms.limits:
            staying = [_name(each) for each in claims if _label(each, _POOL) == pool and not _leaving(each)]
            if (used := sum(sizes.get(name, 0) for name in staying)) > terms.limits[pool]:
                yield f"limit: {pool} reached {used} vCPUs of {terms.limits[pool]}, with {staying}"


def _over_budgets(history, scene, terms):
    for _, _, claims in _steps(history.claims):
        moving = [each for each in claims if _mark(each) and _reason(each) != ASLEEP]
        for pool, budget in terms.budgets.items():
            marked = sorted(_name(each) for each in moving if _label(each, _POOL) == pool)
            if len(marked) > budget:
                yield f"budget: {pool} allows {budget}, and {marked} were being disrupted"


def _wrong_evictions(history, scene, terms):
    struck = {_name(node) for node, _ in history.nodes if _instances(node) & terms.struck}
    # A budget's status lags the loss of a machine, so the pods that EC2 took count until their successors serve.
    excused = Counter()
    for before, pod, pods in _steps(history.pods):
        app, was, now = _label(pod or before, "app"), bool(before and _serving(before)), bool(pod and _serving(pod))
        if now and not was:
            excused[app] = max(excused[app] - 1, 0)
        elif was and not now and before["spec"]["nodeName"] in struck:
            excused[app] += 1
        elif was and (pod is None or _deleting(pod)):
            if "karpenter.sh/do-not-disrupt" in before["metadata"].get("annotations", {}):
                yield f"pod budget: {_name(before)} is protected, and was removed"
            left = sum(_serving(each) for each in pods if _label(each, "app") == app)
            if left + excused[app] < terms.available.get(app, 0) and not (terms.night and terms.night.excuses(pod)):
                yield f"pod budget: removing {_name(before)} left {left} of the {terms.available[app]} required"


def _leaks(scene, terms):
    live = {each.id for each in scene.machines if each.state != "terminated"}
    claimed = {each for claim in scene.claims for each in _instances(claim)}
    joined = {each for node in scene.nodes for each in _instances(node)}
    yield from (f"termination: {each} is not Joiner's, and has gone" for each in terms.foreign - live)
    yield from (f"leak: {each} has no claim" for each in live - terms.foreign - claimed)
    yield from (f"leak: {each} has no node" for each in (live & claimed) - joined)
    yield from (f"leak: {each} has left a claim or a node behind" for each in (claimed | joined) - live)


def _unfinished(scene, terms):
    machines = {each.id: each for each in scene.machines if each.state != "terminated" and each.id not in terms.foreign}
    yield from (f"unfinished: {_name(claim)} is not in service" for claim in scene.claims if not _in_service(claim))
    yield from (f"unfinished: {each} was interrupted, and is still there" for each in terms.struck & set(machines))
    for node in scene.nodes:
        pods = [pod for pod in scene.pods if pod["spec"].get("nodeName") == _name(node)]
        protected = any("karpenter.sh/do-not-disrupt" in pod["metadata"].get("annotations", {}) for pod in pods)
        if taints := [each["key"] for each in node["spec"].get("taints", ()) if each["key"].startswith("karpenter.sh")]:
            yield f"unfinished: {_name(node)} is tainted {taints}"
        if marks := marks_on(node):
            yield f"unfinished: {_name(node)} is marked {marks}"
        if not pods and _label(node, _POOL) not in {*terms.static, *terms.spare}:
            yield f"unfinished: {_name(node)} is empty"
        for each in _instances(node) & set(machines):
            tags = machines[each].tags
            if tags.get("release") != terms.release and not protected and tags.get(_POOL) not in terms.full:
                yield f"unfinished: {each} has drifted"
    for pool, static in terms.static.items():
        if (count := sum(each.tags.get(_POOL) == pool for each in machines.values())) != static.asked[-1][1]:
            yield f"size: {pool} is left with {count} instances of {static.asked[-1][1]}"
    for pool, limit in terms.limits.items():
        if (used := sum(each.cpu for each in machines.values() if each.tags.get(_POOL) == pool)) > limit:
            yield f"limit: {pool} is left with {used} vCPUs of {limit}"


def _spare_room(scene, terms):
    """A buffer's pod must fit, and may keep a node empty only if it fits on no other."""
    for pool, wanted in terms.spare.items():
        roomy, empty = [], []
        for node in (each for each in scene.nodes if _label(each, _POOL) == pool):
            pods = [pod for pod in scene.pods if pod["spec"].get("nodeName") == _name(node)]
            used = sum(_millicores(pod["spec"]["containers"][0]["resources"]["requests"]) for pod in pods)
            roomy += [_name(node)] * (_millicores(node["status"]["allocatable"]) - used >= wanted)
            empty += [_name(node)] * (not pods)
        if not roomy:
            yield f"buffer: no node of {pool} has {wanted}m to spare"
        if empty and roomy != empty[:1]:
            yield f"unfinished: {empty} are empty, and {roomy} have room for the buffer"


def _millicores(resources):
    cpu = resources["cpu"]
    return int(cpu.removesuffix("m")) if cpu.endswith("m") else int(cpu) * 1000


def pods_waiting(scene, terms):
    serving = Counter(_label(pod, "app") for pod in scene.pods if _serving(pod))
    for app, wanted in terms.running.items():
        if serving[app] != wanted:
            yield f"pods: {serving[app]} of {app} run, and {wanted} should"


def _steps(changes):
    """For each change: the object before and after, either of which may be None, and then all that exist."""
    present = {}
    for obj, gone in list(changes):
        before = present.pop(obj["metadata"]["uid"], None)
        if not gone:
            present[obj["metadata"]["uid"]] = obj
        if before or not gone:
            yield before, None if gone else obj, list(present.values())


def _name(obj):
    return obj["metadata"]["name"]


def _label(obj, key):
    return obj["metadata"].get("labels", {}).get(key)


def _instances(obj):
    provider_ids = (obj.get(part, {}).get("providerID") for part in ("spec", "status"))
    return {each.rpartition("/")[2] for each in (*provider_ids, _label(obj, "joiner/instance-id")) if each}


def _holds(obj, condition):
    conditions = obj.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (condition, "True") for each in conditions)


def _deleting(obj):
    return "deletionTimestamp" in obj["metadata"]


def _mark(claim):
    return json.loads(claim["metadata"].get("annotations", {}).get(_MARK, "{}"))


def _reason(claim):
    return _mark(claim).get("reason") if claim else None


def _gives_way_to_cheaper(claim):
    return _reason(claim) == "Underutilized" and bool(_mark(claim).get("replacements"))


def _leaving(claim):
    return _deleting(claim) or bool(_mark(claim))


def _in_service(claim):
    return _holds(claim, "Initialized") and not _leaving(claim)


def _serving(pod):
    return _holds(pod, "Ready") and not _deleting(pod)
