"""What a node class's interfaces and processor options demand of an instance type."""

from collections import Counter

from joiner.api.nodeclass_spec import EC2NodeClassSpec
from joiner.catalog.facts import Facts


def efa_only_count(spec: EC2NodeClassSpec) -> int:
    return sum(each.interface_type == "efa-only" for each in spec.network_interfaces)


def can_run(spec: EC2NodeClassSpec, facts: Facts) -> bool:
    if (spec.connection_tracking or spec.ip_prefix_count) and facts.hypervisor == "xen":
        return False
    # A prefix takes the place of one secondary address.
    if spec.ip_prefix_count and spec.ip_prefix_count >= facts.ipv4_per_interface:
        return False
    nested = spec.cpu_options and spec.cpu_options.nested_virtualization == "enabled"
    if nested and "nested-virtualization" not in facts.cpu_features:
        return False
    return not spec.network_interfaces or _takes_interfaces(spec, facts)


def _takes_interfaces(spec: EC2NodeClassSpec, facts: Facts) -> bool:
    cards, interfaces = facts.card_interfaces, spec.network_interfaces
    wanted = Counter(each.network_card_index for each in interfaces)
    return (
        all(card < len(cards) and count <= cards[card] for card, count in wanted.items())
        and efa_only_count(spec) <= facts.efa_interfaces
        and all((each.ipv6_address_count or 0) <= facts.ipv6_per_interface for each in interfaces)
    )


def efa_cards(facts: Facts) -> tuple[int, ...]:
    """The network cards that take an EFA."""
    # On types such as p6-b300, the first card is for IP traffic only and each of the others takes one.
    first = 1 if 1 < facts.efa_interfaces == len(facts.card_interfaces) - 1 else 0
    return tuple(range(len(facts.card_interfaces)))[first : first + facts.efa_interfaces]
