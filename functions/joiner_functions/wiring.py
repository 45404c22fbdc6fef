"""What the handlers share. Clients and caches are built once for each execution environment."""

import threading
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.metrics import MetricUnit
from aws_lambda_powertools.utilities.typing import LambdaContext

from joiner.api.metrics import NAMESPACE, SERVICE
from joiner.aws.client import Aws
from joiner.controllers.cache import Cache
from joiner.controllers.context import Context
from joiner.settings import Settings

logger = Logger(service="joiner")
metrics = Metrics(namespace=NAMESPACE, service=SERVICE)
_metrics_lock = threading.Lock()
# Most invocations have nothing to count.
warnings.filterwarnings("ignore", "No application metrics to publish")

Handler = TypeVar("Handler", bound=Callable[[Any, LambdaContext], Any])


def entry_point(handler: Handler) -> Handler:
    return cast(Handler, logger.inject_lambda_context(metrics.log_metrics(handler)))


@cache
def _environment() -> tuple[Settings, Aws, Cache]:
    settings = Settings()
    logger.append_keys(cluster=settings.cluster_name)
    metrics.set_default_dimensions(cluster=settings.cluster_name)
    return settings, Aws(settings.region), Cache()


def _record(name: str, value: float) -> None:
    with _metrics_lock:
        metrics.add_metric(name, MetricUnit.Seconds if name.endswith("Seconds") else MetricUnit.Count, value)


def context(lambda_context: LambdaContext) -> Context:
    deadline = time.time() + lambda_context.get_remaining_time_in_millis() / 1000
    settings, aws, memory = _environment()
    memory.drop_expired()
    return Context(settings, aws, memory, logger, _record, deadline)
