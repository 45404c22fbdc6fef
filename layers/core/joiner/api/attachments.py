"""The part of a VolumeAttachment that Joiner reads."""

from pydantic import Field

from joiner.api.base import KubeObject, Model


class AttachmentSource(Model):
    # Empty for a volume that is written inline in a pod.
    persistent_volume_name: str = ""


class AttachmentSpec(Model):
    node_name: str = ""
    source: AttachmentSource = Field(default_factory=AttachmentSource)


class VolumeAttachment(KubeObject):
    API_VERSION = "storage.k8s.io/v1"
    KIND = "VolumeAttachment"
    PLURAL = "volumeattachments"

    spec: AttachmentSpec = Field(default_factory=AttachmentSpec)
