"""A NodeClaim of any provider, read only so far as to tell which instance it stands for."""

from pydantic import Field

from joiner.api import labels
from joiner.api.base import KubeObject, Model
from joiner.api.nodeclaim import NodeClaim


class AnyClaimStatus(Model):
    provider_id: str | None = Field(None, alias="providerID")


class AnyClaim(KubeObject):
    API_VERSION = NodeClaim.API_VERSION
    KIND = NodeClaim.KIND
    PLURAL = NodeClaim.PLURAL

    status: AnyClaimStatus = Field(default_factory=AnyClaimStatus)

    @property
    def instance_ids(self) -> set[str]:
        """The label is written a moment before the status, and survives a restore that drops the status."""
        return {(self.status.provider_id or "").rpartition("/")[2], self.labels.get(labels.INSTANCE_ID, "")} - {""}
