"""Which launch templates exist, and about when each was last used."""

from typing import ClassVar

from joiner.api.base import Time
from joiner.store.table import Item


class TemplateRecord(Item):
    """Keyed by the template's name, which is a hash of its content."""

    KIND: ClassVar[str] = "template"

    node_class: str
    last_used: Time
