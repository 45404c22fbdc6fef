"""Under another tool's CRD: notes the fields that a class's spec has lost, and keeps those that its status would."""

import json

from joiner.api.base import Json
from joiner.api.nodeclass import EC2NodeClass, EC2NodeClassStatus, StatusCopy
from joiner.controllers.context import Context
from joiner.launch.pruning import Extensions, missing, record_for

_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/ec2nodeclasses.karpenter.k8s.aws"


def note_extensions(ctx: Context, node_class: EC2NodeClass) -> EC2NodeClass:
    """Makes no call for a class that uses no extension. Raises Conflict if the class has changed since it was read."""
    record = record_for(node_class, _spec_schema(ctx) if missing(node_class) else None)
    if record == Extensions.on(node_class):
        return node_class
    if not ctx.read_only:
        change = record.annotation() if record else {Extensions.ANNOTATION: None}
        return ctx.kube.patch(node_class, {"metadata": {"annotations": change}}, locked=True)
    kept = {key: value for key, value in node_class.annotations.items() if key != Extensions.ANNOTATION}
    metadata = node_class.metadata.model_copy(update={"annotations": kept | (record.annotation() if record else {})})
    return node_class.model_copy(update={"metadata": metadata})


def keep_status_whole(ctx: Context, written: EC2NodeClass, meant: EC2NodeClassStatus) -> EC2NodeClass:
    """`written` is what the API server made of `meant`. A copy that is there already is kept current."""
    whole = (written.status.placement_group, written.status.amis) == (meant.placement_group, meant.amis)
    copy = StatusCopy(generation=written.metadata.generation, placement_group=meant.placement_group, amis=meant.amis)
    if whole and (StatusCopy.ANNOTATION not in written.annotations or StatusCopy.if_readable(written) == copy):
        return written
    return ctx.kube.patch(written, {"metadata": {"annotations": copy.annotation()}}, locked=True)


def _spec_schema(ctx: Context) -> Json:
    versions = json.loads(ctx.kube.request("GET", _CRD))["spec"]["versions"]
    (served,) = (each for each in versions if each["name"] == "v1")
    schema: Json = served["schema"]["openAPIV3Schema"]["properties"]["spec"]
    return schema
