"""Every decision is said once, in two places: the log, which outlives the node, and an event on the object."""

from joiner.api.base import KubeObject
from joiner.controllers.context import Context
from joiner.kube import events
from joiner.kube.errors import KubeError

_REPEAT_AFTER_SECONDS = 600


def tell(ctx: Context, obj: KubeObject, reason: str, message: str, *, warning: bool = False, **fields: object) -> None:
    said = ("told", obj.metadata.uid, reason, message)
    if ctx.cache.get(said):
        return
    ctx.cache.put(said, True, _REPEAT_AFTER_SECONDS)
    write = ctx.log.warning if warning else ctx.log.info
    write(message, decision=reason, kind=obj.KIND, object=obj.key, **fields)
    if ctx.read_only:
        return
    try:
        events.publish(ctx.kube, obj, reason, message, warning=warning, now=ctx.now())
    except KubeError as error:
        ctx.log.warning("Could not publish an event", object=obj.key, cause=str(error))
