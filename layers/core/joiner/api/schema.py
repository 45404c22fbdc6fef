"""How a model says what its CRD allows. The lists of labels are those of Karpenter's CRDs.

`Schema` and `Rule` are inert while a model is parsed: an object in the cluster has been admitted already, perhaps
under other rules, and must stay readable. `crds.openapi` turns them into the CRD, and `crds.validation` applies them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import ConfigDict, SerializerFunctionWrapHandler, model_serializer

from joiner.api import labels
from joiner.api.base import Condition, Json, KubeObject, Model, Time

LABEL_VALUE = r"([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NUMBER = r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
QUANTITY_PATTERN = rf"{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE]{_NUMBER})?"
_REASON = "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?"
_PLAIN = {str, int, bool, dict}
_AWS = "karpenter.k8s.aws"
_KNOWN = {*labels.INSTANCE_TYPE_LABELS, *labels.OFFERING_LABELS, labels.NODE_CLASS}
# A domain's subdomains are reserved with it.
_ALLOWED_BY_DOMAIN = {
    "karpenter.sh": [labels.CAPACITY_TYPE, labels.NODE_POOL],
    _AWS: sorted(key for key in _KNOWN if key.startswith(f"{_AWS}/")),
}


@dataclass(frozen=True, eq=False)
class Rule:
    """One rule, in CEL for the API server and in Python for offline checks. Both see the JSON with its defaults."""

    message: str
    cel: str | None  # None where Karpenter's CRD admits the mistake, so that ours must too
    holds: Callable[[Any], object] | None  # None where the rule compares with the stored object
    field: str | None = None  # the child to blame


class Schema:
    """A field's description, rules and OpenAPI keywords.

    `like` publishes another model's fields instead of the annotated type's. `hint` says in words what `pattern` wants.
    An `extension` is a field that Karpenter's schema lacks, and its description says so.
    """

    def __init__(
        self,
        description: str = "",
        *rules: Rule,
        like: type[Model] | None = None,
        hint: str = "",
        extension: bool = False,
        **keywords: Any,
    ) -> None:
        self.extension = extension
        description += " Joiner only." if extension else ""
        self.description, self.rules, self.like, self.hint, self.keywords = description, rules, like, hint, keywords


class Spec(Model):
    """Part of a manifest. It keeps the fields that it does not know, so that they can be reported."""

    model_config = ConfigDict(extra="allow")

    RULES: ClassVar[tuple[Rule, ...]] = ()

    @model_serializer(mode="wrap")
    def _without_empty_defaults(self, dump: SerializerFunctionWrapHandler) -> Json:
        # The rules tell an empty collection from an absent one: `tags: {}` may not accompany `id`.
        written: Json = dump(self)
        for name, field in type(self).model_fields.items():
            key = field.alias if field.alias in written else name
            if written.get(key) in ([], (), {}) and getattr(self, name) == field.get_default(call_default_factory=True):
                del written[key]
        return written


class CustomResource(KubeObject):
    @property
    def unknown_fields(self) -> list[str]:
        """Paths of the fields that another CRD admitted and Joiner does not know."""
        return _unknown(self)


def _unknown(model: Model) -> list[str]:
    found = list(model.model_extra or ())
    for name, held in vars(model).items():
        # Every pass asks this of every class and pool, and most fields hold nothing to look into.
        if not held or type(held) in _PLAIN:
            continue
        several = isinstance(held, tuple)
        for index, item in enumerate(held if several else (held,)):
            if type(item) not in _PLAIN and isinstance(item, Model) and (inner := _unknown(item)):
                path = f"{type(model).model_fields[name].alias or name}{f'[{index}]' if several else ''}"
                found += (f"{path}.{each}" for each in inner)
    return found


def any_of(*fields: str) -> Rule:
    return Rule(
        f"set at least one of {', '.join(fields)}",
        " || ".join(f"has(self.{name})" for name in fields),
        lambda value: any(name in value for name in fields),
    )


def one_of(first: str, second: str) -> Rule:
    return Rule(
        f"set exactly one of {first} and {second}",
        f"has(self.{first}) != has(self.{second})",
        lambda value: (first in value) != (second in value),
    )


def excludes(field: str, *others: str) -> Rule:
    return Rule(
        f"{field} cannot be combined with {' or '.join(others)}",
        f"!has(self.{field}) || !({' || '.join(f'has(self.{name})' for name in others)})",
        lambda value: field not in value or not any(name in value for name in others),
    )


def keys_among(*keys: str) -> Rule:
    return Rule(
        f"the keys allowed are {', '.join(keys)}",
        f"self.all(key, key in {list(keys)})",
        lambda value: value.keys() <= set(keys),
    )


NOT_EMPTY = Rule("must not be empty", "self != ''", bool)


QUALIFIED_NAME = Schema(
    pattern=rf"^({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{LABEL_VALUE}$",
    hint="letters, digits, '-', '_' and '.', after an optional domain and '/', such as example.com/team",
)


QUANTITY = Schema(pattern=f"^{QUANTITY_PATTERN}$", hint="a quantity such as 500m, 2 or 4Gi")

Int32 = Annotated[int, Schema(format="int32")]


Int64 = Annotated[int, Schema(format="int64")]


class ClaimConditionSchema(Model):
    type: Annotated[str, QUALIFIED_NAME, Schema("What the condition is about.", maxLength=316)]
    status: Annotated[str, Schema("Whether it holds.", enum=["True", "False", "Unknown"])]
    reason: Annotated[str, Schema("The cause, as one word.", maxLength=1024, pattern=f"^({_REASON})?$")] = ""
    message: Annotated[str, Schema("The cause, for people.", maxLength=32768)] = ""
    last_transition_time: Annotated[Time, Schema("When the status last changed.")]
    observed_generation: Annotated[Int64 | None, Schema("The generation that was judged.", minimum=0)] = None


class ConditionSchema(ClaimConditionSchema):
    reason: Annotated[str, Schema("The cause, as one word.", minLength=1, maxLength=1024, pattern=f"^{_REASON}$")]
    message: Annotated[str, Schema("The cause, for people.", maxLength=32768)]


Conditions = tuple[Annotated[Condition, Schema(like=ConditionSchema)], ...]


KEYED_BY_TYPE = Schema(listType="map", listMapKeys=["type"])


def is_label(key: str, value: str) -> bool:
    """Whether Kubernetes admits it. A taint's key and value have the same form."""
    prefix, _, name = key.rpartition("/")
    well_formed = re.fullmatch(QUALIFIED_NAME.keywords["pattern"], key) and re.fullmatch(f"({LABEL_VALUE})?", value)
    return bool(well_formed) and len(prefix) <= 253 and max(len(name), len(value)) <= 63


