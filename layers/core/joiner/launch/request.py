"""What is asked of EC2, and what comes back. A request is stored and replayed, so it holds no user data."""

from joiner.api.base import Model


class NoOffering(Exception):
    """Nothing that the claim allows can be launched now."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Override(Model):
    instance_type: str
    zone: str
    subnet_id: str
    image_id: str


class TemplateUse(Model):
    # A name and not an id: it follows from the content, so it is still right after the template is recreated.
    name: str
    overrides: tuple[Override, ...]


class LaunchRequest(Model):
    """Everything for the call but the client token and the count."""

    capacity_type: str
    templates: tuple[TemplateUse, ...]
    tags: dict[str, str]
    context: str | None = None

    @property
    def overrides(self) -> list[Override]:
        return [override for template in self.templates for override in template.overrides]


class LaunchedInstance(Model):
    id: str
    instance_type: str
    zone: str
    capacity_type: str
    image_id: str
