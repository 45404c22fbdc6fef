"""The values that a new node may be given for the labels that its pool leaves open."""

from collections.abc import Collection, Iterator
from itertools import count, islice, product

from joiner.api.requirements import Requirement, Requirements
from joiner.scheduling.options import KNOWN_LABELS

# Beyond this many combinations of open labels, only those that some pod asks for are considered.
_MAX_COMBINATIONS = 32


def labellings(
    pool: Requirements, terms: Collection[Requirements], topology_keys: Collection[str]
) -> Iterator[dict[str, str]]:
    custom = {each.key: each for each in pool if each.key not in KNOWN_LABELS}
    usual = {key: next(_values(each), None) for key, each in custom.items()}
    if not all(custom[key].allows(value) for key, value in usual.items()):
        return
    open_keys = frozenset(key for key, each in custom.items() if each.only is None or len(each.only) > 1)
    spread = {key: sorted(custom[key].only or [usual[key] or "0"]) for key in sorted(open_keys & {*topology_keys})}
    asked: list[dict[str, str | None]] = [{}]
    for term in dict.fromkeys(term.on(open_keys) for term in terms) if open_keys else ():
        asked.append({each.key: next(_values(each & custom[each.key]), usual[each.key]) for each in term})
    choices = {key: dict.fromkeys((usual | each)[key] for each in asked) for key in sorted(open_keys)}
    asked += [dict(zip(choices, each, strict=True)) for each in islice(product(*choices.values()), _MAX_COMBINATIONS)]
    found = (
        usual | each | dict(zip(spread, domains, strict=True))
        for each in asked
        for domains in product(*spread.values())
    )
    for items in dict.fromkeys(tuple(each.items()) for each in found):
        yield {key: value for key, value in items if value is not None}


def _values(requirement: Requirement) -> Iterator[str | None]:
    """Values that meet a requirement, the plainest first."""
    if requirement.may_be_absent:
        yield None
    if requirement.only is not None:
        yield from sorted(requirement.only)
    else:
        numbers = islice(count(requirement.at_least or 0), len(requirement.excluded) + 1)
        yield from filter(requirement.allows, map(str, numbers))
