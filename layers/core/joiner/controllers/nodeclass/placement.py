"""The look-ups that say where a class's instances run: reservations, placement group, hosts and licences."""

from collections.abc import Iterable, Iterator, Sequence

from joiner.api import labels
from joiner.api.nodeclaim import NodeClaim
from joiner.api.nodeclass import CapacityReservation, EC2NodeClass, HostResourceGroup
from joiner.aws import placement, reservations
from joiner.controllers import room
from joiner.controllers.context import Context
from joiner.controllers.nodeclass.lookup import Found, Unresolved
from joiner.launch.reservations import is_closing


def capacity_reservations(ctx: Context, node_class: EC2NodeClass) -> Found:
    """Reservations begin and end, so finding none is no fault: the pool's other capacity types still serve."""
    terms = node_class.spec.capacity_reservation_selector_terms
    if not terms:
        return Found(())
    active = reservations.active(ctx.aws, terms)
    windows = node_class.family.startswith("Windows")
    found = []
    for reservation, free, for_windows in active:
        if for_windows == windows or node_class.family == "Custom":
            room.count_slots(ctx, reservation.id, free)
            found.append(_expiring(reservation) if is_closing(reservation, ctx.now()) else reservation)
    ids = {each.id for each in found}
    absent = sorted(({term.id for term in terms if term.id} | {each.reservation.id for each in active}) - ids)
    note = f"not an active reservation for this operating system: {', '.join(absent)}" if absent else ""
    found += _ended_in_use(ctx, [each for each in node_class.status.capacity_reservations if each.id not in ids])
    return Found(
        tuple(sorted(found, key=lambda each: each.id)), note or ("" if ids else "no active reservation matches")
    )


def _ended_in_use(ctx: Context, dropped: Iterable[CapacityReservation]) -> Iterator[CapacityReservation]:
    """These stay listed until their nodes are relabelled, or the nodes would be replaced as having drifted."""
    for each in dropped:
        in_use = ctx.kube.list(NodeClaim, labels=f"{labels.RESERVATION_ID}={each.id}")
        if in_use and not reservations.is_active(ctx.aws, each.id):
            yield _expiring(each)


def _expiring(reservation: CapacityReservation) -> CapacityReservation:
    return reservation.model_copy(update={"state": "expiring"})


def placement_group(ctx: Context, node_class: EC2NodeClass) -> Found:
    terms = node_class.spec.placement_group_terms
    if not terms:
        return Found(None)
    matches = [(term, placement.placement_groups(ctx.aws, term)) for term in terms]
    found = {group.id: group for _, groups in matches for group in groups}
    absent = [term.id or term.name or "" for term, groups in matches if not groups and (term.id or not found)]
    if absent:
        raise Unresolved("PlacementGroupNotFound", f"EC2 has no available placement group {', '.join(absent)}")
    _require_one("PlacementGroupAmbiguous", "placement", [f"{each.name} ({each.id})" for each in found.values()])
    (group,) = found.values()
    room.count_members(ctx, group.id, placement.members(ctx.aws, group))
    return Found(group)


def host_resource_group(ctx: Context, node_class: EC2NodeClass) -> Found:
    terms = node_class.spec.host_resource_group_terms
    if not terms:
        return Found(None)
    own = {group.arn: group for group in placement.host_groups(ctx.aws)}
    names = {term.name for term in terms if term.name}
    arns = {term.arn for term in terms if term.arn} | {arn for arn, group in own.items() if group.name in names}
    if not arns:
        message = f"this account has no host resource group {', '.join(sorted(names))}; name a shared one by its arn"
        raise Unresolved("HostResourceGroupNotFound", message)
    _require_one("HostResourceGroupAmbiguous", "host resource", sorted(arns))
    (arn,) = arns
    if arn not in own:
        # No call lists another account's groups. If the ARN is wrong, EC2 refuses the launch.
        return Found(HostResourceGroup(arn=arn), f"{arn} is not one of this account's, and is taken to be shared")
    families = placement.host_families(ctx.aws, arn)
    note = "the group has no host, and allocates none by itself" if families == () else ""
    return Found(own[arn].model_copy(update={"instance_families": families}), note)


def licenses(ctx: Context, node_class: EC2NodeClass) -> Found:
    wanted = {term.arn or term.name or "" for term in node_class.spec.license_terms}
    if not wanted:
        return Found(())
    found = [each for each in placement.licenses(ctx.aws) if wanted & {each.name, each.arn}]
    # Every term must match: a node that lacked one of its licences would run uncounted.
    if absent := sorted(wanted - {each.name for each in found} - {each.arn for each in found}):
        raise Unresolved("LicenseNotFound", f"License Manager has no available configuration {', '.join(absent)}")
    return Found(tuple(sorted(each.arn for each in found)))


def _require_one(reason: str, kind: str, found: Sequence[str]) -> None:
    if len(found) > 1:
        raise Unresolved(reason, f"an instance can be in one {kind} group, and the terms match {', '.join(found)}")
