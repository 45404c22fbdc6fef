"""Why a pod cannot run: for each pool, what removed its last option."""

from collections.abc import Iterator, Sequence
from itertools import product

from joiner.api import labels
from joiner.api.k8s.taints import untolerated
from joiner.api.quantity import format_amount
from joiner.api.requirements import Requirements
from joiner.scheduling.cutoff import checked
from joiner.scheduling.draft import DraftPlan
from joiner.scheduling.nodes import required_options_of
from joiner.scheduling.options import KNOWN_LABELS
from joiner.scheduling.problem import NODES, Pool
from joiner.scheduling.templates import NodeClaimTemplate
from joiner.scheduling.topology import Constraints

# The options that pass one test, and what to say if that leaves none.
Step = tuple[int, str]


def explain(constraints: Constraints, draft: DraftPlan) -> str | dict[str, str]:
    group, pools = constraints.group, draft.prepared.problem.pools
    if not pools:
        return "no existing node can take the pod, and there is no NodePool to launch one from"
    if not group.own_terms:
        return "the pod's node affinity has no term that could match a node"
    if group.mounts.held:
        return f"{group.mounts.held}, which cannot take the pod"
    if not group.mounts.terms:
        return "the node affinity of the pod's volumes has no term that could match a node"
    shunned = draft.prepared.topology_groups.shunned.get(group, 0)
    rules = [(~shunned, "the anti-affinity of a DaemonSet keeps the pod off its nodes")]
    rules += draft.topology.restrictions(constraints, draft.templates)
    # Of a pool's labellings and the pod's terms, the pair that got furthest says the most.
    names = sorted(each.node_pool.name for each in pools)
    furthest = dict.fromkeys(names, (-1, "its requirements contradict each other"))
    for template in checked(draft.templates, draft.cutoff):
        for term, reach in product(group.own_terms, group.mounts.terms):
            attempt = _last_step(template, _steps(template, constraints, term, reach, rules, draft))
            if attempt[0] > furthest[template.name][0]:
                furthest[template.name] = attempt
    return {name: why for name, (_, why) in furthest.items()}


def _last_step(template: NodeClaimTemplate, steps: Iterator[Step]) -> tuple[int, str]:
    mask, passed = template.index.everything, 0
    for passed, (allowed, why) in enumerate(steps):
        mask &= allowed
        if not mask:
            return passed, why
    return passed + 1, "no node could be planned for the pod"


def _steps(
    template: NodeClaimTemplate,
    constraints: Constraints,
    term: Requirements,
    reach: Requirements,
    rules: Sequence[Step],
    draft: DraftPlan,
) -> Iterator[Step]:
    index, needs, limits = template.index, constraints.group.needs, draft.limits
    yield index.everything, "" if index.everything else _why_empty(template.pool)
    taint = untolerated(template.taints, needs.tolerations)
    yield 0 if taint else index.everything, f"the pod does not tolerate the taint {taint}"
    mask = index.everything
    for requirement in term:
        mask &= template.meeting(requirement)
        yield mask, "" if mask else _why_unmet(template, requirement.key, str(requirement))
    for requirement in reach:
        mask &= template.meeting(requirement)
        yield mask, f"the pod's volumes need {requirement}, which no remaining instance type or offering has"
    for resource in dict.fromkeys(name for each in template.overheads for name in each.requests):
        roomy = (each.mask & index.allocating(resource, each.requests.get(resource, 0)) for each in template.overheads)
        mask &= sum(roomy)
        yield mask, f"no remaining instance type has enough {resource} for its DaemonSets"
    for resource, amount in needs.requests.items():
        beside = " beside its DaemonSets" if mask & index.allocating(resource, amount) else ""
        mask &= template.fitting({resource: amount})
        yield mask, f"no remaining instance type has room for {format_amount(resource, amount)} of {resource}{beside}"
    mask &= template.without_port_clash(needs)
    ports = ", ".join(str(each.port) for each in sorted(needs.ports))
    yield mask, f"a DaemonSet already uses one of the host ports {ports}"
    for allowed, why in rules:
        mask &= draft.templates.within(template, allowed)
        yield mask, why
    yield index.available, "every suitable offering is unavailable for now"
    for resource, left in limits.headroom[template.name].items():
        limit = format_amount(resource, template.pool.node_pool.spec.limits[resource])
        within = index.no_larger_than({resource: left}) if resource != NODES else index.everything * (left > 0)
        yield within, f"another node would exceed its limit of {limit} for {resource}"
    affordable = limits.affordable(template)
    yield affordable, "its reservations or placement groups are full"
    min_values = ", ".join(f"{minimum} of {key}" for key, minimum in template.min_values.items())
    yield required_options_of(template, mask, affordable), f"too few options remain to meet minValues ({min_values})"
    for key in constraints.keys:
        mask = (
            sum(
                each for each in template.values(key).values() if required_options_of(template, mask & each, affordable)
            )
            & mask
        )
        yield (
            mask,
            f"topology rules tie the node to one {key}, which leaves too few options for minValues ({min_values})",
        )


def _why_unmet(template: NodeClaimTemplate, key: str, wanted: str) -> str:
    if own := template.pool.requirements.get(key):
        return f"the pod needs {wanted}, but the pool has {own}" if key not in KNOWN_LABELS else _no_type(wanted, own)
    if key in KNOWN_LABELS:
        return f"no remaining instance type or offering has {wanted}"
    return f"the pod needs {wanted}, which the pool does not give its nodes"


def _no_type(wanted: str, own: object) -> str:
    return f"no remaining instance type or offering has {wanted} (the pool has {own})"


def _why_empty(pool: Pool) -> str:
    types = list(pool.instance_types)
    if not types:
        return "its node class has no instance types"
    for requirement in pool.requirements.on(labels.INSTANCE_TYPE_LABELS):
        types = [each for each in types if requirement.allows(each.labels.get(requirement.key))]
        if not types:
            return f"its own requirement {requirement} leaves no instance type"
    wanted = "; ".join(map(str, pool.requirements.on(labels.OFFERING_LABELS)))
    return f"none of its instance types is offered with {wanted}"
