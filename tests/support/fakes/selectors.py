"""Label and field selectors, written apart from Joiner's own so that a fault in those shows."""

import re
from functools import lru_cache

_TERM = re.compile(r"\s*(!?)([\w./-]+)\s*(?:(==|!=|=)\s*([\w.-]*)|\s(in|notin)\s*\(([^)]*)\))?\s*(?:,|$)")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}
_FIELDS = {
    "pods": {"spec.nodeName", "spec.schedulerName", "status.phase", "status.nominatedNodeName"},
    "events": {"reason", "type", *(f"involvedObject.{each}" for each in ("kind", "name", "namespace", "uid"))},
}


def holds(expression, labels):
    value, values = labels.get(expression["key"]), expression.get("values", ())
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return value is not None and value.isdigit() and int(value) > int(values[0])
        case "Lt":
            return value is not None and value.isdigit() and int(value) < int(values[0])
    raise ValueError(f"unknown operator in {expression}")


def selects(selector, labels):
    """A LabelSelector. None selects nothing."""
    if selector is None:
        return False
    expressions = selector.get("matchExpressions", ())
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(each, labels) for each in expressions
    )


def labels_of(obj):
    return obj["metadata"].get("labels", {})


@lru_cache(256)
def by_labels(text):
    if not text:
        return _any
    expressions, position = [], 0
    while position < len(text):
        if not (term := _TERM.match(text, position)):
            raise ValueError(f"unable to parse requirement: {text}")
        negated, key, sign, value, word, values = term.groups()
        operator = _OPERATORS.get(sign or word, "DoesNotExist" if negated else "Exists")
        expressions.append({"key": key, "operator": operator, "values": re.split(r"\s*,\s*", values or value or "")})
        position = term.end()
    return lambda obj: all(holds(each, labels_of(obj)) for each in expressions)


@lru_cache(256)
def by_fields(plural, text):
    if not text:
        return _any
    terms = [re.split("(!=|==|=)", each, maxsplit=1) for each in text.split(",") if each]
    for path, _, _ in terms:
        if path not in {"metadata.name", "metadata.namespace", *_FIELDS.get(plural, ())}:
            raise ValueError(f"field label not supported: {path}")
    return lambda obj: all((_field(obj, path) == value) != (sign == "!=") for path, sign, value in terms)


def _any(_):
    return True


def _field(obj, path):
    for name in path.split("."):
        obj = obj.get(name, {})
    return obj or ""
