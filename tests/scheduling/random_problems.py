"""Small problems that mix every kind of rule."""

import random

from joiner.api.labels import ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_CPU, INSTANCE_TYPE, ZONE
from joiner.scheduling.problem import Problem
from tests.scheduling.manifests import (
    PREFERRED,
    REQUIRED,
    any_of,
    apart,
    claim,
    mounts,
    spread,
    term,
    together,
    volume,
)
from tests.support.builders import ZONES, daemon_set, expression, instance_type, node, pod, pool, taint

RACK = "example.com/rack"
APPS = ("web", "api", "cache", "queue")
KEYS = (ZONE, ZONE, HOSTNAME, HOSTNAME, RACK, CAPACITY_TYPE, ARCH)
TYPES = tuple(
    instance_type(
        f"{family}.x{cpu}",
        cpu,
        f"{cpu * ratio}Gi",
        cpu * rate,
        spot=cpu * rate * 0.4 if cpu < 8 else None,
        zones=zones,
        labels={ARCH: arch, INSTANCE_CPU: str(cpu)},
        max_pods=4 + cpu,
    )
    for family, ratio, rate, arch, zones in (
        ("c", 2, 0.04, "amd64", ZONES),
        ("r", 8, 0.06, "amd64", ZONES),
        ("g", 4, 0.035, "arm64", ZONES[:2]),
    )
    for cpu in (2, 4, 8, 16)
)
EXPRESSIONS = (
    expression(ARCH, "In", "amd64"),
    expression(ZONE, "NotIn", ZONES[0]),
    expression(ZONE, "In", ZONES[0], ZONES[2]),
    expression(CAPACITY_TYPE, "In", "on-demand"),
    expression(INSTANCE_CPU, "Gt", "2"),
    expression(INSTANCE_CPU, "Lt", "9"),
    expression(RACK, "Exists"),
    expression(RACK, "DoesNotExist"),
)


def random_problem(seed, namespace="default"):
    rng = random.Random(seed)
    pending, claims, disks = [], [], []
    for index in range(rng.randint(1, 5)):
        app = rng.choice(APPS)
        spec, size = _spec(rng, app), (rng.choice(["100m", "500m", "1", "3"]), rng.choice(["256Mi", "1Gi", "6Gi"]))
        own, stateful = {"app": app, "release": rng.choice("ab")}, rng.random() < 0.15
        for name in (f"{app}-{index}-{replica}" for replica in range(rng.randint(1, 6))):
            if stateful:
                claims.append(claim(name, namespace, volumeName=name))
                disks.append(volume(name, rng.choice(ZONES)))
                spec["volumes"] = mounts(name)
            pending.append(pod(name, *size, namespace=namespace, labels=own, **spec))
    nodes = [_node(rng, f"old-{index}", namespace) for index in range(rng.randint(0, 3))]
    pools = [_pool(rng, f"pool-{index}") for index in range(rng.randint(1, 3))]
    affinity = {"nodeAffinity": {REQUIRED: any_of(rng.choice(EXPRESSIONS))}}
    daemons = [daemon_set("everywhere", tolerations=[{"operator": "Exists"}]), daemon_set(cpu="1", affinity=affinity)]
    return Problem(pending, pools, nodes, daemons[: rng.randint(0, 2)], volume_claims=claims, volumes=disks)


def _spec(rng, app):
    def sometimes(chance):
        return rng.random() < chance

    def peer():
        return app if sometimes(0.7) else rng.choice(APPS)

    affinity, spreads = {}, []
    if sometimes(0.3):
        affinity["nodeAffinity"] = {REQUIRED: any_of(*rng.sample(EXPRESSIONS, rng.randint(1, 2)))}
    if sometimes(0.15):
        wish = {"weight": 5, "preference": {"matchExpressions": [rng.choice(EXPRESSIONS)]}}
        affinity.setdefault("nodeAffinity", {})[PREFERRED] = [wish]
    if sometimes(0.25):
        affinity |= apart(term(rng.choice(KEYS), peer()))
    if sometimes(0.15):
        affinity |= together(*(term(key, peer()) for key in rng.sample(KEYS, rng.choice([1, 1, 2]))))
    if sometimes(0.15):
        side = affinity.setdefault(rng.choice(["podAffinity", "podAntiAffinity"]), {})
        side[PREFERRED] = [{"weight": 9, "podAffinityTerm": term(rng.choice(KEYS), peer())}]
    for key in dict.fromkeys(rng.sample(KEYS, rng.choice([0, 0, 1, 1, 2]))):
        more = {
            "maxSkew": rng.choice([1, 1, 2]),
            "nodeAffinityPolicy": rng.choice(["Honor", "Honor", "Ignore"]),
            "nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]),
            **rng.choice([{}, {}, {"minDomains": 3}, {"whenUnsatisfiable": "ScheduleAnyway"}]),
            **({"matchLabelKeys": ["release"]} if sometimes(0.2) else {}),
        }
        spreads.append(spread(key, peer(), **more))
    return {
        "affinity": affinity,
        "topologySpreadConstraints": spreads,
        "tolerations": [{"key": "dedicated", "operator": "Exists"}] if sometimes(0.4) else [],
        "ports": [rng.choice([80, 443])] if sometimes(0.1) else [],
        "priority": rng.choice([0, 0, 0, 10]),
    }


def _node(rng, name, namespace):
    residents = []
    for index in range(rng.randint(0, 3)):
        rule = apart(term(rng.choice(KEYS), rng.choice(APPS))) if rng.random() < 0.15 else {}
        own = {"app": rng.choice(APPS), "release": rng.choice("ab")}
        residents.append(pod(f"{name}-{index}", namespace=namespace, labels=own, affinity=rule))
    own = {CAPACITY_TYPE: "on-demand"} | rng.choice([{}, {RACK: "1"}, {RACK: "3"}])
    taints = [taint("dedicated")] if rng.random() < 0.2 else []
    return node(name, zone=rng.choice(ZONES), labels=own, taints=taints, pods=residents)


def _pool(rng, name):
    requirements = rng.sample(EXPRESSIONS[:6], rng.randint(0, 2))
    requirements += rng.choice([[], [expression(RACK, "In", "1", "2")]])
    requirements += rng.choice([[], [], [], [expression(INSTANCE_TYPE, "Exists", minValues=3)]])
    return pool(
        name,
        TYPES,
        requirements=requirements,
        taints=rng.choice([[], [], [], [taint("dedicated")], [taint("costly", effect="PreferNoSchedule")]]),
        limits=rng.choice([{}, {}, {}, {"cpu": 12}, {"nodes": 2}]),
        weight=rng.choice([1, 1, 10]),
    )
