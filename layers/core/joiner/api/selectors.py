"""Label selectors and node selectors."""

from collections.abc import Mapping

from pydantic import Field

from joiner.api.base import Model


class SelectorExpression(Model):
    key: str
    operator: str
    values: tuple[str, ...] | None = None


class LabelSelector(Model):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: tuple[SelectorExpression, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            _holds(each, labels.get(each.key)) for each in self.match_expressions
        )


def _holds(expression: SelectorExpression, value: str | None) -> bool:
    if expression.operator in ("In", "NotIn"):
        return (value in (expression.values or ())) == (expression.operator == "In")
    return (value is not None) == (expression.operator == "Exists")


class NodeSelectorTerm(Model):
    match_expressions: tuple[SelectorExpression, ...] = ()
    match_fields: tuple[SelectorExpression, ...] = ()


class NodeSelector(Model):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()