class _KeyRule(NamedTuple):
    message: str
    cel: str  # KEY stands for the label's key
    holds: Callable[[str], bool]


def _reserved(domain: str, allowed: list[str]) -> _KeyRule:
    return _KeyRule(
        f"the domain {domain} is reserved for well-known labels; check the spelling, or use a domain of your own",
        f"KEY in {allowed} || !KEY.find('^[^/]+').endsWith('{domain}')",
        lambda key: key in allowed or not key.partition("/")[0].endswith(domain),
    )


def _never(label: str, why: str) -> _KeyRule:
    return _KeyRule(f"{label} cannot be used here: {why}", f"KEY != '{label}'", lambda key: key != label)


def _on_key(rule: _KeyRule) -> Rule:
    return Rule(rule.message, rule.cel.replace("KEY", "self.key"), lambda entry: rule.holds(entry["key"]), field="key")


def _on_map(rule: _KeyRule) -> Rule:
    cel = f"self.all(key, {rule.cel.replace('KEY', 'key')})"
    return Rule(rule.message, cel, lambda keys: all(map(rule.holds, keys)))


_EVERYWHERE = (
    *(_reserved(domain, allowed) for domain, allowed in _ALLOWED_BY_DOMAIN.items()),
    _never(labels.HOSTNAME, "a node's name is not known before it launches"),
)


_IN_POOLS = _never(labels.NODE_POOL, "it is always the pool's own name")

REQUIREMENT_KEY = tuple(map(_on_key, _EVERYWHERE))


POOL_REQUIREMENT_KEY = _on_key(_IN_POOLS)


POOL_LABEL_KEYS = tuple(map(_on_map, (*_EVERYWHERE, _IN_POOLS)))
